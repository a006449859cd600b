// Package index owns a table's rows on one proxy, in memory or on disk: the last record of each key, by key, by offset
// and by any indexed expression. Any goroutine may use an Index or a snapshot. Only Span and Tail never wait for a
// writer, so only they suit an event loop.
package index

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/wake"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/rowheader"
)

// maxUncommitted bounds what a store on disk holds in memory while a partition is trimmed.
const maxUncommitted = 4 << 20

var (
	// ErrFull means that the rows have outgrown the index's own limit.
	ErrFull = errors.New("the index is full")
	// ErrOverBudget means that they have outgrown what the other indexes leave.
	ErrOverBudget = errors.New("the indexes together are full")
)

// Index follows one topic.
type Index struct {
	partitions atomic.Pointer[[]*partition]
	indexes    atomic.Pointer[[]*secondary]
	limit      atomic.Int64
	budget     *Budget
	batches    sync.Pool
	needsBuild wake.Signal
	db         *disk.Store // nil in memory

	mu         sync.Mutex
	store      store
	superseded *superseded // nil for a topic that a maintainer writes
	rows       int
	size       int64         // as charged to the budget
	current    *moment       // nil if anything has changed since the last snapshot
	advanced   chan struct{} // closed at each Apply
	seq        uint64
	feeds      map[*Feed]struct{}
	pending    ChangeSet
	closed     error

	nextTree treeNumber
	// suspended is set while the indexes on expressions follow no change.
	suspended atomic.Bool
	// prepared is the row that is being applied.
	prepared   preparedRow
	keyMaker   keyMaker
	key, entry []byte
	keys       [][]byte

	currentAt, savedAt time.Time
}

type partition struct {
	start, end   atomic.Int64
	afterRecords atomic.Int64 // the offset after the last data record
	leaderEpoch  int32        // of that record
	tombstone    Row          // that record, if it deleted a key
}

// New returns an index in memory with no partitions, which may hold limit bytes. It shares
// the budget, if there is one, until it is closed.
func New(budget *Budget, limit int64) *Index { return newIndex(newMemoryStore(), false, budget, limit) }

// NewInPlace is New for a topic that producers write, in which a key has one row whatever its partitions.
func NewInPlace(budget *Budget, limit int64) *Index {
	return newIndex(newMemoryStore(), true, budget, limit)
}

func newIndex(rows store, inPlace bool, budget *Budget, limit int64) *Index {
	x := &Index{budget: budget, store: rows, needsBuild: wake.New(), advanced: make(chan struct{}), feeds: map[*Feed]struct{}{}}
	if inPlace {
		x.superseded = newSuperseded()
	}
	x.partitions.Store(new([]*partition))
	x.setIndexes(nil)
	x.limit.Store(limit)
	return x
}

// Close ends the feeds with a cause, and gives back the index's share of the budget. Later
// records are refused with the same cause. What is on disk stays there only if keep is set.
func (x *Index) Close(cause error, keep bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed != nil {
		return
	}
	x.closed = cause
	x.endFeeds(cause)
	if x.budget.Charge(-x.size); x.db != nil && keep {
		x.commitSoFar()
		x.db.Close()
	} else if x.db != nil {
		x.db.Discard()
	}
}

func (x *Index) partition(number int32) *partition { return (*x.partitions.Load())[number] }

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
		partitions = append(partitions, new(partition))
	}
	x.store.grow(count)
	x.partitions.Store(&partitions)
	x.current = nil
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
	return max(start, x.partition(number).afterRecords.Load()), end
}

// Apply takes a partition's next committed data records, which reach up to end, and forgets the rows below
// start, as the broker has. keys is nil, or has each record's key decoded. Partitions may be applied side
// by side. Only a costly index stops for ctx. After an error the index must be closed.
func (x *Index) Apply(ctx context.Context, number int32, records []*kgo.Record, keys [][]byte, start, end int64) error {
	if knownStart, knownEnd := x.Span(number); len(records) == 0 && start <= knownStart && end <= knownEnd {
		return nil
	}
	b := x.prepare(ctx, records, keys)
	defer b.release(&x.batches)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed != nil {
		return x.closed
	}
	p := x.partition(number)
	end, x.current = max(p.end.Load(), end, start), nil
	moved := x.trim(ctx, number, start)
	if len(records) > 0 {
		last := records[len(records)-1]
		p.afterRecords.Store(last.Offset + 1)
		p.leaderEpoch = last.LeaderEpoch
	}
	for group := range slices.Chunk(b.rows, prefetchRows) {
		x.prefetch(group)
		for _, x.prepared = range group {
			if x.prepared.row.Offset() >= p.start.Load() {
				x.put(ctx, p, x.prepared.row)
			}
		}
	}
	if x.prepared, p.tombstone = (preparedRow{}), p.tombstone.Clone(); x.superseded != nil {
		x.evictTombstones()
	}
	x.savePartition(number, end)
	err := x.commit()
	if err == nil || errors.Is(err, ErrFull) || errors.Is(err, ErrOverBudget) {
		x.publish(number, p.start.Load(), end, moved)
	}
	if err != nil {
		return err
	}
	p.end.Store(end)
	close(x.advanced)
	x.advanced = make(chan struct{})
	return nil
}

// commit also accounts for the memory.
func (x *Index) commit() error {
	x.saveTable()
	if err := x.store.commit(); err != nil {
		return err
	}
	before := x.size
	x.size = x.bytes()
	if fits := x.budget.Charge(x.size - before); x.size > x.limit.Load() {
		return ErrFull
	} else if !fits {
		return ErrOverBudget
	}
	return nil
}

func (x *Index) bytes() int64 {
	if x.superseded == nil {
		return x.store.bytes()
	}
	return x.store.bytes() + x.superseded.bytes
}

// keyOf gives a row's entry in byKey, which is good until the next call.
func (x *Index) keyOf(row Row) []byte {
	x.key = appendID(append(x.key[:0], idPrefix...), row, x.superseded != nil)
	return x.key
}

func (x *Index) put(ctx context.Context, p *partition, row Row) {
	var now Row
	if p.tombstone = row; !row.isTombstone() {
		now, p.tombstone = row, ""
		x.store.add(row)
	}
	old := x.store.swap(x.keyOf(row), now)
	switch {
	case x.mayHaveOthers(row, old):
		x.addToKey(ctx, row, old)
		return
	case now != "":
		x.change(ctx, Change{Old: old, New: row})
	case old != "":
		x.change(ctx, Change{Old: old, Tombstone: row, Reason: rowheader.KnownReason(row.Header(rowheader.Reason))})
	}
	if old != "" {
		x.store.remove(old)
	}
}

// change has the count, the indexes and the feeds follow what has happened to a row in byKey.
func (x *Index) change(ctx context.Context, change Change) {
	if change.Old == "" {
		x.rows++
	} else if change.New == "" {
		x.rows--
	}
	x.reindex(ctx, change.Old, change.New)
	// A row that moves as its topic grows may have reached its new partition first.
	if gone := change.Tombstone; len(x.feeds) > 0 && x.superseded == nil && gone != "" && string(gone.Header(rowheader.Reason)) == rowheader.Rebuild {
		if moved := x.store.first(KeyEntry(gone.Key())); moved != "" {
			change = Change{Old: change.Old, New: moved}
		}
	}
	x.addChange(change)
}

func (x *Index) trim(ctx context.Context, number int32, start int64) (moved bool) {
	p := x.partition(number)
	if start <= p.start.Load() {
		return false
	}
	if x.superseded != nil {
		x.trimSuperseded(ctx, number, start)
	}
	x.commitSoFar()
	for row := range x.store.log(number).from(p.start.Load()) {
		if row.Offset() >= start {
			break
		}
		x.store.swap(x.keyOf(row), "")
		x.change(ctx, Change{Old: row, Reason: rowheader.Truncated})
		if x.store.remove(row); x.db != nil && x.db.Uncommitted() > maxUncommitted {
			x.commitSoFar()
		}
	}
	if p.tombstone != "" && p.tombstone.Offset() < start {
		p.tombstone = ""
	}
	p.start.Store(start)
	return true
}

// commitSoFar is for a state from which a restart could go on. The last commit reports any failure.
func (x *Index) commitSoFar() {
	x.saveTable()
	_ = x.store.commit()
}

// Size counts the rows and the memory that they take.
func (x *Index) Size() (rows int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.rows, x.size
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
