package engine

import (
	"slices"
	"time"

	"penstock/policy/queue/internal/stored"
)

// Events is what was found out, in the order of its fields. So a member that is
// gone has its last commits here, and every commit has its nack.
type Events struct {
	// GroupView may be nil.
	GroupView *GroupView
	Commits   map[int32]int64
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

// HasDeadLetters reports whether there are dead letters.
func (e *Engine) HasDeadLetters() bool { return e.state.Dead.Count > 0 }

// Watched lists the lanes in which a commit would matter.
func (e *Engine) Watched() (lanes []int32) {
	for _, l := range e.lanes {
		if l.open > 0 || l.Stale > 0 {
			lanes = append(lanes, l.number)
		}
	}
	return lanes
}

// Apply applies events.
func (e *Engine) Apply(now time.Time, events Events) error {
	e.now = now
	var asked []int32
	var back map[string]bool
	looked, synced := e.needsView && events.GroupView != nil, e.state.Requests
	if looked {
		asked, back = e.asked, e.back
		e.asked, e.back, e.needsView = nil, map[string]bool{}, false
	}
	if dead := &e.state.Dead; events.DeadStart > dead.Next {
		e.letters, e.changed, e.mustStore = nil, true, true
		if err := e.fitFIFO(&dead.FIFO, e.Dead, 0, Range{Starts: []int64{events.DeadStart}, Ends: []int64{max(dead.End, events.DeadStart)}}); err != nil {
			return err
		}
	}
	if events.GroupView != nil {
		e.followSource(*events.GroupView) // before a request can move an item that the group has read since
	}
	for _, request := range events.Requests {
		if err := e.applyRequest(request); err != nil {
			return err
		}
	}
	for number, start := range events.Starts {
		e.noteStart(e.lanes[number], start)
	}
	for number, offset := range events.Commits {
		e.commit(e.lanes[number], offset)
	}
	if events.GroupView != nil {
		e.applyView(*events.GroupView, back)
		e.caughtUp = true
	}
	if looked {
		e.prepareRead(asked)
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
	if l.Committed, l.BeyondEnd, e.changed = offset, offset > l.end, true; l.BeyondEnd {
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
	unproven := l.Cleared > 0 && offset >= l.Cleared
	for _, d := range slices.Clone(l.out[:l.below(offset)]) {
		switch last = *d; {
		case d.done:
		case unproven:
			e.move(e.finish(l, d), false)
		default:
			e.acknowledge(e.finish(l, d))
		}
	}
	if unproven {
		l.Cleared, e.mustStore = 0, true
	}
	if owner != nil && last.depth > 0 {
		e.adjustCredit(owner, last.depth, e.now.Sub(last.since), e.now.Sub(later(l.progress, last.since)))
	}
	l.progress = e.now
}
