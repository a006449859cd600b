package watch

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/wake"
	"penstock/sow/internal/index"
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
	// untested is for a test that is left to the watcher's reader: one that is too costly for the fanout, or a restriction.
	untested
)

// pending is a change that a watcher has yet to take.
type pending struct {
	sub *subscriber
	// seq is that of the change set.
	seq uint64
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
	sub *subscriber
	key string
}

// backlog is the changes that await one watcher. Fanouts add, and its reader takes them a batch at a time.
type backlog struct {
	total *atomic.Int64
	// delay is how long changes collect before they make a batch. With conflates, only the last of each row is kept.
	delay     time.Duration
	conflates bool
	// ready gets a value when the reader may have something new to do or to wait for.
	ready wake.Signal

	mu     sync.Mutex
	closed bool
	// skipping is set while a page is to be read afresh, and so needs no changes.
	skipping bool
	bytes    int64
	batch    []pending
	// The next batch collects in one of these until the reader has taken the last, so the
	// slower a reader is, the more are conflated.
	queue     []pending
	conflated map[rowID]pending
	due       time.Time
	added     uint64
}

// add gives the size of what was there before.
func (b *backlog) add(p pending) (waiting int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if waiting = b.bytes; b.closed || b.skipping {
		return waiting
	}
	if b.delay > 0 && len(b.queue)+len(b.conflated) == 0 {
		b.due = time.Now().Add(b.delay)
	}
	if b.conflates {
		b.addConflated(p)
	} else {
		b.count(p, 1)
		b.queue = append(b.queue, p)
	}
	return waiting
}

func (b *backlog) addConflated(p pending) {
	if b.conflated == nil {
		b.conflated = map[rowID]pending{}
	}
	at := rowID{p.sub, p.row.row.Key()}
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

// beginBatch makes a batch of the changes that wait, but for any that isEarly reports. It says if
// there is one, and otherwise when one is due, if ever. The last batch must have been taken.
func (b *backlog) beginBatch(isEarly func(pending) bool) (begun bool, due time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case len(b.queue)+len(b.conflated) == 0 && !b.skipping:
		return false, time.Time{}
	case b.delay > 0 && time.Now().Before(b.due):
		return false, b.due
	case b.conflates:
		b.batch = slices.AppendSeq(make([]pending, 0, len(b.conflated)), maps.Values(b.conflated))
		slices.SortFunc(b.batch, func(x, y pending) int { return cmp.Compare(x.order, y.order) })
	default:
		b.batch = b.queue
	}
	if b.queue, b.conflated = nil, nil; isEarly != nil {
		b.batch = slices.DeleteFunc(b.batch, func(p pending) bool {
			early := isEarly(p)
			if early {
				b.queue = append(b.queue, p)
			}
			return early
		})
	}
	if len(b.batch) > 0 && len(b.queue) > 0 {
		b.due = time.Now().Add(b.delay)
	}
	return len(b.batch) > 0 || b.skipping, time.Time{}
}

// take gives the batch's next change.
func (b *backlog) take() (next pending, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.batch) == 0 {
		return pending{}, false
	}
	next, b.batch[0] = b.batch[0], pending{}
	if b.batch = b.batch[1:]; len(b.batch) == 0 {
		b.batch = nil // the array may be large
	}
	b.count(next, -1)
	return next, true
}

// skip drops all changes until stopSkipping.
func (b *backlog) skip() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop()
	b.skipping = true
}

// stopSkipping reports whether changes were dropped.
func (b *backlog) stopSkipping() (skipped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	skipped, b.skipping = b.skipping, false
	return skipped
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
	b.drop()
	b.closed = true
}

func (b *backlog) drop() {
	for _, list := range [...]iter.Seq[pending]{slices.Values(b.batch), slices.Values(b.queue), maps.Values(b.conflated)} {
		for p := range list {
			b.count(p, -1)
		}
	}
	b.batch, b.queue, b.conflated = nil, nil, nil
}
