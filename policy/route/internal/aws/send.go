package aws

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// The waits between tries add up to over a second, the period of AWS's quotas.
const (
	maxTries     = 5
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 800 * time.Millisecond
)

// Send sends those messages that are not Sent, and keeps the order of each
// message group and partition key. If any is left unsent, at least one has Err.
// Once ctx ends, every sink counts as down.
func (c *Client) Send(ctx context.Context, messages []*Message) {
	for _, m := range messages {
		m.Err, m.Down = nil, false
	}
	plan := newSchedule(messages)
	finished := make(chan []*Message)
	for running := 0; ; running-- {
		for ; running < c.config.ParallelRequests; running++ {
			batch := plan.next()
			if batch == nil {
				break
			}
			go func() {
				c.deliver(ctx, batch)
				finished <- batch
			}()
		}
		if running == 0 {
			return
		}
		plan.finish(<-finished)
	}
}

// deliver sends a batch, in which no message must follow another. The count of
// tries starts anew whenever the batch shrinks, since a sink that takes some is slow and not down.
func (c *Client) deliver(ctx context.Context, batch []*Message) {
	for tries := 1; ; tries++ {
		results, err := c.call(ctx, batch)
		if err != nil {
			f := classify(err)
			if f.kind == refused && len(batch) > 1 {
				c.bisect(ctx, batch)
				return
			}
			results = slices.Repeat([]error{f}, len(batch))
		}
		var again []*Message
		for i, m := range batch {
			if m.setOutcome(results[i]) {
				again = append(again, m)
			}
		}
		if len(again) < len(batch) {
			tries = 1
		}
		if batch = again; len(batch) == 0 || tries == maxTries || !c.backoff.Wait(ctx, tries-1) {
			return
		}
	}
}

// bisect finds the entries for which a whole call was refused, and sends the rest.
func (c *Client) bisect(ctx context.Context, batch []*Message) {
	first, second := batch[:len(batch)/2], batch[len(batch)/2:]
	c.deliver(ctx, first)
	if !slices.ContainsFunc(first, func(m *Message) bool { return m.Down }) {
		c.deliver(ctx, second)
	}
}

// setOutcome records the outcome of a try, and reports whether another might do better.
func (m *Message) setOutcome(err error) (again bool) {
	if m.Sent, m.Err, m.Down = err == nil, nil, false; m.Sent {
		return false
	}
	f := classify(err)
	m.Err = fmt.Errorf("%s: %w", m.Sink(), f)
	recordsFault := f.kind == refused || f.kind == missing && m.calculatedDestination || f.kind == forbidden && m.calculatedLabel
	m.Down = !recordsFault
	return f.kind == transient
}
