package strict

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"penstock/internal/setting"
)

// maxSteps bounds what aliases may multiply a small file into.
const maxSteps = 200_000

// Environment looks up a variable, as os.LookupEnv does.
type Environment func(name string) (value string, set bool)

// Decode fills the struct that target points to, by its yaml tags. It expands
// the environment within each value, so a variable can never add a key. With a
// nil environment, values stay as they are.
func (d *Document) Decode(target any, environment Environment) error {
	walk := decoder{Document: d, environment: environment}
	d.mark(nil, d.root, d.root.Line)
	return d.Locate(walk.value(d.root, reflect.ValueOf(target).Elem(), nil))
}

func (d *Document) mark(path []any, node *yaml.Node, line int) {
	if flag, overridden := d.flags[node]; overridden {
		d.locations[pathKey(path)] = flag
	} else if line > 0 {
		d.locations[pathKey(path)] = fmt.Sprintf("%s:%d", d.name, line)
	}
}

type decoder struct {
	*Document
	environment Environment
	steps       int
}

func mistake(path []any, format string, args ...any) error {
	return &setting.Error{Path: path, Problem: fmt.Sprintf(format, args...)}
}

func below(path []any, step any) []any { return append(slices.Clip(path), step) }

func (d *decoder) step(path []any) error {
	if d.steps++; d.steps > maxSteps {
		return mistake(path, "the file expands to over %d values; look for an alias that refers to itself", maxSteps)
	}
	return nil
}

func (d *decoder) value(node *yaml.Node, target reflect.Value, path []any) error {
	if err := d.step(path); err != nil {
		return err
	}
	node = resolve(node)
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		return mistake(path, "a value that starts with '!' is a YAML tag; put it in quotes")
	}
	kind := target.Kind()
	switch {
	case isNull(node):
		return setting.Under(setNull(node, target), path...)
	case kind == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return d.value(node, target.Elem(), path)
	case isSection(target.Type()):
		return d.section(node, target, path)
	case target.Type() == reflect.TypeFor[setting.Pairs]():
		return d.pairs(node, target, path)
	case kind == reflect.Slice:
		return d.list(node, target, path)
	case kind == reflect.Map:
		return d.dictionary(node, target, path)
	}
	return setting.Under(d.scalar(node, target, strings.HasSuffix(pathKey(path), "_bytes")), path...)
}

// setNull refuses a value that was left blank, where a guess could turn off a
// safeguard unnoticed. A list or a section whose entries are gone is just empty,
// unless the section may be written as a single value.
func setNull(node *yaml.Node, target reflect.Value) error {
	switch kind := target.Kind(); {
	case kind == reflect.Slice:
		target.Set(reflect.MakeSlice(target.Type(), 0, 0))
	case kind == reflect.Pointer && isSection(target.Type().Elem()):
		return errors.New("is empty; write {} to turn it on with the defaults, or remove the key")
	case node.Value == "" && kind != reflect.Map && takesSingleValue(target.Type()):
		return errors.New("is empty; give a value, in quotes if it starts with '#' or '&', or remove the key")
	}
	return nil
}

func takesSingleValue(t reflect.Type) bool {
	return !isSection(t) || slices.ContainsFunc(Fields(t), func(f Field) bool { return f.Short })
}

func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (d *decoder) section(node *yaml.Node, target reflect.Value, path []any) error {
	fields := Fields(target.Type())
	if at := slices.IndexFunc(fields, func(f Field) bool { return f.Short }); at >= 0 && node.Kind == yaml.ScalarNode {
		return d.value(node, target.FieldByIndex(fields[at].Index), path)
	}
	if node.Kind != yaml.MappingNode {
		return mistake(path, "expected 'key: value' pairs, not %s; the keys are %s", describe(node), keyList(fields))
	}
	entries, err := d.entries(node, path, 0)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		at := slices.IndexFunc(fields, func(f Field) bool { return f.Key == entry.key.Value })
		if at < 0 {
			d.mark(path, entry.key, entry.key.Line)
			return mistake(path, "%s", explainUnknown(entry.key.Value, fields))
		}
		if err := d.entry(entry, target.FieldByIndex(fields[at].Index), path); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) dictionary(node *yaml.Node, target reflect.Value, path []any) error {
	if node.Kind != yaml.MappingNode {
		return mistake(path, "expected 'key: value' pairs, not %s", describe(node))
	}
	entries, err := d.entries(node, path, 0)
	if err != nil {
		return err
	}
	target.Set(reflect.MakeMap(target.Type()))
	for _, entry := range entries {
		key, value := reflect.New(target.Type().Key()).Elem(), reflect.New(target.Type().Elem()).Elem()
		if err := d.entry(entry, value, path); err != nil {
			return err
		}
		if err := parseScalar(entry.key.Value, key, false); err != nil {
			return setting.Under(err, below(path, entry.key.Value)...)
		}
		if target.MapIndex(key).IsValid() {
			return mistake(below(path, entry.key.Value), "is another spelling of an earlier key; keep one of the two")
		}
		target.SetMapIndex(key, value)
	}
	return nil
}

func (d *decoder) pairs(node *yaml.Node, target reflect.Value, path []any) error {
	if node.Kind != yaml.MappingNode {
		return mistake(path, "expected 'name: value' pairs, not %s", describe(node))
	}
	entries, err := d.entries(node, path, 0)
	if err != nil {
		return err
	}
	pairs := make(setting.Pairs, len(entries))
	for i, entry := range entries {
		pairs[i].Key = entry.key.Value
		if isNull(resolve(entry.value)) && node.Style == yaml.FlowStyle && i > 0 {
			d.mark(path, entry.key, entry.key.Line)
			return mistake(path, "%q has no value; inside { }, put a value that has a comma in quotes", entry.key.Value)
		}
		if err := d.entry(entry, reflect.ValueOf(&pairs[i].Value).Elem(), path); err != nil {
			return err
		}
	}
	target.Set(reflect.ValueOf(pairs))
	return nil
}

// oneOrMore is a list of sections, of which a single one may stand without its '-'.
type oneOrMore interface{ OneOrMore() }

func (d *decoder) list(node *yaml.Node, target reflect.Value, path []any) error {
	items := node.Content
	switch {
	case node.Kind == yaml.SequenceNode:
	case node.Kind == yaml.ScalarNode && !isSection(target.Type().Elem()):
		items = []*yaml.Node{node}
	case target.Type().Implements(reflect.TypeFor[oneOrMore]()):
		target.Set(reflect.MakeSlice(target.Type(), 1, 1))
		return d.value(node, target.Index(0), path)
	default:
		return mistake(path, "expected a list, not %s; start each entry with '- '", describe(node))
	}
	// Never nil, so that an empty list can be told from an absent one.
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for i, item := range items {
		d.mark(below(path, i), item, item.Line)
		if isNull(resolve(item)) {
			return mistake(below(path, i), "the entry is empty; fill it in or remove its '-'")
		}
		if err := d.value(item, target.Index(i), below(path, i)); err != nil {
			return err
		}
	}
	return nil
}

type entry struct {
	key, value *yaml.Node
	repeats    *yaml.Node // an earlier key of the same name
}

func (d *decoder) entry(e entry, target reflect.Value, path []any) error {
	path = below(path, e.key.Value)
	d.mark(path, e.value, e.key.Line)
	if e.repeats != nil {
		return mistake(path, "is set already, on line %d; merge the two", e.repeats.Line)
	}
	return d.value(e.value, target, path)
}

// entries lists a mapping's own pairs, then those that it merges in with "<<".
func (d *decoder) entries(node *yaml.Node, path []any, depth int) ([]entry, error) {
	const maxMergeDepth = 16
	var all []entry
	var merges []*yaml.Node
	seen := map[string]*yaml.Node{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), pair[1]
		if err := d.step(path); err != nil {
			return nil, err
		}
		switch {
		case key.Kind != yaml.ScalarNode:
			d.mark(path, key, key.Line)
			return nil, mistake(path, "a key is %s; is a template's {{ }} left unfilled?", describe(key))
		case key.Tag != "!!merge":
			all = append(all, entry{key: key, value: value, repeats: seen[key.Value]})
			seen[key.Value] = key
		case value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		default:
			merges = append(merges, value)
		}
	}
	for _, source := range merges {
		if source = resolve(source); source.Kind != yaml.MappingNode || depth == maxMergeDepth {
			return nil, mistake(path, "'<<' takes an alias of other 'key: value' pairs")
		}
		merged, err := d.entries(source, path, depth+1)
		if err != nil {
			return nil, err
		}
		for _, e := range merged {
			if seen[e.key.Value] == nil {
				all, seen[e.key.Value] = append(all, e), e.key
			}
		}
	}
	return all, d.step(path)
}

// describe names a node's shape and not its text, which may be a secret.
func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "'key: value' pairs"
	default:
		return "a single value"
	}
}
