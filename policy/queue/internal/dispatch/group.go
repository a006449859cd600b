package dispatch

import (
	"slices"
)

// View is the group as the broker describes it.
type View struct {
	// Members has each member's lanes, which mean nothing unless Settled.
	Members map[string][]int32
	Settled bool
}

// MustLook reports whether a member is waiting for the next View.
func (e *Engine) MustLook() bool { return e.mustLook }

// look follows the group's members and their lanes. A lane that changes hands
// between live members keeps its records, which the new owner reads in turn.
func (e *Engine) look(view View) {
	lost := map[string][]*lane{}
	for _, l := range e.lanes {
		if _, listed := view.Members[l.Owner]; !listed && (l.Owner != "" || len(view.Members) == 0) {
			lost[l.Owner] = append(lost[l.Owner], l)
		}
	}
	for id, lanes := range lost {
		free := id == "" || slices.ContainsFunc(lanes, func(l *lane) bool { return l.Left || l.Probe })
		if jobs := e.recall(lanes); free {
			e.moveAll(jobs)
		} else {
			e.blame(jobs, "its consumer crashed")
		}
		for _, l := range lanes {
			e.handOver(l, "")
		}
	}
	for id := range e.members {
		if _, listed := view.Members[id]; !listed {
			delete(e.members, id)
		}
	}
	if e.settled = view.Settled; view.Settled {
		e.assign(view)
	}
	e.regroup()
}

func (e *Engine) assign(view View) {
	for id, numbers := range view.Members {
		if e.members[id] == nil {
			e.members[id] = &member{credit: min(firstCredit, e.MaxInFlight)}
		}
		m := e.members[id]
		feed := m.feed
		m.feed = nil
		for _, number := range numbers {
			if number < 0 || int(number) >= len(e.lanes) {
				continue
			}
			l := e.lanes[number]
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
		if number < 0 || int(number) >= len(e.lanes) {
			continue
		}
		l := e.lanes[number]
		e.mustStore = true
		// A member may leave and come back under one id.
		if l.Stale, l.Left = 0, false; !e.settled {
			e.handOver(l, "")
		}
		// A verdict whose commit failed has left a finished delivery above the floor.
		for len(l.out) > l.open {
			e.move(e.finish(l, l.out[0]), false)
		}
	}
	e.regroup()
}
