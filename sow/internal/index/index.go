// Package index owns a table's rows in memory: the last record of each key, in
// copy-on-write trees by key and by offset. Any goroutine may use an Index or a
// snapshot. Only Span and Tail never wait for a writer, so only they suit an event loop.
package index

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/rowheader"
)

// rowOverhead is what the two trees and the allocator add to a row. A test
// holds it to the live heap.
const rowOverhead = 92

var (
	// ErrFull means that the rows have outgrown the index's own limit.
	ErrFull = errors.New("the index is full")
	// ErrOverBudget means that they have outgrown what the other indexes leave.
	ErrOverBudget = errors.New("the indexes together are full")
)

// Index follows one topic.
type Index struct {
	partitions atomic.Pointer[[]*partition]
	limit      atomic.Int64
	budget     *Budget

	mu         sync.Mutex
	rows       *btree.BTreeG[entry] // by key, and then partition unless the table is in place
	superseded *superseded          // nil for a topic that a maintainer writes
	size       int64
	scratch    []byte
	// replaced has the offsets of the rows that the present Apply has replaced.
	replaced []int64
	advanced chan struct{} // closed at each Apply
	seq      uint64
	feeds    map[*Feed]struct{}
	pending  ChangeSet
	closed   error
}

type partition struct {
	start, end   atomic.Int64
	afterRecords atomic.Int64         // the offset after the last data record
	rows         *btree.BTreeG[entry] // by offset
	tombstone    Row                  // the last data record, if it deleted a key
}

func newTree(less func(a, b entry) bool) *btree.BTreeG[entry] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

// New returns an index with no partitions, which may hold limit bytes. It shares
// the budget, if there is one, until it is closed.
func New(budget *Budget, limit int64) *Index {
	x := &Index{budget: budget, rows: newTree(byKey), advanced: make(chan struct{}), feeds: map[*Feed]struct{}{}}
	x.partitions.Store(new([]*partition))
	x.limit.Store(limit)
	return x
}

// Close ends the feeds with a cause, and gives back the index's share of the
// budget. Later records are refused with the same cause.
func (x *Index) Close(cause error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed == nil {
		x.closed = cause
		x.budget.Charge(-x.size)
		x.endFeeds(cause)
	}
}

// SetLimit takes effect at the next Apply.
func (x *Index) SetLimit(limit int64) { x.limit.Store(limit) }

// Limit is the most bytes that the rows may take.
func (x *Index) Limit() int64 { return x.limit.Load() }

// Grow adds empty partitions until there are count.
func (x *Index) Grow(count int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	partitions := slices.Clone(*x.partitions.Load())
	for len(partitions) < count {
		partitions = append(partitions, &partition{rows: newTree(byOffset)})
	}
	x.partitions.Store(&partitions)
}

// Partitions is how many there are.
func (x *Index) Partitions() int { return len(*x.partitions.Load()) }

// Span gives a partition's log start, and the offset below which every record
// has been applied. Both are zero for a partition that the index lacks.
func (x *Index) Span(number int32) (start, end int64) {
	partitions := *x.partitions.Load()
	if number < 0 || int(number) >= len(partitions) {
		return 0, 0
	}
	return partitions[number].start.Load(), partitions[number].end.Load()
}

// Ends gives the end of each partition's Span.
func (x *Index) Ends() (ends []int64) {
	for _, p := range *x.partitions.Load() {
		ends = append(ends, p.end.Load())
	}
	return ends
}

// Tail gives the offsets below Span's end that follow a partition's last data
// record: those of markers and aborted records. Like Span, it never waits.
func (x *Index) Tail(number int32) (from, to int64) {
	start, end := x.Span(number) // first, since Apply moves the end last
	if end == 0 {
		return 0, 0
	}
	return max(start, (*x.partitions.Load())[number].afterRecords.Load()), end
}

// Apply takes a partition's next committed data records, which reach up to end, and
// forgets the rows below start, as the broker has. keys is nil, or has each record's
// key decoded. After an error the index must be closed.
func (x *Index) Apply(number int32, records []*kgo.Record, keys [][]byte, start, end int64) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed != nil {
		return x.closed
	}
	p, before := (*x.partitions.Load())[number], x.size
	x.trim(number, start)
	if len(records) > 0 {
		p.afterRecords.Store(records[len(records)-1].Offset + 1)
	}
	for i, record := range records {
		key := record.Key
		if keys != nil {
			key = keys[i]
		}
		// Compaction discards a record with no key.
		if record.Key != nil && record.Offset >= p.start.Load() {
			x.put(p, record, key)
		}
	}
	if x.dropReplaced(p); x.superseded != nil {
		x.evictTombstones()
	}
	x.publish(number, max(p.end.Load(), end, start))
	if fits := x.budget.Charge(x.size - before); x.size > x.limit.Load() {
		return ErrFull
	} else if !fits {
		return ErrOverBudget
	}
	p.end.Store(max(p.end.Load(), end, start))
	close(x.advanced)
	x.advanced = make(chan struct{})
	return nil
}

func (x *Index) put(p *partition, record *kgo.Record, key []byte) {
	x.scratch = appendRow(x.scratch[:0], record, key)
	row := Row(x.scratch)
	var old entry
	if record.Value == nil {
		old, _ = x.rows.Delete(keyed(row))
		p.tombstone = row
	} else {
		old, _ = x.rows.Set(keyed(row))
		p.rows.Load(atOffset(record.Offset, row))
		p.tombstone = ""
		x.size += cost(row)
	}
	switch {
	case x.mayHaveOthers(row, old.row):
		x.addToKey(row, old.row)
		return
	case record.Value != nil:
		x.addChange(Change{Old: old.row, New: row})
	case old.row != "":
		x.addChange(Change{Old: old.row, Tombstone: row, Reason: rowheader.KnownReason(row.Header(rowheader.Reason))})
	}
	if old.row != "" {
		x.replaced = append(x.replaced, old.row.Offset())
		x.size -= cost(old.row)
	}
}

// dropReplaced goes in order, since waiting for memory is most of what a change to a large tree costs.
func (x *Index) dropReplaced(p *partition) {
	var hint btree.PathHint
	slices.Sort(x.replaced)
	for _, offset := range x.replaced {
		p.rows.DeleteHint(atOffset(offset, ""), &hint)
	}
	if x.replaced = x.replaced[:0]; cap(x.replaced) > 64 {
		x.replaced = nil // an idle table keeps no more
	}
}

func (x *Index) trim(number int32, start int64) {
	p := (*x.partitions.Load())[number]
	if start <= p.start.Load() {
		return
	}
	if x.superseded != nil {
		x.trimSuperseded(number, start)
	}
	for oldest, ok := p.rows.Min(); ok && oldest.row.Offset() < start; oldest, ok = p.rows.Min() {
		p.rows.Delete(oldest)
		x.rows.Delete(keyed(oldest.row))
		x.addChange(Change{Old: oldest.row, Reason: rowheader.Truncated})
		x.size -= cost(oldest.row)
	}
	if p.tombstone != "" && p.tombstone.Offset() < start {
		p.tombstone = ""
	}
	p.start.Store(start)
}

func cost(row Row) int64 { return int64(len(row)) + rowOverhead }

// Size counts the rows and the memory that they take.
func (x *Index) Size() (rows int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.rows.Len(), x.size
}

// Await returns once each partition has been applied up to its offset in ends.
func (x *Index) Await(ctx context.Context, ends []int64) error {
	for number := 0; number < len(ends); {
		x.mu.Lock()
		advanced := x.advanced
		x.mu.Unlock()
		if _, end := x.Span(int32(number)); end >= ends[number] {
			number++
			continue
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
