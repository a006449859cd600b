package query

import (
	"bytes"
	"container/heap"
	"context"
	"errors"
	"slices"

	"penstock/sow/internal/index"
)

// candidateBytes is what a candidate takes beside its position.
const candidateBytes = 96

// errRestIsLater ends the scan of a source that can add nothing to the top rows.
var errRestIsLater = errors.New("the further rows sort later")

// candidate is a row that may belong to the next part of a sorted result.
type candidate struct {
	position []byte
	// These are the lengths of a Cursor's Values, and of the first of them.
	valueBytes, firstBytes int
	source                 *Source
	row                    index.Row
}

func (c *candidate) bytes() int {
	if c.source.Copies || c.source.Restriction.Masks() {
		return candidateBytes + len(c.position) + len(c.row)
	}
	return candidateBytes + len(c.position)
}

func (c *candidate) cursor() *Cursor {
	return &Cursor{Values: c.position[:c.valueBytes], FirstBytes: c.firstBytes, Table: c.source.Name, Key: c.row.KeyBytes(), Partition: c.row.Partition()}
}

// sorted finds the first rows in one scan, with a heap. If those that are wanted
// do not fit in memory together, it shows the ones that do, and scans the same
// snapshot again for the next.
func (r *run) sorted(ctx context.Context, sources []Source) error {
	for after := r.plan.After; ; {
		best := &topRows{wanted: r.plan.end() - r.emitted, bytesLeft: r.sortBytes}
		if after != nil {
			best.after = after.appendPosition(nil)
		}
		for i := range sources {
			if err := r.selectTop(ctx, &sources[i], after, best); err != nil {
				return err
			}
		}
		if err := r.sort(best); err != nil {
			return err
		}
		for _, c := range best.heap {
			if err := r.emit(ctx, c.source, c.row); err != nil {
				return err
			}
		}
		if err := r.turns.Yield(); err != nil || best.before == nil {
			return err
		}
		after = best.heap[len(best.heap)-1].cursor()
	}
}

// sort takes turns too.
func (r *run) sort(best *topRows) (err error) {
	defer r.turns.Release()
	slices.SortFunc(best.heap, func(a, b *candidate) int {
		if err == nil && r.turns.spend(candidateBytes+len(a.position)) {
			err = r.turns.acquire()
		}
		if err != nil {
			return 0
		}
		return bytes.Compare(a.position, b.position)
	})
	return err
}

func (r *run) selectTop(ctx context.Context, source *Source, after *Cursor, best *topRows) error {
	next := candidate{source: source}
	err := r.scan(ctx, source, after, func(row index.Row) error {
		next.position = r.positionOf(source, row)
		next.valueBytes, next.firstBytes, next.row = len(r.place.Values), r.place.FirstBytes, row
		if err := r.evaluator.check("order_by", nil); err != nil {
			return err
		}
		// No later row of the source has a position below this.
		floor := next.position[:0]
		switch source.access.arrival {
		case inOrder:
			floor = next.position
		case byFirstTerm:
			floor = next.position[:next.firstBytes]
		case unordered:
		}
		if best.before != nil && bytes.Compare(floor, best.before) > 0 {
			return errRestIsLater
		}
		best.add(&next)
		return nil
	}, func() error { return nil })
	if errors.Is(err, errRestIsLater) {
		return source.err()
	}
	return err
}

// topRows holds every row so far whose position lies between after and before,
// with the last one on top. before comes down as rows are dropped.
type topRows struct {
	wanted, bytesLeft int
	after, before     []byte
	heap              []*candidate
}

// add copies what it keeps.
func (s *topRows) add(c *candidate) {
	if s.before != nil && bytes.Compare(c.position, s.before) >= 0 || bytes.Compare(c.position, s.after) <= 0 {
		return
	}
	kept := *c
	kept.position = bytes.Clone(c.position)
	heap.Push(s, &kept)
	for s.bytesLeft -= kept.bytes(); len(s.heap) > s.wanted || s.bytesLeft < 0 && len(s.heap) > 1; {
		dropped := heap.Pop(s).(*candidate)
		s.before, s.bytesLeft = dropped.position, s.bytesLeft+dropped.bytes()
	}
}

func (s *topRows) Len() int { return len(s.heap) }
func (s *topRows) Less(i, j int) bool {
	return bytes.Compare(s.heap[i].position, s.heap[j].position) > 0
}
func (s *topRows) Swap(i, j int) { s.heap[i], s.heap[j] = s.heap[j], s.heap[i] }

func (s *topRows) Push(item any) { s.heap = append(s.heap, item.(*candidate)) }

func (s *topRows) Pop() any {
	last := s.heap[len(s.heap)-1]
	s.heap = slices.Delete(s.heap, len(s.heap)-1, len(s.heap))
	return last
}
