package kafka

import (
	"context"

	"penstock/internal/wake"
)

// outOfRange finds out whether the log now starts after a cursor, or ends before
// it, or the broker only lags and does not know that it was deposed.
func (f *follower) outOfRange(c *Cursor) {
	if len(c.queue) > 0 {
		c.paused = true // what it has fetched comes first
		return
	}
	p, offset, epoch := c.partition, c.next, c.partition.epoch
	c.checking = true
	f.client.running.Go(func() {
		start, end, err := f.client.span(p.topic.topicKey, p.number, offset)
		if err != nil || start <= offset && offset <= end {
			wake.Pause(f.client.life, idleRefetchDelay)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		switch c.checking = false; {
		case c.closed || c.next != offset:
		case err != nil:
			f.fail(p, err)
		case start > offset:
			c.skipped, c.next, c.fetched, c.start = c.skipped+start-offset, start, start, start
			c.notify()
		case end < offset:
			c.markTruncated()
		default:
			c.outOfRangeAt = &epoch
		}
		if !c.closed {
			f.review(p)
		}
	})
}

// span gives the log start and the end of a partition that a reader has read up to reached.
func (c *Client) span(key topicKey, partition int32, reached int64) (start, end int64, _ error) {
	ctx, cancel := context.WithTimeout(c.life, bulkTimeout)
	defer cancel()
	topic, err := c.Describe(ctx, key.name)
	if err != nil {
		return 0, 0, err
	} else if topic.ID != key.id || int(partition) >= len(topic.Leaders) {
		return 0, 0, ErrReplaced
	}
	starts, err := c.Offsets(ctx, topic.Only(partition), LogStart)
	if err != nil {
		return 0, 0, err
	}
	ends, err := c.Ends(ctx, topic.Only(partition), append(make([]int64, partition), reached))
	if err != nil {
		return 0, 0, err
	}
	return starts[partition], ends[partition], nil
}
