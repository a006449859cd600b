package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/wake"
	"penstock/wire/records"
)

// maxDecompressing bounds the batches that one subscription has half decompressed, since a codec's state takes megabytes.
const maxDecompressing = 2

// Subscription reads the committed records of some partitions through the one
// follower. It belongs to one goroutine, and costs no connection or goroutine.
type Subscription struct {
	// KeepProgress leaves headers.Progress on the records.
	KeepProgress bool
	// Sharers is for a subscriber that holds records of so many partitions at once, to merge them. Each then gets a share.
	Sharers int
	// Least, unless it is 0, is taken at a time even from a full budget. It is for a subscriber that
	// holds other records until it is done here, and so would be waiting for its own memory.
	Least int

	follower *follower
	ready    wake.Signal
	// held is the weight of the records that were taken and are still in use.
	held int

	// The follower's lock guards these. due has the cursors that have something to say.
	cursors       map[*Cursor]bool
	due           []*Cursor
	decompressing []*Cursor
}

// Piece is what is new in one partition. It may have no records.
type Piece struct {
	*Cursor
	// Records include transaction markers, and nothing that was aborted. Weight is the memory that they take.
	Records []*kgo.Record
	Weight  int
	// Next is the offset after all that has been handed out or passed.
	Next int64
	// These are as last heard, or -1.
	LogStart, LastStable, HighWatermark int64
	// Skipped counts the offsets before Records that Kafka deleted before they were read.
	Skipped int64
	// Silence, unless it is 0, is how long the partition has just been out of reach.
	Silence time.Duration
	// Trouble is why the partition cannot be read at present. The follower keeps trying, and a later piece has none.
	Trouble error
	// Err ends the cursor. It may wrap records.ErrTooLarge.
	Err error
}

// Subscribe starts a subscription with no partitions. The caller closes it.
func (c *Client) Subscribe() *Subscription {
	return &Subscription{follower: &c.follower, ready: wake.New(), cursors: map[*Cursor]bool{}}
}

// Add reads a partition from an offset on. It follows the leader, and never moves
// on to a new topic of the same name: Client.Watch tells of that.
func (s *Subscription) Add(topic Topic, partition int32, offset int64) *Cursor {
	c := &Cursor{Topic: topic, Partition: partition, subscription: s, next: offset, fetched: offset, start: -1, stable: -1, high: -1}
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	s.cursors[c] = true
	s.follower.add(c, topic, partition)
	return c
}

// Remove ends a cursor.
func (s *Subscription) Remove(c *Cursor) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	s.remove(c)
}

func (s *Subscription) remove(c *Cursor) {
	if s.cursors[c] {
		delete(s.cursors, c)
		c.closed = true
		s.follower.remove(c)
	}
}

// Close ends every cursor, and gives the memory back.
func (s *Subscription) Close() {
	s.Keep(0)
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	for c := range s.cursors {
		s.remove(c)
	}
}

// Ready is sent when Take may have something new.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Keep says what the records that are still in use weigh, of all that were taken. The rest goes back to the budget.
func (s *Subscription) Keep(weight int) {
	s.follower.budget.release(s.held - weight)
	s.held = weight
}

// HoldsWholeBudget reports whether the subscription alone holds all the memory for records.
func (s *Subscription) HoldsWholeBudget() bool { return int64(s.held) >= s.follower.budget.half() }

// HasRoom reports whether the budget has memory for more records.
func (s *Subscription) HasRoom() bool {
	return s.follower.budget.decoded.Load() < s.follower.budget.half()
}

// Decompressing reports whether the subscription holds the state of a codec, which the budget does not count.
func (s *Subscription) Decompressing() bool {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	return slices.ContainsFunc(s.decompressing, func(c *Cursor) bool { return c.reader != nil && c.reader.Decompressing() })
}

// Suspend gives that state back, at the cost of decompressing a part of a batch again.
func (s *Subscription) Suspend() {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	for _, c := range s.decompressing {
		if c.reader != nil {
			c.reader.Suspend()
		}
	}
}

// Next is done with all that was taken, and waits for more.
func (s *Subscription) Next(ctx context.Context) ([]Piece, error) {
	for s.Keep(0); ctx.Err() == nil; {
		if pieces := s.Take(ctx, nil); len(pieces) > 0 {
			return pieces, nil
		}
		select {
		case <-s.ready:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// Take gives what has arrived for the cursors that wanted accepts, or for all if
// it is nil: a few megabytes at most, in at most one piece for each. It waits for
// no broker, but for memory if the subscription holds none. wanted must not block.
// A cursor that was passed over does not send Ready again.
func (s *Subscription) Take(ctx context.Context, wanted func(*Cursor) bool) (pieces []Piece) {
	f := s.follower
	f.mu.Lock()
	var taken []*Cursor
	hasRecords := 0
	s.due = slices.DeleteFunc(s.due, func(c *Cursor) bool {
		if !c.closed && (wanted == nil || wanted(c)) {
			taken, c.due, hasRecords = append(taken, c), false, hasRecords+min(len(c.queue), 1)
		}
		return c.closed || !c.due
	})
	f.mu.Unlock()
	allowance := 0
	if hasRecords > 0 {
		if s.held == 0 && s.Least == 0 {
			f.budget.awaitRoom(ctx)
		}
		allowance = f.budget.reserve(max(s.Least, 1))
	}
	left, share := allowance, allowance/max(hasRecords, 1)
	if s.Sharers > 1 {
		share = min(share, (2*allowance+s.held/4)/s.Sharers)
	}
	for i, c := range taken {
		if left <= 0 && hasRecords > 0 {
			s.putBack(taken[i:])
			break
		}
		piece := s.read(c, max(share, 1))
		pieces, left = append(pieces, piece), left-piece.Weight
	}
	f.budget.release(left)
	s.held += allowance - left
	return pieces
}

// putBack has cursors come first the next time.
func (s *Subscription) putBack(cursors []*Cursor) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	cursors = slices.DeleteFunc(cursors, func(c *Cursor) bool { return c.due })
	for _, c := range cursors {
		c.due = true
	}
	s.due = append(cursors, s.due...)
	s.ready.Send()
}

// read decodes outside the lock. The chunk is not dropped meanwhile.
func (s *Subscription) read(c *Cursor, limit int) Piece {
	f := s.follower
	f.mu.Lock()
	defer f.mu.Unlock()
	piece, wanted := Piece{Cursor: c, Skipped: c.skipped}, c.wants()
	c.skipped, c.paused = 0, false
	for len(c.queue) > 0 && piece.Weight < limit && c.err == nil {
		if c.reader == nil {
			c.reader = &records.Reader{
				Topic: c.Topic.Name, Partition: c.Partition, Next: c.next, Batches: c.queue[0].batches, Aborted: c.queue[0].aborted,
				MaxRecord: f.budget.maxRecord(), Hide: headers.Progress,
			}
			if s.KeepProgress {
				c.reader.Hide = ""
			}
		}
		reader := c.reader
		c.reading = true
		f.mu.Unlock()
		found, weight, err := reader.Read(limit - piece.Weight)
		f.mu.Lock()
		if c.reading, c.err = false, f.explain(err); err != nil {
			break
		}
		if piece.Weight, c.next = piece.Weight+weight, reader.Next; piece.Records == nil {
			piece.Records = found
		} else {
			piece.Records = append(piece.Records, found...)
		}
		if reader.Done() {
			f.pop(c)
		}
	}
	if s.limitDecompressing(c); len(c.queue) > 0 && c.err == nil {
		c.notify()
	}
	if c.wants() != wanted || len(c.queue) == 0 && !c.partition.covers(c) {
		f.review(c.partition)
	}
	piece.Next, piece.LogStart, piece.LastStable, piece.HighWatermark = c.next, c.start, c.stable, c.high
	piece.Silence, piece.Trouble, piece.Err, c.silence = c.silence, c.partition.trouble, c.err, 0
	return piece
}

func (s *Subscription) limitDecompressing(latest *Cursor) {
	idle := func(c *Cursor) bool { return c.reader == nil || !c.reader.Decompressing() }
	s.decompressing = slices.DeleteFunc(s.decompressing, func(c *Cursor) bool { return c == latest || idle(c) })
	if idle(latest) {
		return
	}
	if s.decompressing = append(s.decompressing, latest); len(s.decompressing) > maxDecompressing {
		s.decompressing[0].reader.Suspend()
	}
}

func (f *follower) explain(err error) error {
	if errors.Is(err, records.ErrTooLarge) {
		return fmt.Errorf("%w, which is over half of cluster.read_memory_bytes (%d); raise that and reload", err, f.budget.limit.Load())
	}
	return err
}
