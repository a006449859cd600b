package engine

import (
	"cmp"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// This file says what becomes of an item whose delivery has ended. One that was
// taken from the dead letters goes back there, unless it is acknowledged.

const (
	returnsToIsolate, returnsToCharge = 2, 3
	// stopTime is how long a client takes from its last commit to its leaving. KafkaJS first waits out a fetch of 5 s.
	stopTime = 6 * time.Second
)

func (e *Engine) acknowledge(item stored.Item) {
	if e.Outcomes[Acked]++; item.DeadReason == nil {
		e.keys.release(item)
	}
}

// fail costs an item an attempt.
func (e *Engine) fail(item stored.Item, reason string, isolated bool) {
	if item.DeadReason != nil || item.Attempt > e.MaxRetries {
		e.deadLetter(item, reason)
		return
	}
	level := item.Attempt - 1
	if !isolated {
		item.Envelope = stored.Envelope{} // a consumer has lived to nack it
	}
	item.Due, item.Isolated = e.now.Add(backoff.Policy{First: e.Backoff, Max: e.MaxBackoff}.Delay(level)).UnixMilli()+1, isolated
	item.Attempt++
	e.Outcomes[Retried]++
	e.wait(stored.FirstRetry+int32(min(level, int(stored.LogPartitions-stored.FirstRetry-1))), item)
}

// move has an item delivered again at no cost.
func (e *Engine) move(item stored.Item, suspect bool) {
	if item.DeadReason != nil {
		e.deadLetter(item, "")
		return
	}
	e.Outcomes[Moved]++
	if item.Due, item.Isolated = 0, item.Isolated || suspect; item.Isolated {
		e.wait(stored.Suspects, item)
	} else {
		e.wait(stored.Moved, item)
	}
}

// afterCrash is for items that a consumer held when it crashed or fell silent. Any of
// several may have done the harm, so each is tried alone before one is charged.
func (e *Engine) afterCrash(items []stored.Item, reason string) {
	for _, item := range items {
		if len(items) == 1 {
			e.fail(item, reason, true)
		} else {
			e.move(item, true)
		}
	}
}

// afterLeave is for items that a member held when it left in good order, as healthy workers do at a
// restart and others do after an exception. A rolling restart ends only members that were there
// before it began. So a leaver counts against an item only if it joined after the last that counted.
func (e *Engine) afterLeave(items []stored.Item, m *member) {
	// The first is the likeliest to have driven the member out, so the others go ahead of it.
	for i := range items {
		item := items[(i+1)%len(items)]
		counts := item.Returns == 0 || m != nil && m.joined.UnixMilli() >= item.Returned
		if counts {
			item.Returns, item.Returned = item.Returns+1, e.now.UnixMilli()
		}
		if counts && item.Returns >= returnsToCharge && len(items) == 1 && e.pastLastItem(m) {
			e.fail(item, "its consumers kept leaving the group without acknowledging it", true)
		} else {
			e.move(item, item.Returns >= returnsToIsolate)
		}
	}
}

// pastLastItem is false for a member that may be stopping after an item that it has just
// finished, and then never looks at the next.
func (e *Engine) pastLastItem(m *member) bool { return e.now.Sub(m.finished) >= stopTime }

func (e *Engine) deadLetter(item stored.Item, reason string) {
	if item.DeadReason != nil {
		reason = *item.DeadReason
	} else {
		e.Outcomes[DeadLettered]++
		e.keys.release(item)
	}
	e.write(item.DeadLetter(e.Dead, e.Group, reason))
	e.state.Dead.Count, e.mustStore = e.state.Dead.Count+1, true
}

// applyAck applies what a consumer says of a delivery.
func (e *Engine) applyAck(ack stored.Ack) {
	l := &e.http
	if ack.Lane != stored.OverHTTP {
		if l = e.lane(ack.Lane); l == nil || ack.Below > l.end {
			return
		}
	}
	count := l.below(ack.Below)
	if count == 0 {
		return
	}
	d := l.out[count-1]
	if d.done || l == &e.http && d.at != ack.Below-1 || ack.NotDead && d.DeadReason != nil {
		return
	}
	switch ack.Type {
	case groups.Ack:
		e.acknowledge(e.finish(l, d))
	case groups.Nack:
		e.fail(e.finish(l, d), cmp.Or(ack.Reason, "a consumer nacked it"), false)
	case groups.Reject:
		e.deadLetter(e.finish(l, d), cmp.Or(ack.Reason, "a consumer rejected it"))
	case groups.Extend:
		if !d.since.IsZero() {
			d.since = e.now
		}
	}
	if l.progress = e.now; e.members[l.Owner] != nil {
		e.members[l.Owner].finished = e.now
	}
}
