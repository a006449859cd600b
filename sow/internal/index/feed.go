package index

import (
	"context"
	"errors"
	"sync"

	"penstock/internal/wake"
)

// ReasonHeader says why a tombstone was written.
const ReasonHeader = "penstock-reason"

// TopicHeader names the source of a row, where the source is a glob.
const TopicHeader = "penstock-topic"

// Why a row was removed.
const (
	ReasonDeleted = "deleted"
	ReasonExpired = "expired"
	// ReasonMatch is for a row that is still in its table, and has left a view or a watch.
	ReasonMatch = "match"
	// reasonTruncated means that the broker deleted the row's record.
	reasonTruncated = "truncated"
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

// Batch is changes that became visible together. Feeds share it, so it is for
// reading only.
type Batch struct {
	Changes []Change
	// Seq rises from batch to batch. See Snapshot.Seq.
	Seq   uint64
	bytes int64
}

// Feed is the changes after a snapshot, in order, for one reading goroutine. The
// index never waits for it.
type Feed struct {
	index *Index
	limit int64
	ready wake.Signal

	mu     sync.Mutex
	unread []*Batch
	bytes  int64
	err    error
}

// Follow gives a snapshot and a feed of every later change. The feed ends with
// ErrBehind once it has more than one batch and more than maxBytes unread.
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

// EndFeeds ends the present feeds with a cause, after their unread batches.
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

// note records a change for the feeds, if there are any.
func (x *Index) note(change Change) {
	if len(x.feeds) > 0 {
		x.pending.Changes = append(x.pending.Changes, change)
		x.pending.bytes += int64(len(change.Old) + len(change.New) + len(change.Tombstone) + changeOverhead)
	}
}

func (x *Index) publish() {
	if x.seq++; len(x.pending.Changes) == 0 {
		return
	}
	batch := &Batch{Changes: x.pending.Changes, Seq: x.seq, bytes: x.pending.bytes}
	x.pending = Batch{}
	for f := range x.feeds {
		if !f.add(batch) {
			delete(x.feeds, f)
		}
	}
}

// KnownReason trusts a tombstone's header only for the known reasons, since any
// producer can write to a table that is indexed in place.
func KnownReason(header []byte) string {
	switch string(header) {
	case ReasonExpired:
		return ReasonExpired
	case ReasonMatch:
		return ReasonMatch
	}
	return ReasonDeleted
}

func (f *Feed) add(batch *Batch) (alive bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bytes += batch.bytes; f.bytes > f.limit && len(f.unread) > 0 {
		f.unread, f.err = nil, ErrBehind
	} else {
		f.unread = append(f.unread, batch)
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

// Err says why the feed has ended, even if it still has unread batches.
func (f *Feed) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// poll gives the next batch, or why the feed has ended, or neither.
func (f *Feed) poll() (*Batch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unread) == 0 {
		return nil, f.err
	}
	batch := f.unread[0]
	f.unread[0], f.unread, f.bytes = nil, f.unread[1:], f.bytes-batch.bytes
	return batch, nil
}

// Next waits for the next batch, or the end of the feed.
func (f *Feed) Next(ctx context.Context) (*Batch, error) {
	for {
		if batch, err := f.poll(); batch != nil || err != nil {
			return batch, err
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
