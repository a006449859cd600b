package state

import (
	"bytes"
	"encoding/binary"
	"slices"

	"penstock/internal/expr"
)

// headLength is how many of a Timeline's entries are read at a time.
const headLength = 32

// Timeline is a set of ids, each at a time, that gives the earliest.
//
// A disk remembers deleted keys for a while, and a search has to step over them. So the
// first entries are kept in memory, and the next search begins where the last one ended.
type Timeline struct {
	store  Store
	prefix []byte
	// head has all the entries that sort before rest, in order.
	head      [][]byte
	rest, end []byte
	key       []byte
}

// NewTimeline takes the keys of a store that have a prefix.
func NewTimeline(store Store, prefix ...byte) *Timeline {
	return &Timeline{store: store, prefix: prefix, rest: prefix, end: expr.PrefixEnd(prefix)}
}

// keyOf is valid until the next call.
func (t *Timeline) keyOf(at int64, id []byte) []byte {
	t.key = append(binary.BigEndian.AppendUint64(append(t.key[:0], t.prefix...), uint64(at)^1<<63), id...)
	return t.key
}

// Has reports whether the id is there at that time.
func (t *Timeline) Has(at int64, id []byte) bool {
	_, found := t.store.Get(t.keyOf(at, id))
	return found
}

// Add leaves the id's other times.
func (t *Timeline) Add(at int64, id []byte) {
	key := t.keyOf(at, id)
	if t.store.Set(key, nil); bytes.Compare(key, t.rest) >= 0 {
		return
	}
	if place, found := slices.BinarySearchFunc(t.head, key, bytes.Compare); !found {
		t.head = slices.Insert(t.head, place, bytes.Clone(key))
	}
	if last := len(t.head) - 1; last >= 2*headLength {
		t.head, t.rest = t.head[:last], t.head[last]
	}
}

// Remove accepts an entry that is not there.
func (t *Timeline) Remove(at int64, id []byte) {
	key := t.keyOf(at, id)
	t.store.Delete(key)
	if place, found := slices.BinarySearchFunc(t.head, key, bytes.Compare); found {
		t.head = slices.Delete(t.head, place, place+1)
	}
}

// First gives the earliest entry, and none once the store has failed. The id stays good for ever.
func (t *Timeline) First() (at int64, id []byte, found bool) {
	if len(t.head) == 0 && !bytes.Equal(t.rest, t.end) {
		from := t.rest
		t.rest = t.end
		for key := range t.store.Range(from, t.end) {
			if len(t.head) == headLength {
				t.rest = bytes.Clone(key)
				break
			}
			t.head = append(t.head, bytes.Clone(key))
		}
	}
	if len(t.head) == 0 || t.store.Err() != nil {
		return 0, nil, false
	}
	entry := t.head[0][len(t.prefix):]
	return int64(binary.BigEndian.Uint64(entry) ^ 1<<63), entry[8:], true
}
