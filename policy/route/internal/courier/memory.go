package courier

import (
	"context"
	"sync/atomic"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const (
	// Of the read budget, the records on their way may take a quarter, and open streams an eighth.
	// The follower decompresses into half of it, so tables and queues always have some.
	carriedPart, openPart = 4, 8
	// A read is counted as this part of the budget until it is known what it brought.
	readPart = 16
	// maxDecompressing bounds the partitions that keep a codec's state, of some megabytes, between reads.
	maxDecompressing = 4
	// mostWhileWaiting is the most that a partition keeps while its sink is down.
	mostWhileWaiting = 64 << 10
)

// Memory bounds what all of a proxy's routed partitions hold. It is safe for any goroutine.
type Memory struct {
	cluster *kafka.Client
	// busy counts the routes that hold records.
	busy, open    atomic.Int64
	decompressing chan struct{}
}

// NewMemory does no I/O.
func NewMemory(cluster *kafka.Client) *Memory {
	return &Memory{cluster: cluster, decompressing: make(chan struct{}, maxDecompressing)}
}

func (m *Memory) part(divisor int64) int64 {
	_, limit := m.cluster.ReadBudget()
	return limit / divisor
}

// Share is one route's part of a Memory, so that a slow route starves no other. Its partitions read in turn.
type Share struct {
	*Memory
	held  atomic.Int64
	freed wake.Signal
	// turn is held by the partition that is first in line, and rereading by the one that has a stream which did not fit.
	turn, rereading chan struct{}
}

// NewShare is for a new route.
func (m *Memory) NewShare() *Share {
	return &Share{Memory: m, freed: wake.New(), turn: make(chan struct{}, 1), rereading: make(chan struct{}, 1)}
}

func (s *Share) limit() int64 { return s.part(carriedPart) / max(s.busy.Load(), 1) }

func (s *Share) add(bytes int64) {
	switch now := s.held.Add(bytes); {
	case bytes == 0:
	case now == 0:
		s.busy.Add(-1)
	case now == bytes:
		s.busy.Add(1)
	}
	if bytes < 0 {
		s.freed.Send()
	}
}

func acquire(ctx context.Context, token chan struct{}) error {
	select {
	case token <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// holding is what one run has of its route's Share.
type holding struct {
	share         *Share
	subscription  *kafka.Subscription
	carried, open int64
	decompressing bool
}

// take waits for the route to have room, and then reads what has arrived.
func (h *holding) take(ctx context.Context) (pieces []kafka.Piece, _ error) {
	s := h.share
	if err := acquire(ctx, s.turn); err != nil {
		return nil, err
	}
	for s.held.Load() >= s.limit() && ctx.Err() == nil {
		select {
		case <-s.freed:
		case <-ctx.Done():
		}
	}
	h.carry(s.part(readPart))
	<-s.turn
	weight := 0
	if pieces = h.subscription.Take(ctx, nil); len(pieces) > 0 {
		weight = pieces[0].Weight
	}
	h.carry(int64(weight))
	h.limitDecompressing()
	return pieces, ctx.Err()
}

func (h *holding) limitDecompressing() {
	switch needed := h.subscription.Decompressing(); {
	case needed && !h.decompressing:
		select {
		case h.share.decompressing <- struct{}{}:
			h.decompressing = true
		default:
			h.subscription.Suspend()
		}
	case !needed && h.decompressing:
		<-h.share.decompressing
		h.decompressing = false
	}
}

func (h *holding) carry(bytes int64) {
	h.share.add(bytes - h.carried)
	h.carried = bytes
}

// keepOpen reports false if the open streams of all partitions are too much with these.
func (h *holding) keepOpen(bytes int64) bool {
	total := h.share.open.Add(bytes - h.open)
	h.open = bytes
	return bytes == 0 || total <= h.share.part(openPart)
}

// keep is done with all but so much of the records on their way.
func (h *holding) keep(bytes int64) {
	h.carry(bytes)
	h.subscription.Keep(int(bytes + h.open))
}

// isBurden reports whether the run holds too much to wait with, were all of so many partitions to do the same.
func (h *holding) isBurden(partitions int) bool {
	return h.carried > min(mostWhileWaiting, h.share.limit()/2/int64(partitions))
}
