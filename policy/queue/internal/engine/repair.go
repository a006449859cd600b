package engine

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// This file goes on after records or topics have been deleted under a queue.

// maxHeldSpans bounds State.Held. Beyond it, spans take in the records between them.
const maxHeldSpans = 2048

// fit drops from the state what refers to topics that have been made again, or to deliveries that were deleted.
func (e *Engine) fit(inputs Inputs) {
	s := &e.state
	for partition, l := range s.Waiting {
		if len(l.Sources) > 0 && (inputs.Log.Remade || l.Next < inputs.Log.Starts[partition]) {
			for _, from := range l.Sources {
				s.Reread = append(s.Reread, stored.SourceSpans{Partition: from.Partition, Attempt: from.Attempt, Spans: []stored.Span{from.Span}, Inexact: from.Inexact})
			}
			s.Waiting[partition] = stored.FIFO{Next: l.End, End: l.End}
		}
	}
	if inputs.Source.Remade {
		s.Read, s.Unsent, s.Lost, s.Sent, s.Held, s.Reread = nil, nil, nil, nil, nil, nil
	}
	if inputs.Dead.Remade {
		s.Dead = stored.Dead{}
	}
	lost := len(s.HTTP.Out) > 0 && (inputs.Log.Remade || s.HTTP.Floor() < inputs.Log.Starts[stored.HTTP])
	if inputs.Log.Remade {
		s.Requests, s.Synced, s.HTTP, s.Pulls, s.Waiting = 0, 0, stored.Lane{}, nil, nil
	}
	s.Requests = max(s.Requests, inputs.Log.Starts[stored.Requests])
	if inputs.Keys.Remade {
		copy(s.Read, s.Unsent) // some records come twice, and none is missed
	}
	for number, l := range s.Lanes {
		switch {
		case inputs.Queue.Remade:
			lost, s.Lanes[number] = lost || len(l.Out) > 0, stored.Lane{Owner: l.Owner, Cleared: 1}
		case l.Floor() < inputs.Queue.Starts[number]:
			l.Cleared = inputs.Queue.Starts[number]
			lost, s.Lanes[number] = lost || len(l.Out) > 0, l
		}
	}
	if lost {
		s.Reread = append(s.Reread, s.Held...)
	}
	if s.Held = nil; s.Sent == nil {
		s.Sent = map[int32][]stored.Span{}
	}
	s.Read = append(s.Read, make([]int64, max(len(inputs.Source.Ends)-len(s.Read), 0))...)
	for partition, end := range inputs.Source.Ends {
		s.Read[partition] = min(s.Read[partition], end)
	}
	if e.KeyOrder {
		e.rewindInexact()
	}
}

// rewindInexact reads a partition again in order if it is not known just which of its records were
// lost. Those in between would otherwise go out together, and ahead of others with their keys.
func (e *Engine) rewindInexact() {
	s, inexact := &e.state, map[int32]bool{}
	for _, some := range s.Reread {
		inexact[some.Partition] = inexact[some.Partition] || some.Inexact && int(some.Partition) < len(s.Unsent)
	}
	s.Reread = slices.DeleteFunc(s.Reread, func(some stored.SourceSpans) bool {
		if p := some.Partition; inexact[p] {
			s.Read[p] = min(s.Read[p], s.Unsent[p], some.Spans[0][0])
			delete(s.Sent, p)
		}
		return inexact[some.Partition]
	})
}

// fitFIFO counts a FIFO again if its beginning has been deleted.
func (e *Engine) fitFIFO(l *stored.FIFO, topic string, partition int32, in Range) error {
	start, end := in.Starts[partition], in.Ends[partition]
	if !e.hasTail() {
		l.End = end
	}
	if start <= l.Next && l.End <= end {
		return nil
	}
	l.Next, l.Count = min(max(l.Next, start), end), 0
	l.End, l.Gone = min(max(l.End, start), end), stored.Clip(l.Gone, l.Next, end)
	return e.scanFIFO(topic, partition, *l, func(*kgo.Record) error {
		l.Count++
		return nil
	})
}

// fitToSource moves every position in the source up to what retention has left.
func (e *Engine) fitToSource(source Range) {
	if e.state.Lost == nil {
		e.state.Lost = map[int32]int64{}
	}
	for i, unsent := range e.snapshot().Unsent[:len(source.Starts)] {
		partition, start := int32(i), source.Starts[i]
		sent := e.state.Sent[partition]
		if e.state.Sent[partition] = stored.Clip(sent, start, source.Ends[i]); e.state.Sent[partition] == nil {
			delete(e.state.Sent, partition)
		}
		if unsent >= start {
			continue
		}
		if count := start - unsent - stored.Length(stored.Clip(sent, unsent, start)); count > 0 {
			e.state.Lost[partition] += count
		}
		e.state.Read[partition] = max(e.state.Read[partition], start)
		for k := range e.keys.lagging {
			if c := k.in(partition); c != nil && c.Next < start {
				c.Next, c.scanned, e.keys.dirty[k] = start, start, true
			}
		}
	}
	var left []stored.SourceSpans
	for _, some := range e.state.Reread {
		whole := stored.Length(some.Spans)
		if int(some.Partition) >= len(source.Starts) {
			continue
		} else if some.Spans = stored.Clip(some.Spans, source.Starts[some.Partition], source.Ends[some.Partition]); some.Spans != nil {
			left = append(left, some)
		}
		if count := whole - stored.Length(some.Spans); count > 0 {
			e.state.Lost[some.Partition] += count
		}
	}
	e.state.Reread = left
}

// noteStart takes back the deliveries that have been deleted from a lane, perhaps unread.
func (e *Engine) noteStart(l *lane, start int64) {
	for l.below(start) > 0 {
		l.Cleared = start
		e.move(e.finish(l, l.out[0]), false)
	}
}

// held says where in the source the records in flight are.
func (e *Engine) held() (all []stored.SourceSpans) {
	type kind struct {
		partition int32
		attempt   int
	}
	places := map[kind]int{}
	for _, l := range append([]*lane{&e.http}, e.lanes...) {
		for _, d := range l.out {
			if d.done || d.DeadReason != nil {
				continue
			}
			at, listed := places[kind{d.Partition, d.Attempt}]
			if !listed {
				at, places[kind{d.Partition, d.Attempt}] = len(all), len(all)
				all = append(all, stored.SourceSpans{Partition: d.Partition, Attempt: d.Attempt})
			}
			all[at].Spans = append(all[at].Spans, stored.Span{d.Offset, d.Offset + 1})
		}
	}
	for gap := int64(0); ; gap = 2*gap + 1 {
		count := 0
		for i := range all {
			all[i].Spans, all[i].Inexact = stored.Merge(all[i].Spans, gap), gap > 0
			count += len(all[i].Spans) - 1
		}
		if count <= maxHeldSpans {
			break
		}
	}
	slices.SortFunc(all, func(a, b stored.SourceSpans) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Attempt, b.Attempt))
	})
	return all
}

// reread puts in a FIFO one step's worth of the records whose deliveries were deleted. Nothing
// is given out until all are, since they hold their keys.
func (e *Engine) reread() error {
	some, open := &e.state.Reread[0], e.openDeliveries()
	next := some.Spans[len(some.Spans)-1][1]
	err := e.scan(e.Source, some.Partition, some.Spans, func(record *kgo.Record) error {
		if e.outBytes >= maxStepBytes {
			next = record.Offset
			return errEnough
		}
		item := stored.NewItem(record)
		item.Attempt = some.Attempt
		if _, isOut := open.take(identify(item)); !isOut && groups.Size(record) <= e.maxRecord() {
			e.keys.hold(item)
			e.move(item, false)
		}
		return nil
	})
	if some.Spans = stored.Clip(some.Spans, next, some.Spans[len(some.Spans)-1][1]); some.Spans == nil {
		e.state.Reread = e.state.Reread[1:]
	}
	e.changed, e.mustStore = true, true
	return err
}
