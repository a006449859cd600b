package delivery

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const (
	// Of the read budget, the records on their way may take a quarter, and open streams an eighth.
	// The follower decompresses into half of it, so tables and queues always have some.
	inFlightPart, openPart = 4, 8
	// A read is counted as this part of the budget until it is known what it brought.
	readPart = 16
	// maxDecompressing bounds the partitions that keep a codec's state, of some megabytes, between reads.
	maxDecompressing = 4
	// maxWhileWaiting is the most that a partition keeps while its sink is down.
	maxWhileWaiting = 64 << 10
)

// Memory bounds what all of a proxy's routed partitions hold. It is safe for any goroutine.
type Memory struct {
	cluster *kafka.Client
	// busy counts the routes that hold records.
	busy, open    atomic.Int64
	decompressing *semaphore.Weighted
}

// NewMemory does no I/O.
func NewMemory(cluster *kafka.Client) *Memory {
	return &Memory{cluster: cluster, decompressing: semaphore.NewWeighted(maxDecompressing)}
}

func (m *Memory) part(divisor int64) int64 {
	_, limit := m.cluster.ReadBudget()
	return limit / divisor
}

// Share is one route's part of a Memory, so that a slow route starves no other. Its partitions read in turn.
type Share struct {
	memory *Memory
	held   atomic.Int64
	freed  wake.Signal
	// firstInLine is held by the partition that reads next, and rereading by the one that has a stream which did not fit.
	firstInLine, rereading *semaphore.Weighted
}

// NewShare is for a new route.
func (m *Memory) NewShare() *Share {
	return &Share{memory: m, freed: wake.New(), firstInLine: semaphore.NewWeighted(1), rereading: semaphore.NewWeighted(1)}
}

func (s *Share) limit() int64 { return s.memory.part(inFlightPart) / max(s.memory.busy.Load(), 1) }

func (s *Share) add(bytes int64) {
	switch now := s.held.Add(bytes); {
	case bytes == 0:
	case now == 0:
		s.memory.busy.Add(-1)
	case now == bytes:
		s.memory.busy.Add(1)
	}
	if bytes < 0 {
		s.freed.Send()
	}
}

// usage is what one run has of its route's Share.
type usage struct {
	share          *Share
	subscription   *kafka.Subscription
	inFlight, open int64
	decompressing  bool
}

// take waits for the route to have room, and then reads what has arrived.
func (u *usage) take(ctx context.Context) (pieces []kafka.Piece, _ error) {
	s := u.share
	if err := s.firstInLine.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	for s.held.Load() >= s.limit() && ctx.Err() == nil {
		select {
		case <-s.freed:
		case <-ctx.Done():
		}
	}
	u.setInFlight(s.memory.part(readPart))
	s.firstInLine.Release(1)
	weight := 0
	if pieces = u.subscription.Take(ctx, nil); len(pieces) > 0 {
		weight = pieces[0].Weight
	}
	u.setInFlight(int64(weight))
	u.limitDecompressing()
	return pieces, ctx.Err()
}

func (u *usage) limitDecompressing() {
	switch needed := u.subscription.Decompressing(); {
	case needed && !u.decompressing:
		if u.decompressing = u.share.memory.decompressing.TryAcquire(1); !u.decompressing {
			u.subscription.Suspend()
		}
	case !needed && u.decompressing:
		u.share.memory.decompressing.Release(1)
		u.decompressing = false
	}
}

func (u *usage) setInFlight(bytes int64) {
	u.share.add(bytes - u.inFlight)
	u.inFlight = bytes
}

// keepOpen reports false if the open streams of all partitions are too much with these.
func (u *usage) keepOpen(bytes int64) bool {
	total := u.share.memory.open.Add(bytes - u.open)
	u.open = bytes
	return bytes == 0 || total <= u.share.memory.part(openPart)
}

// keep is done with all but so much of the records on their way.
func (u *usage) keep(bytes int64) {
	u.setInFlight(bytes)
	u.subscription.Keep(int(bytes + u.open))
}

// tooLargeToWait reports whether the run holds too much to wait with, were all of so many partitions to do the same.
func (u *usage) tooLargeToWait(partitions int) bool {
	return u.inFlight > min(maxWhileWaiting, u.share.limit()/2/int64(partitions))
}
