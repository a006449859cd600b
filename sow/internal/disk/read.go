package disk

import (
	"bytes"
	"errors"
	"iter"
	"runtime"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// A page is small at first, for the many readers that want only a few entries.
const firstPageEntries, maxPageBytes = 16, 256 << 10

// reading is a range that is copied out a page at a time, so that a slow reader holds nothing of Pebble's.
type reading struct {
	from, to []byte
	backward bool
	most     int
	// page has keys and values in turn.
	page [][]byte
	more bool
}

func inPages(from, to []byte, backward bool, fill func(*reading)) iter.Seq2[[]byte, []byte] {
	if to == nil {
		to = []byte(identityKey[:2])
	}
	return func(yield func(key, value []byte) bool) {
		r := reading{from: from, to: to, backward: backward, most: firstPageEntries, more: true}
		for ; r.more && bytes.Compare(r.from, r.to) < 0; r.most = min(r.most*4, maxPageBytes/64) {
			r.page, r.more = r.page[:0], false
			fill(&r)
			for i := 0; i < len(r.page); i += 2 {
				if !yield(r.page[i], r.page[i+1]) {
					return
				}
			}
		}
	}
}

func (s *Store) read(from pebble.Reader, r *reading) {
	entries, err := from.NewIter(&pebble.IterOptions{LowerBound: r.from, UpperBound: r.to})
	if s.fail(err); err != nil {
		return
	}
	first, next := entries.First, entries.Next
	if r.backward {
		first, next = entries.Last, entries.Prev
	}
	size := 0
	for r.more = first(); r.more && len(r.page) < 2*r.most && size < maxPageBytes; r.more = next() {
		key, value := entries.Key(), entries.Value()
		both := append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
		r.page, size = append(r.page, both[:len(key):len(key)], both[len(key):]), size+len(both)
	}
	if r.more && r.backward {
		r.to = append(bytes.Clone(entries.Key()), 0)
	} else if r.more {
		r.from = bytes.Clone(entries.Key())
	}
	if s.fail(entries.Close()); s.Err() != nil {
		r.page, r.more = nil, false
	}
}

func (s *Store) get(from pebble.Reader, key []byte) (value []byte, found bool) {
	value, closer, err := from.Get(key)
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			s.fail(err)
		}
		return nil, false
	}
	defer closer.Close()
	return append([]byte{}, value...), true
}

// Snapshot is what a store had committed at one moment. It needs no closing, and the bytes that it gives are the caller's.
type Snapshot struct {
	store    *Store
	snapshot *pebble.Snapshot
	cutShort atomic.Bool
}

// Snapshot costs the same whatever the store's size.
func (s *Store) Snapshot() *Snapshot {
	taken := &Snapshot{store: s}
	if s.closed {
		return taken
	}
	taken.snapshot = s.db.NewSnapshot()
	s.snapshotsMu.Lock()
	defer s.snapshotsMu.Unlock()
	s.snapshots[taken.snapshot] = struct{}{}
	runtime.AddCleanup(taken, func(unused *pebble.Snapshot) {
		s.whileOpen(func() {
			s.snapshotsMu.Lock()
			defer s.snapshotsMu.Unlock()
			delete(s.snapshots, unused)
			_ = unused.Close()
		})
	}, taken.snapshot)
	return taken
}

func (s *Snapshot) use(read func()) {
	if !s.store.whileOpen(read) {
		s.cutShort.Store(true)
	}
	runtime.KeepAlive(s)
}

// Get is Store.Get.
func (s *Snapshot) Get(key []byte) (value []byte, found bool) {
	s.use(func() { value, found = s.store.get(s.snapshot, key) })
	return value, found
}

// Range is Store.Range, or Store.Backward.
func (s *Snapshot) Range(from, to []byte, backward bool) iter.Seq2[[]byte, []byte] {
	return inPages(from, to, backward, func(r *reading) { s.use(func() { s.store.read(s.snapshot, r) }) })
}

// Err says why a read may have given too little.
func (s *Snapshot) Err() error {
	if err := s.store.Err(); err != nil || !s.cutShort.Load() {
		return err
	}
	return errClosed
}
