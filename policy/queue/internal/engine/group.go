package engine

import (
	"slices"

	"penstock/policy/queue/internal/stored"
)

// GroupView is the group as the broker describes it.
type GroupView struct {
	// Members has each member's lanes, which mean nothing unless Settled.
	Members map[string][]int32
	Settled bool
	// Static has the members that go without a word, also when all is well.
	Static map[string]bool
	// SourceRead is true if a member reads the source. Otherwise SourceCommits, unless it is nil, has the group's offsets there.
	SourceRead    bool
	SourceCommits map[int32]stored.SourceCommit
}

// NeedsView reports whether a member is waiting for the next GroupView.
func (e *Engine) NeedsView() bool { return e.needsView }

// applyView follows the group's members and their lanes. A lane that changes hands
// between live members keeps its records, which the new owner reads in turn.
// back has the members that have left and, though no view has missed them, seem to be here again.
func (e *Engine) applyView(view GroupView, back map[string]bool) {
	lost := map[string][]*lane{}
	for _, l := range e.lanes {
		if _, listed := view.Members[l.Owner]; back[l.Owner] || !listed && (l.Owner != "" || len(view.Members) == 0) {
			lost[l.Owner] = append(lost[l.Owner], l)
		}
	}
	for id, lanes := range lost {
		m := e.members[id]
		free := id == "" || slices.ContainsFunc(lanes, func(l *lane) bool { return l.Probe })
		left := m != nil && m.orderly || slices.ContainsFunc(lanes, func(l *lane) bool { return l.Left })
		switch items := e.takeBack(lanes); {
		case free:
			e.moveAll(items)
		case left:
			e.afterLeave(items, m)
		default:
			e.afterCrash(items, "its consumer crashed")
		}
		for _, l := range lanes {
			e.setOwner(l, "")
		}
	}
	for id := range e.members {
		if _, listed := view.Members[id]; !listed || back[id] {
			delete(e.members, id)
		}
	}
	for id := range view.Members {
		if e.members[id] != nil {
			continue
		}
		// One that seems to be back may in truth be on its way out.
		e.members[id] = &member{credit: min(firstCredit, e.MaxInFlight), orderly: view.Static[id] || back[id] || slices.Contains(e.unseenLeavers, id)}
		if e.caughtUp {
			e.members[id].joined = e.now
		}
	}
	e.unseenLeavers = nil
	if e.settled = view.Settled; view.Settled {
		e.assign(view)
	}
	e.listLanes()
}

func (e *Engine) assign(view GroupView) {
	for id, numbers := range view.Members {
		m := e.members[id]
		feed := m.feed
		m.feed = nil
		for _, number := range numbers {
			l := e.lane(number)
			if l == nil {
				continue
			}
			if e.setOwner(l, id); m.feed == nil || l == feed {
				m.feed = l
			}
		}
		// A delivery does not say whom it is for.
		e.mustStore = e.mustStore || m.feed != feed
	}
}

func (e *Engine) setOwner(l *lane, owner string) {
	if l.Owner != owner {
		e.mustStore = e.mustStore || l.open > 0 || l.Stale > 0 || l.fed
		l.Owner, l.Left, l.Stale, l.Cleared, l.progress = owner, false, 0, 0, e.now
	}
}

// listLanes lists each member's lanes afresh.
func (e *Engine) listLanes() {
	for _, m := range e.members {
		m.lanes = m.lanes[:0]
	}
	for _, l := range e.lanes {
		m := e.members[l.Owner]
		if l.fed = m != nil && m.feed == l; m != nil {
			m.lanes = append(m.lanes, l)
		}
	}
}

// prepareRead notes that a member is about to read lanes from their floors. During a
// rebalance the broker does not say which member, so the old owner's going must
// not take back what the new one has begun.
func (e *Engine) prepareRead(asked []int32) {
	for _, number := range asked {
		l := e.lane(number)
		if l == nil {
			continue
		}
		if l.Stale, e.mustStore = 0, true; !e.settled {
			e.setOwner(l, "")
		}
		// An acknowledgement whose commit failed has left a finished delivery above the floor.
		for len(l.out) > l.open {
			e.move(e.finish(l, l.out[0]), false)
		}
	}
	e.listLanes()
}

// skip takes back what a member has passed over, before its commits can acknowledge that.
func (e *Engine) skip(starts, commits map[int32]int64) {
	for number, start := range starts {
		l := e.lane(number)
		if l == nil {
			continue
		}
		for e.commit(l, commits[number]); l.below(start) > 0; {
			e.move(e.finish(l, l.out[0]), false)
		}
		e.setOwner(l, "")
	}
	e.needsView = true
	e.listLanes()
}
