package view

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/rowheader"
)

// maxIdleDirtyKeys is the most entries for which room is kept after a drain. An
// empty map costs as much to walk as it did when it was full.
const maxIdleDirtyKeys = 8

// Change is one record for the view's topic. Its bytes must not be altered.
type Change struct {
	Key string
	// Value is nil if the row has left, for Reason.
	Value   []byte
	Headers []kgo.RecordHeader
	Reason  string
	// KeySchema is that of the row that has left.
	KeySchema rowheader.KeySchema
	// Timestamp is the source row's, and zero for a group or a tombstone.
	Timestamp time.Time
}

type digest [16]byte

// outputs knows what the view's topic holds, and which keys may differ from it.
type outputs struct {
	used      *byteCount
	published map[string]digest
	// schemas has those of the published keys that name one.
	schemas  map[string]rowheader.KeySchema
	dirty    map[string]dirtyKey
	sequence int64
	drained  []dirtyKey
	scratch  []byte
}

type dirtyKey struct {
	key      string
	sequence int64
	reason   string
}

func newOutputs(used *byteCount) outputs {
	return outputs{used: used, published: map[string]digest{}, schemas: map[string]rowheader.KeySchema{}, dirty: map[string]dirtyKey{}}
}

// markDirty notes that a key may have changed. It forgets a row that came and went
// unpublished, so that a long history of such rows takes no memory.
func (o *outputs) markDirty(key string, present bool, reason string) {
	_, pending := o.dirty[key]
	if !present {
		if _, published := o.published[key]; !published {
			if pending {
				delete(o.dirty, key)
				o.used.add(-dirtyKeyCost)
			}
			return
		}
	}
	if !pending {
		o.used.add(dirtyKeyCost)
	}
	o.sequence++
	o.dirty[key] = dirtyKey{key: key, sequence: o.sequence, reason: reason}
}

// drain gives the dirty keys, in the order of their last changes.
func (o *outputs) drain() []dirtyKey {
	list := o.drained[:0]
	for _, d := range o.dirty {
		list = append(list, d)
	}
	slices.SortFunc(list, func(a, b dirtyKey) int { return cmp.Compare(a.sequence, b.sequence) })
	o.used.add(-dirtyKeyCost * len(list))
	if o.sequence > maxIdleDirtyKeys {
		o.dirty, o.drained = map[string]dirtyKey{}, nil
	} else {
		clear(o.dirty)
		o.drained = list
	}
	o.sequence = 0
	return list
}

// publish takes a change as written, and reports whether it alters anything.
func (o *outputs) publish(change Change) bool {
	before, found := o.published[change.Key]
	if schema, named := o.schemas[change.Key]; named {
		delete(o.schemas, change.Key)
		o.used.add(-publishedCost - len(schema))
	}
	if change.Value == nil {
		if found {
			delete(o.published, change.Key)
			o.used.add(-publishedCost - len(change.Key))
		}
		return found
	}
	after := o.digest(change.Value, change.Headers)
	if !found {
		o.used.add(publishedCost + len(change.Key))
	}
	o.published[change.Key] = after
	if schema := rowheader.KeySchemaOf(change.Headers); schema != "" {
		o.schemas[change.Key] = schema
		o.used.add(publishedCost + len(schema))
	}
	return !found || before != after
}

func (o *outputs) digest(value []byte, headers []kgo.RecordHeader) digest {
	text := binary.AppendUvarint(o.scratch[:0], uint64(len(headers)))
	for _, header := range headers {
		length := int64(len(header.Value))
		if header.Value == nil {
			length = -1
		}
		text = append(binary.AppendUvarint(text, uint64(len(header.Key))), header.Key...)
		text = append(binary.AppendVarint(text, length), header.Value...)
	}
	text = append(text, value...)
	o.scratch = text
	sum := sha256.Sum256(o.scratch)
	return digest(sum[:])
}
