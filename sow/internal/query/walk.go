package query

import (
	"bytes"
	"iter"
	"slices"

	"penstock/internal/expr"
	"penstock/sow/internal/index"
)

// maxTiedRows is how many rows of one value are held, to be given in the order of their keys, before a seek is cheaper.
const maxTiedRows = 32

// walk reads an access from some place on. It may give a few rows from before that.
type walk struct {
	access
	descending bool
	// It begins within the entries of startKey, at startEntry. Both are nil for the beginning.
	startKey, startEntry []byte
	// key is the index key that led to the last row, unless that has no other.
	key []byte
}

func newWalk(a access, plan *Plan, table string, after *Cursor) *walk {
	w := &walk{access: a, descending: a.byValue && plan.Order[0].Descending}
	switch {
	case after == nil || a.arrival == unordered || len(a.ranges) == 0:
	case a.byValue:
		w.startKey = after.indexKey(w.descending)
		if w.startEntry = w.startKey; a.arrival == inOrder && a.subject != nil && table == after.Table {
			w.startEntry = expr.AppendSortText(slices.Clip(w.startKey), string(after.Key))
		}
	case table != after.Table:
	case a.subject == nil:
		w.startEntry = index.KeyEntry(string(after.Key))
	default:
		w.startEntry = expr.AppendSortText(slices.Clip(a.ranges[0].From), string(after.Key))
	}
	return w
}

// skip leaves out the first rows of a whole tree without reading them.
func (w *walk) skip(count int) {
	all := w.ranges[0]
	e, found := w.tree.Skip(all.From, all.To, w.descending, count)
	if found && w.descending {
		// Rows of one value go forward.
		end := expr.PrefixEnd(e.Key)
		e, found = w.tree.Skip(e.Key, end, false, count-w.tree.Count(end, all.To, count+1))
	}
	if w.startKey, w.startEntry = e.Key, e.Whole; !found {
		w.ranges = nil
	}
}

func (w *walk) rows(yield func(index.Row) bool) {
	if !w.descending {
		for _, r := range w.ranges {
			if !w.forward(later(r.From, w.startEntry), r.To, yield) {
				return
			}
		}
		return
	}
	for _, r := range slices.Backward(w.ranges) {
		if w.startKey != nil && bytes.Compare(w.startKey, r.To) < 0 {
			if r.Contains(w.startKey) && !w.forward(w.startEntry, expr.PrefixEnd(w.startKey), yield) {
				return
			}
			r.To = w.startKey
		}
		for row := range w.backward(r.From, r.To) {
			if !yield(row) {
				return
			}
		}
	}
}

func later(a, b []byte) []byte {
	if bytes.Compare(a, b) < 0 {
		return b
	}
	return a
}

func (w *walk) forward(from, to []byte, yield func(index.Row) bool) (more bool) {
	for e := range w.tree.Entries(from, to, false) {
		if row := e.Row(); row != "" {
			if w.key = e.Key; !yield(row) {
				return false
			}
		}
	}
	return true
}

// backward goes from the highest value to the lowest, and through the rows of each forward.
func (w *walk) backward(from, to []byte) iter.Seq[index.Row] {
	return func(yield func(index.Row) bool) {
		var tied []index.Row
		flush := func() bool {
			for ; len(tied) > 0; tied = tied[:len(tied)-1] {
				if row := tied[len(tied)-1]; row != "" && !yield(row) {
					return false
				}
			}
			return true
		}
		for {
			var value []byte
			for e := range w.tree.Entries(from, to, true) {
				if w.key = nil; !bytes.Equal(e.Key, value) && !flush() {
					return
				}
				if value, tied = append(value[:0], e.Key...), append(tied, e.Row()); len(tied) > maxTiedRows {
					break
				}
			}
			if len(tied) <= maxTiedRows {
				flush()
				return
			}
			if tied, to = tied[:0], value; !w.forward(value, expr.PrefixEnd(value), yield) {
				return
			}
		}
	}
}
