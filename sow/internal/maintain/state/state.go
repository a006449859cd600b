// Package state holds what a table's maintainer remembers, as ordered keys and values, in
// memory or on disk. All of it belongs to the job's goroutine.
package state

import (
	"bytes"
	"iter"

	"penstock/internal/expr"
	"penstock/sow/internal/sorted"
)

// Each copies up to so many entries, or bytes, at a time.
const chunkEntries, chunkBytes = 256, 256 << 10

// Store is an ordered map, whose keys begin with a letter. It copies what it is given. What it gives must
// not be changed or given back, and is good until its next write; a loop over it must not write to it.
type Store interface {
	Get(key []byte) (value []byte, found bool)
	Set(key, value []byte)
	Delete(key []byte)
	// Clear deletes every key.
	Clear()
	// Range gives the keys from from up to, and not including, to. A nil to is the end.
	Range(from, to []byte) iter.Seq2[[]byte, []byte]
	// Backward gives the same, the last first.
	Backward(from, to []byte) iter.Seq2[[]byte, []byte]
	// Bytes is the memory that it holds.
	Bytes() int64
	// Err is the first failure. From then on it may lack any key, so nothing made from it may be written.
	Err() error
}

type memory struct{ sorted.Map }

// InMemory gives an empty Store that never fails.
func InMemory() Store { return &memory{} }

func (m *memory) Clear() { *m = memory{} }

func (*memory) Err() error { return nil }

// Each gives the keys that have a prefix, without it, and their values. They are copies, so
// the loop may keep them, and may write to the store. It may not see its own writes.
func Each(store Store, prefix ...byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		end := expr.PrefixEnd(prefix)
		var chunk [][2][]byte
		for from, more := prefix, true; more; {
			size := 0
			chunk, more = chunk[:0], false
			for key, value := range store.Range(from, end) {
				if more = len(chunk) == chunkEntries || size >= chunkBytes; more {
					from = bytes.Clone(key)
					break
				}
				chunk, size = append(chunk, [2][]byte{bytes.Clone(key)[len(prefix):], bytes.Clone(value)}), size+len(key)+len(value)
			}
			for _, entry := range chunk {
				if !yield(entry[0], entry[1]) {
					return
				}
			}
		}
	}
}
