package index

import (
	"context"
	"errors"
	"sync"

	"penstock/internal/wake"
)

const changeOverhead = 64

var (
	// ErrBehind ends a feed whose unread changes have outgrown its bound.
	ErrBehind = errors.New("the table changed faster than its changes were read")
	errClosed = errors.New("the feed was closed")
)

// Change is what one record did to one row.
type Change struct {
	// Old is empty for an insert, and New for a removal.
	Old, New Row
	// Reason is set for a removal, and Tombstone if a record caused it.
	Reason    string
	Tombstone Row
}

// ChangeSet is changes that became visible together. Feeds share it, so it is for
// reading only.
type ChangeSet struct {
	Changes []Change
	// Seq rises from one to the next. See Snapshot.Seq.
	Seq uint64
	// With these changes, Partition reaches from Start up to End. There may be none if only Start has moved.
	Partition  int32
	Start, End int64
	bytes      int64
}

// Feed is the changes after a snapshot, in order, for one reading goroutine. The
// index never waits for it.
type Feed struct {
	index *Index
	limit int64
	ready wake.Signal

	mu     sync.Mutex
	unread []*ChangeSet
	bytes  int64
	err    error
}

// Follow gives a snapshot and a feed of every later change. The feed ends with
// ErrBehind once it has more than one change set and more than maxBytes unread.
func (x *Index) Follow(maxBytes int64) (Snapshot, *Feed) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := &Feed{index: x, limit: maxBytes, ready: wake.New()}
	if x.closed != nil {
		f.end(x.closed)
	} else {
		x.feeds[f] = struct{}{}
	}
	return x.snapshot(), f
}

// EndFeeds ends the present feeds with a cause, after their unread change sets.
func (x *Index) EndFeeds(cause error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endFeeds(cause)
}

func (x *Index) endFeeds(cause error) {
	for f := range x.feeds {
		f.end(cause)
	}
	clear(x.feeds)
}

// addChange records a change for the feeds, if there are any.
func (x *Index) addChange(change Change) {
	if len(x.feeds) > 0 {
		change.Old, change.New, change.Tombstone = change.Old.Clone(), change.New.Clone(), change.Tombstone.Clone()
		x.pending.Changes = append(x.pending.Changes, change)
		x.pending.bytes += int64(len(change.Old) + len(change.New) + len(change.Tombstone) + changeOverhead)
	}
}

func (x *Index) publish(partition int32, start, end int64, startMoved bool) {
	if x.seq++; len(x.pending.Changes) == 0 && !startMoved {
		return
	}
	set := &ChangeSet{Changes: x.pending.Changes, Seq: x.seq, Partition: partition, Start: start, End: end, bytes: x.pending.bytes + changeOverhead}
	x.pending = ChangeSet{}
	for f := range x.feeds {
		if !f.add(set) {
			delete(x.feeds, f)
		}
	}
}

func (f *Feed) add(set *ChangeSet) (alive bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bytes += set.bytes; f.bytes > f.limit && len(f.unread) > 0 {
		f.unread, f.err = nil, ErrBehind
	} else {
		f.unread = append(f.unread, set)
	}
	f.ready.Send()
	return f.err == nil
}

func (f *Feed) end(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = cause
	}
	f.ready.Send()
}

// Err says why the feed has ended, even if it still has unread change sets.
func (f *Feed) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// poll gives the next change set, or why the feed has ended, or neither.
func (f *Feed) poll() (*ChangeSet, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unread) == 0 {
		return nil, f.err
	}
	set := f.unread[0]
	f.unread[0], f.unread, f.bytes = nil, f.unread[1:], f.bytes-set.bytes
	return set, nil
}

// Next waits for the next change set, or the end of the feed.
func (f *Feed) Next(ctx context.Context) (*ChangeSet, error) {
	for {
		if set, err := f.poll(); set != nil || err != nil {
			return set, err
		}
		select {
		case <-f.ready:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Close ends the feed. Any goroutine may call it, and more than once.
func (f *Feed) Close() {
	f.index.mu.Lock()
	defer f.index.mu.Unlock()
	delete(f.index.feeds, f)
	f.end(errClosed)
}
