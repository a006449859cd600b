package dispatch

import (
	"slices"

	"penstock/policy/queue/internal/stored"
)

// View is the group as the broker describes it.
type View struct {
	// Members has each member's lanes, which mean nothing unless Settled.
	Members map[string][]int32
	Settled bool
	// Static has the members that go without a word, also when all is well.
	Static map[string]bool
	// SourceRead is true if a member reads the source. Otherwise SourceCommits, unless it is nil, has the group's offsets there.
	SourceRead    bool
	SourceCommits map[int32]stored.Commit
}

// MustLook reports whether a member is waiting for the next View.
func (e *Engine) MustLook() bool { return e.mustLook }

// look follows the group's members and their lanes. A lane that changes hands
// between live members keeps its records, which the new owner reads in turn.
// back has the members that have left and, though no view has missed them, seem to be here again.
func (e *Engine) look(view View, back map[string]bool) {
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
		switch jobs := e.recall(lanes); {
		case free:
			e.moveAll(jobs)
		case left:
			e.giveBack(jobs, m)
		default:
			e.blame(jobs, "its consumer crashed")
		}
		for _, l := range lanes {
			e.handOver(l, "")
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
		if e.listening {
			e.members[id].joined = e.now
		}
	}
	e.unseenLeavers = nil
	if e.settled = view.Settled; view.Settled {
		e.assign(view)
	}
	e.regroup()
}

func (e *Engine) assign(view View) {
	for id, numbers := range view.Members {
		m := e.members[id]
		feed := m.feed
		m.feed = nil
		for _, number := range numbers {
			l := e.lane(number)
			if l == nil {
				continue
			}
			if e.handOver(l, id); m.feed == nil || l == feed {
				m.feed = l
			}
		}
		// A delivery does not say whom it is for.
		e.mustStore = e.mustStore || m.feed != feed
	}
}

func (e *Engine) handOver(l *lane, owner string) {
	if l.Owner != owner {
		e.mustStore = e.mustStore || l.open > 0 || l.Stale > 0 || l.fed
		l.Owner, l.Left, l.Stale, l.Cleared, l.progress = owner, false, 0, 0, e.now
	}
}

// regroup lists each member's lanes afresh.
func (e *Engine) regroup() {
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

// steer notes that a member is about to read lanes from their floors. During a
// rebalance the broker does not say which member, so the old owner's going must
// not take back what the new one has begun.
func (e *Engine) steer(asked []int32) {
	for _, number := range asked {
		l := e.lane(number)
		if l == nil {
			continue
		}
		if l.Stale, e.mustStore = 0, true; !e.settled {
			e.handOver(l, "")
		}
		// A verdict whose commit failed has left a finished delivery above the floor.
		for len(l.out) > l.open {
			e.move(e.finish(l, l.out[0]), false)
		}
	}
	e.regroup()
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
		e.handOver(l, "")
	}
	e.mustLook = true
	e.regroup()
}
