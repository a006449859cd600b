package query

import (
	"cmp"
	"container/heap"
	"context"
	"slices"

	"penstock/internal/expr"
	"penstock/sow/internal/index"
)

// What a candidate and each of its values take, beside the values' text.
const candidateBytes, valueBytes = 80, 48

// candidate is a row that may belong to the next part of a sorted result.
type candidate struct {
	values []expr.Value
	// place counts the matching rows in the order of tables and keys. It breaks ties.
	place  int
	source *Source
	row    index.Row
	bytes  int
}

// sorted finds the first rows in one scan, with a heap. If those that are wanted
// do not fit in memory together, it shows the ones that do, and scans the same
// snapshot again for the next.
func (r *run) sorted(ctx context.Context) error {
	budget := lightBytes
	if r.plan.Heavy() || len(r.sources) > 0 && r.sources[0].Copies {
		budget = r.limits.heavyBytes
	}
	var floor *candidate
	for {
		best := &selection{order: r.plan.Order, wanted: r.plan.end() - r.passed, room: budget, floor: floor}
		if err := r.choose(ctx, best); err != nil {
			return err
		}
		if err := r.sort(best); err != nil {
			return err
		}
		for _, floor = range best.heap {
			if err := r.pass(ctx, floor.source, floor.row); err != nil {
				return err
			}
		}
		if err := r.share.Rest(); err != nil || best.ceiling == nil {
			return err
		}
	}
}

// sort takes turns too, since comparing arrays or objects reads them again each time.
func (r *run) sort(best *selection) (err error) {
	defer r.share.Release()
	slices.SortFunc(best.heap, func(a, b *candidate) int {
		if err == nil && r.share.spend(a.bytes+b.bytes) {
			err = r.share.hold()
		}
		if err != nil {
			return 0
		}
		return best.compare(a, b)
	})
	return err
}

func (r *run) choose(ctx context.Context, best *selection) error {
	var next candidate
	for i := range r.sources {
		next.source = &r.sources[i]
		err := r.scan(ctx, next.source, func(row index.Row) error {
			next.values, next.row = r.plan.Order.Values(next.values[:0], &r.lens.record), row
			next.place++
			best.offer(&next)
			return r.lens.check("order_by", nil)
		}, func() error { return nil })
		if err != nil {
			return err
		}
	}
	return nil
}

// selection holds every row so far that lies between the floor and the ceiling,
// with the last one on top. The ceiling comes down as rows are turned away.
type selection struct {
	order          expr.Order
	wanted, room   int
	floor, ceiling *candidate
	heap           []*candidate
}

func (s *selection) compare(a, b *candidate) int {
	return cmp.Or(s.order.Compare(a.values, b.values), cmp.Compare(a.place, b.place))
}

// offer copies what it keeps.
func (s *selection) offer(c *candidate) {
	if s.ceiling != nil && s.compare(c, s.ceiling) >= 0 || s.floor != nil && s.compare(c, s.floor) <= 0 {
		return
	}
	kept := &candidate{values: make([]expr.Value, len(c.values)), place: c.place, source: c.source, row: c.row, bytes: candidateBytes}
	for i, value := range c.values {
		kept.values[i] = value.Clone()
		kept.bytes += valueBytes + value.Size()
	}
	if c.source.Copies {
		kept.bytes += len(c.row)
	}
	heap.Push(s, kept)
	for s.room -= kept.bytes; len(s.heap) > s.wanted || s.room < 0 && len(s.heap) > 1; s.room += s.ceiling.bytes {
		s.ceiling, _ = heap.Pop(s).(*candidate)
	}
}

func (s *selection) Len() int           { return len(s.heap) }
func (s *selection) Less(i, j int) bool { return s.compare(s.heap[i], s.heap[j]) > 0 }
func (s *selection) Swap(i, j int)      { s.heap[i], s.heap[j] = s.heap[j], s.heap[i] }

func (s *selection) Push(item any) {
	c, _ := item.(*candidate)
	s.heap = append(s.heap, c)
}

func (s *selection) Pop() any {
	last := s.heap[len(s.heap)-1]
	s.heap = slices.Delete(s.heap, len(s.heap)-1, len(s.heap))
	return last
}
