package format

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro"
)

// appendChanged copies the bytes of each unchanged scalar. The library's values would not do
// for that, since it rounds some and refuses to write others that it reads.
func (c *avroCodec) appendChanged(dst []byte, message payload, to any) ([]byte, error) {
	shown, err := c.appendJSON(nil, message)
	if err != nil {
		return nil, err
	}
	edit, err := changeOf(shown, to)
	if err != nil {
		return nil, err
	}
	reader := avroReader{rest: c.withLength(message.body)}
	old := reader.read(c.root)
	if reader.damaged {
		return nil, errors.New("its bytes are damaged")
	}
	w := avroWriter{out: dst}
	if err := w.write(c.root, old, edit, 0); err != nil {
		return nil, err
	}
	if c.root.Type == "bytes" {
		_, size := binary.Varint(w.out[len(dst):])
		return slices.Delete(w.out, len(dst), len(dst)+size), nil
	}
	return w.out, nil
}

// linkAvro puts each named type in the place of the references to it, so the tree may
// have cycles. It clears the logical types that do not count.
func linkAvro(root *avro.SchemaNode) *avro.SchemaNode {
	defined, references := map[string]*avro.SchemaNode{}, map[*avro.SchemaNode]string{}
	var visit func(node *avro.SchemaNode, namespace string)
	visit = func(node *avro.SchemaNode, namespace string) {
		if !node.OkLogicalType() {
			node.LogicalType = ""
		}
		switch {
		case node.Items != nil:
			visit(node.Items, namespace)
		case node.Values != nil:
			visit(node.Values, namespace)
		case node.Branches != nil:
			for i := range node.Branches {
				visit(&node.Branches[i], namespace)
			}
		case node.Name != "":
			name := node.Name
			if namespace = node.Namespace; strings.Contains(name, ".") {
				dot := strings.LastIndexByte(name, '.')
				namespace, name = name[:dot], name[dot+1:]
			}
			defined[strings.TrimPrefix(namespace+"."+name, ".")] = node
			for i := range node.Fields {
				visit(&node.Fields[i].Type, namespace)
			}
		case !slices.Contains([]string{"null", "boolean", "int", "long", "float", "double", "string", "bytes"}, node.Type):
			references[node] = namespace
		}
	}
	visit(root, "")
	for node, namespace := range references {
		found := defined[namespace+"."+node.Type]
		if found == nil || strings.Contains(node.Type, ".") {
			found = defined[strings.TrimPrefix(node.Type, ".")]
		}
		if *node = (avro.SchemaNode{}); found != nil {
			*node = *found
		}
	}
	return root
}

// storedAvro is a stored value, taken apart. The zero one stands for a value that is new.
type storedAvro struct {
	// scalar has the bytes of what has no parts.
	scalar []byte
	// parts are a record's fields, an array's elements, or a union's one value.
	parts   []storedAvro
	entries map[string]storedAvro
	branch  int
}

func (v storedAvro) part(at int) storedAvro {
	if at < 0 || at >= len(v.parts) {
		return storedAvro{}
	}
	return v.parts[at]
}

// avroReader relies on the library's having bounded the value's depth and size.
type avroReader struct {
	rest    []byte
	damaged bool
}

func (r *avroReader) read(kind *avro.SchemaNode) (value storedAvro) {
	start := r.rest
	switch kind.Type {
	case "record", "error":
		value.parts = make([]storedAvro, len(kind.Fields))
		for i := 0; i < len(kind.Fields) && !r.damaged; i++ {
			value.parts[i] = r.read(&kind.Fields[i].Type)
		}
	case "array":
		r.blocks(func() { value.parts = append(value.parts, r.read(kind.Items)) })
	case "map":
		value.entries = map[string]storedAvro{}
		r.blocks(func() {
			key := string(r.take(r.long()))
			value.entries[key] = r.read(kind.Values)
		})
	case "union":
		value.branch = int(r.long())
		if r.damaged = r.damaged || value.branch < 0 || value.branch >= len(kind.Branches); !r.damaged {
			value.parts = []storedAvro{r.read(&kind.Branches[value.branch])}
		}
	case "null":
	case "boolean":
		r.take(1)
	case "int", "long", "enum":
		r.long()
	case "float":
		r.take(4)
	case "double":
		r.take(8)
	case "string", "bytes":
		r.take(r.long())
	case "fixed":
		r.take(int64(kind.Size))
	default:
		r.damaged = true
	}
	value.scalar = start[:len(start)-len(r.rest)]
	return value
}

func (r *avroReader) blocks(item func()) {
	for count := r.long(); count != 0 && !r.damaged; count = r.long() {
		if count < 0 { // the block's size follows
			count = -count
			r.long()
		}
		for ; count > 0 && !r.damaged; count-- {
			item()
		}
	}
}

func (r *avroReader) long() int64 {
	number, size := binary.Varint(r.rest)
	r.damaged = r.damaged || size <= 0
	r.take(int64(size))
	return number
}

func (r *avroReader) take(size int64) (taken []byte) {
	if r.damaged = r.damaged || size < 0 || size > int64(len(r.rest)); !r.damaged {
		taken, r.rest = r.rest[:size], r.rest[size:]
	}
	return taken
}

// maxRetries bounds the search among unions of records, which doubles with each level of them.
const maxRetries = 10_000

type avroWriter struct {
	out              []byte
	written, retries int
}

func (w *avroWriter) long(number int) { w.out = binary.AppendVarint(w.out, int64(number)) }

func (w *avroWriter) write(kind *avro.SchemaNode, old storedAvro, edit change, depth int) (err error) {
	if w.written++; w.written > maxWrittenValues || depth > maxWriteDepth || len(w.out)+kind.Size > maxJSONBytes {
		return errEndless
	}
	switch kind.Type {
	case "record", "error":
		return w.writeRecord(kind, old, edit, depth+1)
	case "array":
		return w.writeArray(kind, old, edit, depth+1)
	case "map":
		return w.writeMap(kind, old, edit, depth+1)
	case "union":
		return w.writeUnion(kind, old, edit, depth+1)
	}
	if old.scalar != nil && edit.unchanged() {
		w.out = append(w.out, old.scalar...)
		return nil
	}
	w.out, err = appendAvroScalar(w.out, kind, edit.to)
	return err
}

func (w *avroWriter) writeRecord(kind *avro.SchemaNode, old storedAvro, edit change, depth int) error {
	members, err := edit.members()
	if err != nil {
		return err
	}
	known := 0
	for i := range kind.Fields {
		field := &kind.Fields[i]
		if _, given := members[field.Name]; given {
			known++
		}
		if err := w.write(&field.Type, old.part(i), edit.member(field.Name), depth); err != nil {
			return within(field.Name, err)
		}
	}
	if known == len(members) {
		return nil
	}
	unknown := maps.Clone(members)
	for i := range kind.Fields {
		delete(unknown, kind.Fields[i].Name)
	}
	return noSuchField(slices.Min(slices.Collect(maps.Keys(unknown))))
}

func (w *avroWriter) writeArray(kind *avro.SchemaNode, old storedAvro, edit change, depth int) error {
	elements, err := edit.elements()
	if err != nil {
		return err
	}
	if len(elements) > 0 {
		w.long(len(elements))
	}
	for i, element := range elements {
		if err := w.write(kind.Items, old.part(element.source), element.change, depth); err != nil {
			return within(strconv.Itoa(i), err)
		}
	}
	w.long(0)
	return nil
}

func (w *avroWriter) writeMap(kind *avro.SchemaNode, old storedAvro, edit change, depth int) error {
	members, err := edit.members()
	if err != nil {
		return err
	}
	if len(members) > 0 {
		w.long(len(members))
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		w.out = appendAvroBytes(w.out, []byte(key))
		if err := w.write(kind.Values, old.entries[key], edit.member(key), depth); err != nil {
			return within(key, err)
		}
	}
	w.long(0)
	return nil
}

// writeUnion keeps the value's branch if it still fits, and else takes the first that it does.
func (w *avroWriter) writeUnion(kind *avro.SchemaNode, old storedAvro, edit change, depth int) error {
	start := len(w.out)
	try := func(branch int, old storedAvro) error {
		w.out = w.out[:start]
		w.long(branch)
		return w.write(&kind.Branches[branch], old, edit, depth)
	}
	null := slices.IndexFunc(kind.Branches, func(branch avro.SchemaNode) bool { return branch.Type == "null" })
	if edit.to == nil && len(kind.Branches) > 0 {
		return try(max(null, 0), storedAvro{})
	}
	var first error
	kept := -1
	if len(old.parts) > 0 && old.branch != null {
		if kept, first = old.branch, try(old.branch, old.parts[0]); first == nil {
			return nil
		}
	}
	for branch := range kind.Branches {
		if branch == null || branch == kept {
			continue
		}
		if next := &kind.Branches[branch]; first != nil && (next.Fields != nil || next.Items != nil || next.Values != nil) {
			if w.retries++; w.retries > maxRetries {
				break
			}
		}
		if err := try(branch, storedAvro{}); err == nil {
			return nil
		} else if first == nil {
			first = err
		}
	}
	if first == nil {
		return misfit("null")
	}
	return first
}
