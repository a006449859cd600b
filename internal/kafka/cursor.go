package kafka

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

// A cursor stops fetching ahead once it has so many bytes, or so many replies.
const maxQueuedBytes, maxQueuedChunks = 2 * maxPartitionBytes, 64

// Cursor is a subscription's place in one partition.
type Cursor struct {
	// Topic is as it was given to Add.
	Topic     Topic
	Partition int32

	subscription *Subscription
	partition    *partition
	// next is the offset to hand out, and queue covers from there to fetched.
	next, fetched int64
	queue         []*chunk
	queued        int
	// reader is in the middle of the queue's first chunk.
	reader  *records.Reader
	askedAt time.Time
	// These are -1 until a reply has come.
	start, stable, high int64
	skipped             int64
	silence             time.Duration
	err                 error
	// outOfRangeAt is the epoch of a leader that called the place out of range, and may have been deposed.
	outOfRangeAt *int32
	// A cursor whose queue was dropped is paused until its subscriber asks again.
	due, paused, checking, reading, closed bool
}

// chunk is the batches of one partition in one reply. The cursors at that place share it.
type chunk struct {
	batches []byte
	aborted []records.Aborted
	end     int64
	holders []*Cursor
	element *list.Element
}

func (c *Cursor) wants() bool {
	return !c.paused && !c.checking && c.err == nil && c.queued < maxQueuedBytes && len(c.queue) < maxQueuedChunks
}

func (c *Cursor) atEnd() bool { return c.stable >= 0 && c.fetched >= c.stable }

func (c *Cursor) notify() {
	if !c.due {
		c.due, c.subscription.due = true, append(c.subscription.due, c)
	}
	c.subscription.ready.Send()
}

// markTruncated ends a cursor whose log ends, or has ended, before it, as after an unclean election.
func (c *Cursor) markTruncated() {
	c.err = fmt.Errorf("partition %d of topic %s: it has lost records below offset %d", c.Partition, c.Topic.Name, c.next)
	c.notify()
}

// deliver gives a good reply to every cursor that it serves, and says where its batches end.
func (f *follower) deliver(p *partition, from int64, answer *kmsg.FetchResponseTopicPartition) (end int64) {
	fresh := &chunk{aborted: answer.AbortedTransactions, end: max(records.End(answer.RecordBatches), from)}
	if fresh.end > from {
		f.makeRoom(len(answer.RecordBatches))
	}
	for _, c := range p.cursors {
		if c.outOfRangeAt != nil && c.fetched == from {
			if *c.outOfRangeAt == p.epoch {
				c.markTruncated() // it was the leader after all, and its log has grown back with other records
			}
			c.outOfRangeAt = nil
		}
		if answer.LogStartOffset > c.start || answer.LastStableOffset > c.stable || answer.HighWatermark > c.high {
			c.start, c.stable, c.high = max(c.start, answer.LogStartOffset), max(c.stable, answer.LastStableOffset), max(c.high, answer.HighWatermark)
			c.notify()
		}
		if c.wants() && from <= c.fetched && c.fetched < fresh.end {
			c.queue, c.queued, c.fetched = append(c.queue, fresh), c.queued+len(answer.RecordBatches), fresh.end
			fresh.holders = append(fresh.holders, c)
			c.notify()
		}
	}
	if fresh.holders != nil {
		fresh.batches, fresh.element = answer.RecordBatches, f.chunks.PushBack(fresh)
		f.budget.fetched.Add(int64(len(fresh.batches)))
	}
	return fresh.end
}

// makeRoom drops the oldest chunks. Their subscribers are slow or stuck, and must hold up no others.
func (f *follower) makeRoom(bytes int) {
	var dropped []*Cursor
	excess := f.budget.fetched.Load() + int64(bytes) - f.budget.half()
	for e := f.chunks.Front(); e != nil && excess > 0; e = e.Next() {
		old := e.Value.(*chunk)
		dropped, excess = append(dropped, old.holders...), excess-int64(len(old.batches))
	}
	for _, c := range dropped {
		if !c.reading && f.rewind(c) {
			c.paused = true
			c.notify()
		}
	}
}

// rewind empties a cursor's queue, and reports whether it had anything.
func (f *follower) rewind(c *Cursor) (had bool) {
	for had = len(c.queue) > 0; len(c.queue) > 0; {
		f.pop(c)
	}
	c.fetched = c.next
	return had
}

// pop is done with the first chunk of a cursor's queue.
func (f *follower) pop(c *Cursor) {
	done := c.queue[0]
	if c.reader != nil {
		c.reader.Suspend()
	}
	c.queue, c.queued, c.reader = slices.Delete(c.queue, 0, 1), c.queued-len(done.batches), nil
	at, last := slices.Index(done.holders, c), len(done.holders)-1
	if done.holders[at], done.holders = done.holders[last], done.holders[:last]; last == 0 {
		f.chunks.Remove(done.element)
		f.budget.fetched.Add(-int64(len(done.batches)))
	}
}
