package engine

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

// unwritten is the offset of a delivery in the step that is being made.
const unwritten = -1

// delivery is one copy of an item that a consumer may be working on.
type delivery struct {
	stored.Item
	at     int64
	record *kgo.Record // until it is written
	// since is when its time began to run. It is zero while its batch is being filled.
	since time.Time
	// depth is how many its member held with it, when it was sent.
	depth int
	// done marks one that is finished, out of turn. It stays for as long as an earlier
	// one does, so that a repeat of its acknowledgement cannot fall on that.
	done bool
}

// lane is a partition that deliveries are written to.
type lane struct {
	// Lane has all but Out, which is kept as out.
	stored.Lane
	number int32
	out    []*delivery
	// open counts those of them that are not done.
	open int
	// end bounds what a member can have read.
	end int64
	// progress is when the owner last committed here, or took the lane over.
	progress time.Time
	// fed marks the one lane through which its owner is fed.
	fed bool
}

// lane gives nil for a number that a client has made up.
func (e *Engine) lane(number int32) *lane {
	if number < 0 || int(number) >= len(e.lanes) {
		return nil
	}
	return e.lanes[number]
}

func (l *lane) written(now time.Time) {
	for _, d := range slices.Backward(l.out) {
		if d.at != unwritten {
			break
		}
		if d.at, d.record = d.record.Offset, nil; d.Pull == "" {
			d.since = now
		}
		l.From, l.end = max(l.From, d.at+1), max(l.end, d.at+1)
	}
}

func (l *lane) stored() stored.Lane {
	kept := l.Lane
	for i, d := range l.out {
		switch last := len(kept.Out) - 1; {
		case d.done || d.at == unwritten:
		// Between neighbours in a member's lane lie only markers, which a span may take in.
		case last >= 0 && (kept.Out[last][1] == d.at || l.number != stored.OverHTTP && !l.out[i-1].done):
			kept.Out[last][1] = d.at + 1
		default:
			kept.Out = append(kept.Out, stored.Span{d.at, d.at + 1})
		}
	}
	if l.open == 0 && l.Stale == 0 && l.Cleared == 0 && !l.fed {
		kept.Owner = ""
	}
	return kept
}

// below counts the written deliveries below an offset.
func (l *lane) below(offset int64) int {
	count, _ := slices.BinarySearchFunc(l.out, offset, func(d *delivery, offset int64) int {
		if d.at != unwritten && d.at < offset {
			return -1
		}
		return 1
	})
	return count
}

// unfinished lists the deliveries that are not done.
func (l *lane) unfinished() []*delivery {
	return slices.DeleteFunc(slices.Clone(l.out), func(d *delivery) bool { return d.done })
}

// send writes a delivery.
func (e *Engine) send(l *lane, item stored.Item, record *kgo.Record) *delivery {
	return e.track(l, &delivery{Item: item, at: unwritten, record: e.write(record)})
}

func (e *Engine) track(l *lane, d *delivery) *delivery {
	l.out, l.open = append(l.out, d), l.open+1
	e.inFlight, e.flightBytes = e.inFlight+1, e.flightBytes+weight(d.Record)
	return d
}

// finish ends a delivery, and gives its item, whose outcome is for the caller to decide.
func (e *Engine) finish(l *lane, d *delivery) stored.Item {
	item := d.Item
	d.done, d.Item = true, stored.Item{}
	e.inFlight, e.flightBytes, e.changed = e.inFlight-1, e.flightBytes-weight(item.Record), true
	if l.open--; l.open == 0 {
		l.Isolated, l.Probe = false, false
	}
	for len(l.out) > 0 && l.out[0].done {
		l.out[0], l.out = nil, l.out[1:]
	}
	item.Pull = ""
	return item
}
