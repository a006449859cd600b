package kafka

import (
	"context"
	"sync/atomic"
	"time"

	"penstock/internal/wake"
)

const (
	// DefaultReadBudget holds until SetReadBudget.
	DefaultReadBudget = 64 << 20
	// MinReadBudget has room for a batch of the usual size in each half.
	MinReadBudget = 4 << 20
	// stuckTime is how long readers wait for memory that nobody gives back.
	stuckTime = 250 * time.Millisecond
)

// budget is the memory for all reading. One half is for fetched batches, which are
// dropped when it runs out and fetched again. The other is for decompressed
// records, and readers wait for it.
type budget struct {
	limit, fetched, decoded atomic.Int64

	// head is held by the reader that is first in line.
	head  chan struct{}
	freed wake.Signal
}

// SetReadBudget sets the memory that the follower and its subscribers may hold.
func (c *Client) SetReadBudget(bytes int64) { c.follower.budget.limit.Store(bytes) }

// ReadBudget gives the memory that they do hold, and its limit.
func (c *Client) ReadBudget() (used, limit int64) {
	b := &c.follower.budget
	return b.fetched.Load() + b.decoded.Load(), b.limit.Load()
}

func (b *budget) half() int64 { return b.limit.Load() / 2 }

// replyBytes is the most that one fetch asks for.
func (b *budget) replyBytes() int { return int(min(b.half()/8, 16<<20)) }

// maxRecord is the most that cannot be read in pieces.
func (b *budget) maxRecord() int { return int(b.half()) }

func (b *budget) hasFetchRoom() bool { return b.fetched.Load() < b.half()*3/4 }

func (b *budget) awaitFetchRoom(ctx context.Context) {
	for until := time.Now().Add(roomWait); !b.hasFetchRoom() && time.Now().Before(until); {
		wake.Pause(ctx, roomWait/10)
	}
}

// reserve gives a reader its allowance, which is charged at once. It is a part of
// what is free, so that readers which are stuck with theirs leave room for others.
func (b *budget) reserve(least int) int {
	allowance := min(max((b.half()-b.decoded.Load())/8, int64(least)), 4<<20)
	b.decoded.Add(allowance)
	return int(allowance)
}

func (b *budget) release(bytes int) {
	if b.decoded.Add(-int64(bytes)); bytes > 0 {
		b.freed.Send()
	}
}

// awaitRoom lets a reader go over the limit, by one record, if those that hold the memory are stuck.
func (b *budget) awaitRoom(ctx context.Context) {
	if b.decoded.Load() < b.half() {
		return
	}
	select {
	case b.head <- struct{}{}:
		defer func() { <-b.head }()
	case <-ctx.Done():
		return
	}
	for until := time.Now().Add(stuckTime); b.decoded.Load() >= b.half() && time.Now().Before(until) && ctx.Err() == nil; {
		b.freed.Wait(ctx, time.Until(until))
	}
}
