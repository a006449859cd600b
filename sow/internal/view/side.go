package view

import (
	"bytes"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"penstock/sow/internal/maintain/state"
)

// tombstoneCost is about what a tombstone takes beside its key, which is stored twice.
const tombstoneCost = 50

// side has the rows of one table that the view reads: for each key, the last in each partition, latestFirst.
type side struct {
	store  state.Store
	number byte
	// tombstones lists those that may be forgotten.
	tombstones     *state.Timeline
	tombstoneBytes int64
	// No row lies below starts.
	starts []int64

	key, value []byte
}

func openSide(store state.Store, number int) *side {
	s := &side{store: store, number: byte(number), tombstones: state.NewTimeline(store, tombstonesSpace, byte(number))}
	stored, _ := store.Get([]byte{sideSpace, s.number})
	src := kbin.Reader{Src: stored}
	for s.tombstoneBytes = src.Varlong(); len(src.Src) > 0; {
		s.starts = append(s.starts, src.Varlong())
	}
	return s
}

func (s *side) save() {
	stored := kbin.AppendVarlong(nil, s.tombstoneBytes)
	for _, start := range s.starts {
		stored = kbin.AppendVarlong(stored, start)
	}
	s.store.Set([]byte{sideSpace, s.number}, stored)
}

func (s *side) keyOf(key []byte) []byte {
	s.key = append(append(s.key[:0], rowsSpace, s.number), key...)
	return s.key
}

// peek gives the row that counts, or an empty one. It is valid until the store's next call.
func (s *side) peek(key []byte) (r row) {
	if stored, found := s.store.Get(s.keyOf(key)); found {
		r.read(&kbin.Reader{Src: stored})
	}
	return r
}

// rows gives a copy of a key's.
func (s *side) rows(key []byte) []*row {
	stored, _ := s.store.Get(s.keyOf(key))
	return readRows(bytes.Clone(stored))
}

func readRows(stored []byte) (rows []*row) {
	for src := (kbin.Reader{Src: stored}); len(src.Src) > 0; {
		r := new(row)
		r.read(&src)
		rows = append(rows, r)
	}
	return rows
}

func (s *side) put(key []byte, rows []*row) {
	if len(rows) == 0 {
		s.store.Delete(s.keyOf(key))
		return
	}
	s.value = s.value[:0]
	for _, r := range rows {
		s.value = r.appendTo(s.value)
	}
	s.store.Set(s.keyOf(key), s.value)
}

// replace puts r, which may be nil, where a partition's row was among those of a key. The caller must put the result.
func (s *side) replace(key []byte, rows []*row, partition int32, r *row) (_ []*row, old *row) {
	if at := slices.IndexFunc(rows, func(other *row) bool { return other.partition == partition }); at >= 0 {
		old = rows[at]
		rows = slices.Delete(rows, at, at+1)
		if old.deleted && s.tombstones.Has(old.timestamp, old.id(key)) {
			s.tombstones.Remove(old.timestamp, old.id(key))
			s.countTombstone(key, -1)
		}
	}
	if r == nil {
		return rows, old
	}
	if r.deleted {
		s.tombstones.Add(r.timestamp, r.id(key))
		s.countTombstone(key, 1)
	}
	at, _ := slices.BinarySearchFunc(rows, r, latestFirst)
	return slices.Insert(rows, at, r), old
}

func (s *side) countTombstone(key []byte, step int64) {
	s.tombstoneBytes += step * int64(tombstoneCost+2*len(key))
	s.save()
}

// evictable gives the keys and partitions of the tombstones that there is no room for. One that hides a row stays for as long as that does.
func (s *side) evictable(room int64) iter.Seq2[[]byte, int32] {
	return func(yield func([]byte, int32) bool) {
		for s.tombstoneBytes > room {
			at, id, found := s.tombstones.First()
			if !found {
				return
			}
			key, partition := parseID(id)
			s.tombstones.Remove(at, id)
			s.countTombstone(key, -1)
			oldest := &row{timestamp: at, partition: partition}
			hides := slices.ContainsFunc(s.rows(key), func(r *row) bool { return !r.deleted && latestFirst(oldest, r) < 0 })
			if !hides && !yield(key, partition) {
				return
			}
		}
	}
}

// below gives the keys and partitions of the rows that lie below their partition's start, for the caller to remove.
func (s *side) below(starts []int64) iter.Seq2[[]byte, int32] {
	return func(yield func([]byte, int32) bool) {
		if slices.Equal(starts, s.starts) {
			return
		}
		for key, stored := range state.Each(s.store, rowsSpace, s.number) {
			for _, r := range slices.Backward(readRows(stored)) {
				if r.isBelow(starts) && !yield(key, r.partition) {
					return
				}
			}
		}
		s.starts = slices.Clone(starts)
		s.save()
	}
}
