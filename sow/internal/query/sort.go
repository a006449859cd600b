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
	// sequence counts the matching rows in the order of tables and keys. It breaks ties.
	sequence int
	source   *Source
	row      index.Row
	bytes    int
}

// sorted finds the first rows in one scan, with a heap. If those that are wanted
// do not fit in memory together, it shows the ones that do, and scans the same
// snapshot again for the next.
func (r *run) sorted(ctx context.Context) error {
	budget := lightBytes
	if r.plan.Heavy() || len(r.sources) > 0 && r.sources[0].Copies {
		budget = r.limits.heavyBytes
	}
	var last *candidate
	for {
		best := &topRows{order: r.plan.Order, wanted: r.plan.end() - r.emitted, bytesLeft: budget, after: last}
		if err := r.selectTop(ctx, best); err != nil {
			return err
		}
		if err := r.sort(best); err != nil {
			return err
		}
		for _, last = range best.heap {
			if err := r.emit(ctx, last.source, last.row); err != nil {
				return err
			}
		}
		if err := r.turns.Yield(); err != nil || best.before == nil {
			return err
		}
	}
}

// sort takes turns too, since comparing arrays or objects reads them again each time.
func (r *run) sort(best *topRows) (err error) {
	defer r.turns.Release()
	slices.SortFunc(best.heap, func(a, b *candidate) int {
		if err == nil && r.turns.spend(a.bytes+b.bytes) {
			err = r.turns.acquire()
		}
		if err != nil {
			return 0
		}
		return best.compare(a, b)
	})
	return err
}

func (r *run) selectTop(ctx context.Context, best *topRows) error {
	var next candidate
	for i := range r.sources {
		next.source = &r.sources[i]
		err := r.scan(ctx, next.source, func(row index.Row) error {
			next.values, next.row = r.plan.Order.Values(next.values[:0], &r.evaluator.record), row
			next.sequence++
			best.add(&next)
			return r.evaluator.check("order_by", nil)
		}, func() error { return nil })
		if err != nil {
			return err
		}
	}
	return nil
}

// topRows holds every row so far that lies between after and before,
// with the last one on top. before comes down as rows are dropped.
type topRows struct {
	order             expr.Order
	wanted, bytesLeft int
	after, before     *candidate
	heap              []*candidate
}

func (s *topRows) compare(a, b *candidate) int {
	return cmp.Or(s.order.Compare(a.values, b.values), cmp.Compare(a.sequence, b.sequence))
}

// add copies what it keeps.
func (s *topRows) add(c *candidate) {
	if s.before != nil && s.compare(c, s.before) >= 0 || s.after != nil && s.compare(c, s.after) <= 0 {
		return
	}
	kept := &candidate{values: make([]expr.Value, len(c.values)), sequence: c.sequence, source: c.source, row: c.row, bytes: candidateBytes}
	for i, value := range c.values {
		kept.values[i] = value.Clone()
		kept.bytes += valueBytes + value.Size()
	}
	if c.source.Copies {
		kept.bytes += len(c.row)
	}
	heap.Push(s, kept)
	for s.bytesLeft -= kept.bytes; len(s.heap) > s.wanted || s.bytesLeft < 0 && len(s.heap) > 1; s.bytesLeft += s.before.bytes {
		s.before, _ = heap.Pop(s).(*candidate)
	}
}

func (s *topRows) Len() int           { return len(s.heap) }
func (s *topRows) Less(i, j int) bool { return s.compare(s.heap[i], s.heap[j]) > 0 }
func (s *topRows) Swap(i, j int)      { s.heap[i], s.heap[j] = s.heap[j], s.heap[i] }

func (s *topRows) Push(item any) { s.heap = append(s.heap, item.(*candidate)) }

func (s *topRows) Pop() any {
	last := s.heap[len(s.heap)-1]
	s.heap = slices.Delete(s.heap, len(s.heap)-1, len(s.heap))
	return last
}
