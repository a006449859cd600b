package dispatch

import (
	"slices"
	"time"

	"penstock/policy/queue/internal/stored"
)

// News is what was found out, in the order of its fields. So a member that is
// gone has its last commits here, and every commit has its nack.
type News struct {
	// View may be nil.
	View    *View
	Commits map[int32]int64
	// Starts has the log start offsets of at least the lanes in Commits, or is nil.
	Starts []int64
	// DeadStart is the log start offset of the dead letters, or 0.
	DeadStart int64
	Requests  []Request
}

// Request is one that was read from the log.
type Request struct {
	stored.Request
	Offset int64
	Time   time.Time
}

// Next is the offset of the first request that has not been applied.
func (e *Engine) Next() int64 { return e.state.Requests }

// HasLetters reports whether there are dead letters.
func (e *Engine) HasLetters() bool { return e.state.Dead.Count > 0 }

// Watched lists the lanes in which a commit would matter.
func (e *Engine) Watched() (lanes []int32) {
	for _, l := range e.lanes {
		if l.open > 0 || l.Stale > 0 {
			lanes = append(lanes, l.number)
		}
	}
	return lanes
}

// Learn applies news.
func (e *Engine) Learn(now time.Time, news News) error {
	e.now = now
	var asked []int32
	var back map[string]bool
	looked, synced := e.mustLook && news.View != nil, e.state.Requests
	if looked {
		asked, back = e.asked, e.back
		e.asked, e.back, e.mustLook = nil, map[string]bool{}, false
	}
	if dead := &e.state.Dead; news.DeadStart > dead.Next {
		e.letters, e.changed, e.mustStore = nil, true, true
		if err := e.fitLine(&dead.Line, e.Dead, 0, Range{Starts: []int64{news.DeadStart}, Ends: []int64{max(dead.End, news.DeadStart)}}); err != nil {
			return err
		}
	}
	if news.View != nil {
		e.followSource(*news.View) // before a request can move a job that the group has read since
	}
	for _, request := range news.Requests {
		if err := e.apply(request); err != nil {
			return err
		}
	}
	for number, start := range news.Starts {
		e.noteStart(e.lanes[number], start)
	}
	for number, offset := range news.Commits {
		e.commit(e.lanes[number], offset)
	}
	if news.View != nil {
		e.look(*news.View, back)
		e.listening = true
	}
	if looked {
		e.steer(asked)
		e.state.Synced, e.changed, e.awaited = synced, true, true
	}
	return nil
}

// commit acknowledges what lies below an offset.
func (e *Engine) commit(l *lane, offset int64) {
	if offset < 0 || offset == l.Committed {
		return
	}
	// One beyond the end would acknowledge records before they are sent.
	if l.Committed, l.Bogus, e.changed = offset, offset > l.end, true; l.Bogus {
		return
	}
	owner := e.members[l.Owner]
	if l.Stale <= offset {
		if l.Stale = 0; owner != nil {
			owner.timeouts = 0
		}
	}
	if owner != nil && l.below(offset) > 0 {
		owner.finished = e.now
	}
	var last delivery
	doubted := l.Cleared > 0 && offset >= l.Cleared
	for _, d := range slices.Clone(l.out[:l.below(offset)]) {
		switch last = *d; {
		case d.done:
		case doubted:
			e.move(e.finish(l, d), false)
		default:
			e.acknowledge(e.finish(l, d))
		}
	}
	if doubted {
		l.Cleared, e.mustStore = 0, true
	}
	if owner != nil && last.depth > 0 {
		e.pace(owner, last.depth, e.now.Sub(last.since), e.now.Sub(later(l.progress, last.since)))
	}
	l.progress = e.now
}
