package watch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/wake"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

// pendingBytes is what a change takes in a queue or a map, with room to grow.
const pendingBytes = 128

// sharedRow is a row that backlogs share. It counts towards the total while any holds it.
type sharedRow struct {
	row     index.Row
	holders atomic.Int32
}

// match is whether a row passes a watcher's filter.
type match uint8

const (
	no match = iota
	yes
	// untested is for a test that is too costly for the fanout, and is left to the watcher's reader.
	untested
)

// pending is a change that a watcher has yet to take.
type pending struct {
	table *query.Table
	// row is the record that made the change. before is the one that it replaced, and
	// is nil unless it has yet to be tested or a delta may be made from it.
	row, before *sharedRow
	// had and has say whether the watcher holds the key before and after.
	had, has match
	reason   string
	order    uint64
}

// rowID identifies a row. It may move from one partition to another.
type rowID struct {
	table *query.Table
	key   string
}

// backlog is the changes that await one watcher. Fanouts add, and its reader takes.
type backlog struct {
	total    *atomic.Int64
	conflate time.Duration
	// ready gets a value when the reader has something new to do or to wait for.
	ready wake.Signal

	mu     sync.Mutex
	closed bool
	bytes  int64
	queue  []pending
	// With conflation, changes collect by row until they are due and the queue is
	// empty, so the slower a reader is, the more are conflated.
	conflated map[rowID]pending
	due       time.Time
	added     uint64
}

// add gives the size of what was there before.
func (b *backlog) add(p pending) (waiting int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if waiting = b.bytes; b.closed {
		return waiting
	}
	if b.conflate > 0 {
		b.addConflated(p)
	} else {
		b.count(p, 1)
		b.queue = append(b.queue, p)
	}
	if waiting == 0 {
		b.ready.Send()
	}
	return waiting
}

func (b *backlog) addConflated(p pending) {
	if len(b.conflated) == 0 {
		b.conflated, b.due = map[rowID]pending{}, time.Now().Add(b.conflate)
	}
	at := rowID{p.table, p.row.row.Key()}
	if earlier, found := b.conflated[at]; found {
		p.had, p.before = earlier.had, earlier.before
		b.count(earlier, -1)
	}
	if p.had == no && p.has == no {
		delete(b.conflated, at) // it came and went unseen
		return
	}
	b.added++
	p.order = b.added
	b.count(p, 1)
	b.conflated[at] = p
}

// count takes a change into the accounts, or with -1 out of them.
func (b *backlog) count(p pending, sign int32) {
	own, shared := int64(pendingBytes), int64(pendingBytes)
	for _, v := range [...]*sharedRow{p.row, p.before} {
		if v == nil {
			continue
		}
		own += int64(len(v.row))
		if holders := v.holders.Add(sign); sign > 0 && holders == 1 || holders == 0 {
			shared += int64(len(v.row))
		}
	}
	b.bytes += int64(sign) * own
	b.total.Add(int64(sign) * shared)
}

// take gives the next change. If there is none, it says when one is due, if ever.
func (b *backlog) take() (next pending, found bool, due time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		if len(b.conflated) == 0 {
			return pending{}, false, time.Time{}
		}
		if time.Now().Before(b.due) {
			return pending{}, false, b.due
		}
		b.queue = slices.AppendSeq(make([]pending, 0, len(b.conflated)), maps.Values(b.conflated))
		slices.SortFunc(b.queue, func(x, y pending) int { return cmp.Compare(x.order, y.order) })
		b.conflated = nil
	}
	next, b.queue[0] = b.queue[0], pending{}
	if b.queue = b.queue[1:]; len(b.queue) == 0 {
		b.queue = nil // the array may be large
	}
	b.count(next, -1)
	return next, true, time.Time{}
}

func (b *backlog) size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

// close frees the memory at once, though the reader may be stuck for a while yet.
func (b *backlog) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.queue {
		b.count(p, -1)
	}
	for _, p := range b.conflated {
		b.count(p, -1)
	}
	b.queue, b.conflated, b.closed = nil, nil, true
}
