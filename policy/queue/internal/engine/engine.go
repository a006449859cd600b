// Package engine decides what becomes of each record of a queue: who gets it,
// when it is tried again, and when it is given up.
//
// An Engine reads no clock and writes nothing. It is told what has happened, and
// answers with records to write, of which a crash may leave any part; recover.go
// says how the next run copes. It reads what waits in Kafka through a function, a
// bounded amount at a time. It belongs to one goroutine, and must be dropped after any error.
package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

const (
	// maxFlightBytes and maxFlightRecords bound what all consumers hold together.
	maxFlightBytes   = 64 << 20
	maxFlightRecords = 250_000
	maxStepBytes     = 8 << 20
	// maxTailBytes is how much may be written before the state must be stored.
	maxTailBytes   = 8 << 20
	maxRecordBytes = 8 << 20
	// headerRoom is ample for a queue's headers, and for the batch around one record.
	headerRoom     = 16 << 10
	recordOverhead = 200
)

// Settings is a subscription as the engine needs it.
type Settings struct {
	stored.Topics
	Group       string
	KeyOrder    bool
	MaxInFlight int
	MaxRetries  int
	// BatchLimit is the largest batch that all of the queue's topics take.
	BatchLimit int

	AckTimeout, Backoff, MaxBackoff time.Duration
}

func (s Settings) maxRecord() int { return min(maxRecordBytes, s.BatchLimit-headerRoom) }

// readFunc gives some committed data records of a partition from an offset on, and
// the offset to read next. It may give none and not move, at the end.
type readFunc func(topic string, partition int32, offset int64) (records []*kgo.Record, next int64, err error)

// Engine is one run of a dispatcher.
type Engine struct {
	Settings
	read readFunc
	now  time.Time

	// state holds what has no other home here. State fills in the rest.
	state stored.State
	lanes []*lane
	// http tracks the deliveries over HTTP as a lane does its own.
	http    lane
	fifos   []*fifo
	members map[string]*member
	keys    keyTable
	// offered has come from the source, and has yet to be looked at.
	offered []*kgo.Record
	// letters is read ahead from the dead letters.
	letters []*kgo.Record
	// settled is false while the group rebalances.
	settled bool
	// pulled is when a consumer over HTTP last asked for records.
	pulled time.Time
	// caughtUp is true once the requests from before this run have been read.
	caughtUp bool

	out                   []*kgo.Record
	outBytes, flightBytes int
	inFlight              int
	turn                  int
	// changed means that the state differs from the last that was saved, and awaited that a
	// proxy waits to see it. mustStore holds back deliveries until it is stored.
	changed, awaited, mustStore bool
	tailBytes                   int
	// redriveTopic is the topic that this step's redrive writes to. redriven is set while
	// Load goes over what the last run's had written.
	redriveTopic string
	redriven     map[identity]int
	// asked has the lanes that members are about to read, since the last look at them.
	// back has the owners of such lanes that had said before that they leave.
	asked     []int32
	back      map[string]bool
	needsView bool
	restart   bool
	// unseenLeavers have said that they leave since the last look, which did not list them.
	unseenLeavers []string
	// Outcomes counts outcomes until the caller clears it.
	Outcomes map[Outcome]int
}

// Outcome is what became of a delivery.
type Outcome string

// The outcomes.
const (
	Acked        Outcome = "acked"
	Retried      Outcome = "retried"
	Moved        Outcome = "moved"
	DeadLettered Outcome = "dead_lettered"
)

// Offer gives the engine the source's next records, markers included. Call it
// only while NeedsRecords.
func (e *Engine) Offer(records []*kgo.Record) {
	e.offered, e.changed = records, e.changed || len(records) > 0
}

// NeedsRecords reports whether the engine has looked at all that it was offered.
func (e *Engine) NeedsRecords() bool { return len(e.offered) == 0 }

// Shorten keeps about so many bytes of what was offered, in memory of their own. It gives
// their weight, and the offsets from which the source is to be offered again.
func (e *Engine) Shorten(limit int) (kept int, next []int64) {
	next = slices.Clone(e.state.Read)
	var copies []*kgo.Record
	for _, record := range e.offered {
		if kept >= limit {
			break
		}
		own := stored.NewItem(record).Record
		own.Attrs, next[record.Partition] = record.Attrs, record.Offset+1
		copies, kept = append(copies, own), kept+weight(own)
	}
	e.offered = copies
	return kept, next
}

// Step is what the engine wants done.
type Step struct {
	// Records must be written, and Written called, before anything else.
	Records []*kgo.Record
	// Changed is true if the state differs from the last that was saved, and Awaited if
	// a proxy waits to see it. With MustStore, it must be stored before the next step.
	Changed, Awaited, MustStore bool
	// More is true if another step would find work at once.
	More bool
	// Restart means that the source is to be read from a new position once the state is stored.
	Restart bool
}

// Step deals with what has timed out, and gives out what it can. While paused it
// gives out nothing. ends has the source's last stable offsets, as lately seen.
func (e *Engine) Step(now time.Time, paused bool, ends []int64) (_ Step, err error) {
	e.now = now
	e.keys.beginStep()
	if e.caughtUp {
		e.expire()
	}
	more := true
	switch {
	case e.mustStore || e.restart || !e.caughtUp:
	case len(e.state.Reread) > 0:
		err = e.reread()
	default:
		more, err = e.giveOut(paused || e.state.SourceRead, ends)
	}
	e.mustStore = e.mustStore || e.tailBytes+e.outBytes >= maxTailBytes
	return Step{Records: e.out, Changed: e.changed, Awaited: e.awaited, MustStore: e.mustStore, More: more, Restart: e.restart}, err
}

func (e *Engine) giveOut(paused bool, ends []int64) (more bool, err error) {
	// Only one of the two takes letters in a step, so that what they take has no gaps.
	if more = slices.ContainsFunc(e.state.Dead.Removals, func(s stored.Removal) bool { return !s.Done }); more {
		err = e.continueRemoval()
	} else {
		err = e.fillFromDead(paused)
	}
	if err == nil && !paused {
		err = e.distribute()
	}
	e.skipUnwanted()
	e.closePulls(paused || e.drained(ends))
	return more || e.outBytes >= maxStepBytes || e.keys.unfinished, err
}

func (e *Engine) drained(ends []int64) bool {
	for partition, end := range ends {
		if partition < len(e.state.Read) && e.state.Read[partition] < end && e.NeedsRecords() {
			return false
		}
	}
	return true
}

func (e *Engine) write(record *kgo.Record) *kgo.Record {
	e.out, e.outBytes, e.changed = append(e.out, record), e.outBytes+weight(record), true
	return record
}

func weight(record *kgo.Record) int { return groups.Size(record) + recordOverhead }

// Written follows the write of a step, whose records now have their offsets.
func (e *Engine) Written(now time.Time) {
	for _, l := range e.lanes {
		l.written(now)
	}
	e.http.written(now)
	for _, record := range e.out {
		switch {
		case record.Topic == e.Dead:
			e.state.Dead.End = record.Offset + 1
		case record.Topic == e.Log && record.Partition == stored.HTTP:
			e.http.From = record.Offset + 1 // the ends of empty batches too
		case record.Topic == e.Log:
			l := e.fifo(record.Partition)
			l.End, l.unwritten = record.Offset+1, 0
		}
	}
	e.out, e.outBytes, e.tailBytes = nil, 0, e.tailBytes+e.outBytes
}

// Waiting reports whether anything is out or about to fall due, so that the
// caller should come back soon.
func (e *Engine) Waiting() bool {
	return len(e.state.Pulls) > 0 || e.inFlight > 0 || len(e.keys.lagging) > 0 || slices.ContainsFunc(e.fifos, func(l *fifo) bool { return l.Count > 0 })
}

// Save follows Written. It gives the state, and the cursors to write before it is stored.
func (e *Engine) Save() (stored.State, []*kgo.Record) {
	if e.mustStore {
		e.tailBytes = 0
	}
	e.state.Serial++
	e.changed, e.awaited, e.mustStore = false, false, false
	state := e.snapshot()
	state.Held = e.held()
	return state, e.keys.flush(e.Keys)
}

func (e *Engine) snapshot() stored.State {
	state := e.state
	state.Sent = maps.Clone(state.Sent)
	state.Lanes, state.Waiting, state.HTTP = map[int32]stored.Lane{}, map[int32]stored.FIFO{}, e.http.stored()
	state.Read, state.Unsent, state.Lost = slices.Clone(state.Read), slices.Clone(state.Read), maps.Clone(state.Lost)
	state.InFlight, state.Oldest, state.Deferred = e.inFlight, 0, 0
	note := func(millis int64) {
		if millis > 0 && (state.Oldest == 0 || millis < state.Oldest) {
			state.Oldest = millis
		}
	}
	for _, l := range append([]*lane{&e.http}, e.lanes...) {
		if kept := l.stored(); l != &e.http && (kept.From > 0 || kept.Owner != "" || l.BeyondEnd) {
			state.Lanes[l.number] = kept
		}
		for _, d := range l.out {
			if !d.done && d.DeadReason == nil {
				note(d.Timestamp.UnixMilli())
			}
		}
	}
	for _, l := range e.fifos {
		if l.Compact(e.maxSourceRanges()); l.End > 0 {
			kept := l.FIFO
			kept.Sources = slices.Clone(l.Sources)
			state.Waiting[l.partition] = kept
		}
		note(l.oldest())
	}
	for k := range e.keys.lagging {
		for _, c := range k.cursors {
			state.Unsent[c.Partition], state.Deferred = min(state.Unsent[c.Partition], c.Next), state.Deferred+c.Count
			note(c.Since)
		}
	}
	if len(e.offered) > 0 {
		note(e.offered[0].Timestamp.UnixMilli())
	}
	return state
}
