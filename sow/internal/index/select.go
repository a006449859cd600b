package index

import (
	"iter"
	"slices"
	"sync"

	"penstock/internal/expr"
)

const (
	// maxCandidates bounds the offsets that a Log keeps from a look-up. Up to fewCandidates are always worth it.
	maxCandidates, fewCandidates = 128 << 10, 1 << 10
	// DiskLookupCost is how many rows a scan reads in the time of one that an index on disk leads to.
	DiskLookupCost = 8
)

// KeyExpression is the one on which every table has an index.
const KeyExpression = "KEY()"

// TreeFor gives the tree that answers a look-up, if there is one, and says whether that is ByKey.
func (s Snapshot) TreeFor(lookup expr.Lookup) (_ Tree, isByKey, found bool) {
	if lookup.Subject.String() == KeyExpression && lookup.OwnKeysSuffice() {
		return s.ByKey(), true, true
	}
	tree, found := s.Index(lookup.Subject)
	return tree, false, found
}

// narrow has a partition's log leave out rows that some look-up does not find. It needs mu, and leaves the work to the first reader.
func (x *Index) narrow(log *Log, number int32, lookups []expr.Lookup) {
	// An older record of a key that is in several partitions is in its log, but in no tree.
	var superseded []int64
	if x.superseded != nil {
		if len(x.superseded.byKey) > maxCandidates {
			return
		}
		for _, records := range x.superseded.byKey {
			for _, r := range records {
				if r.Partition() == number && !r.isTombstone() {
					superseded = append(superseded, r.Offset())
				}
			}
		}
	}
	snapshot := x.snapshot()
	log.candidates = sync.OnceValues(func() ([]int64, bool) {
		offsets, found := snapshot.candidates(number, lookups)
		offsets = append(offsets, superseded...)
		slices.Sort(offsets)
		return slices.Compact(offsets), found
	})
}

// candidates gives the offsets that the narrowest look-up finds in a partition, unless a scan of that would do as well.
func (s Snapshot) candidates(partition int32, lookups []expr.Lookup) (offsets []int64, found bool) {
	// A tree has the rows of all partitions.
	most := s.rows / len(s.ends)
	if s.onDisk {
		most /= DiskLookupCost
	}
	most = min(max(most, fewCandidates), maxCandidates)
	var best Tree
	var ranges []expr.Range
	for _, lookup := range lookups {
		tree, _, usable := s.TreeFor(lookup)
		count := 0
		for i := 0; usable && i < len(lookup.Ranges); i++ {
			count += tree.Count(lookup.Ranges[i].From, lookup.Ranges[i].To, most-count+1)
			usable = count <= most
		}
		if usable {
			best, ranges, most, found = tree, lookup.Ranges, count, true
		}
	}
	for _, r := range ranges {
		for row := range best.Rows(r.From, r.To) {
			if row.Partition() == partition {
				offsets = append(offsets, row.Offset())
			}
		}
	}
	return offsets, found && s.Err() == nil
}

// Narrowed reports whether From gives only the rows that an index found. It may wait, like From on such a log.
func (l *Log) Narrowed() bool {
	if l.candidates == nil {
		return false
	}
	_, found := l.candidates()
	return found
}

func (l *Log) candidatesFrom(offset int64) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		offsets, _ := l.candidates()
		first, _ := slices.BinarySearch(offsets, offset)
		for _, candidate := range offsets[first:] {
			for row := range l.rows.from(candidate) {
				if !yield(row) {
					return
				}
				break
			}
		}
	}
}
