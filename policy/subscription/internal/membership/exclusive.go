package membership

import (
	"slices"
	"time"
)

// assumedSession is used for a session timeout that the proxy never saw. It
// is the longest that a broker allows a KIP-848 group by default.
const assumedSession = time.Minute

// Joiner is a consumer that asks to join.
type Joiner struct {
	// Member has a new Reservation.
	Member
	// Classic is false on KIP-848.
	Classic bool
	// Resumes is the reservation of this joiner's MEMBER_ID_REQUIRED round.
	Resumes string
	// Asked carries over from the joiner's previous Decision.
	Asked OpenProbes
}

// OpenProbes holds, by member id, the probe whose answer a joiner awaits.
type OpenProbes map[string]int

// Outcome is what happens to a join.
type Outcome int

const (
	// Wait holds the join, because the place may be about to come free.
	Wait Outcome = iota
	// Admit forwards the join: the group is empty, or the joiner is a member
	// or a static member's successor.
	Admit
	// Refuse turns the joiner away.
	Refuse
	// Mismatch turns it away because the members use the other group protocol.
	Mismatch
)

// Decision takes effect only once Next has replaced the group it was made from.
type Decision struct {
	Outcome Outcome
	Next    Group
	// Blocker is the member in the way, for Wait and Refuse.
	Blocker Member
	Asked   OpenProbes
}

// Exclusive decides a join to a group that may have one member.
func (g Group) Exclusive(view View, joiner Joiner) Decision {
	g = g.Reconcile(view, joiner.Resumes)
	returning := slices.ContainsFunc(view.Listed, joiner.succeeds)
	for _, member := range g {
		if member.OverHTTP() && !returning {
			return Decision{Outcome: Refuse, Next: g, Blocker: member, Asked: joiner.Asked}
		}
		// Two joins under one member id make one member, so a retry need not
		// wait for the reservation of the attempt that it repeats.
		underWay := member.Reservation != "" && !same(member.ID, joiner.ID)
		if underWay && (!returning || same(member.Instance, joiner.Instance)) {
			return Decision{Outcome: Wait, Next: g, Blocker: member, Asked: joiner.Asked}
		}
	}
	if len(view.Listed) > 0 && !returning {
		return g.probe(view, view.Listed, joiner.Asked)
	}
	g, at := g.upsert(joiner.Member)
	if at >= 0 {
		g[at].Reservation = joiner.Reservation
	}
	return Decision{Outcome: Admit, Next: g}
}

// DryRun says what Exclusive would have done with a joiner that was let
// in without a decision. It judges the joiner against its seniors, and
// issues no reservation.
func (g Group) DryRun(view View, joiner Joiner) Decision {
	g = g.Reconcile(view, "")
	var juniors Group
	if at := g.indexOf(joiner.ID, ""); at >= 0 {
		juniors = g[at+1:]
	}
	seniors := slices.DeleteFunc(slices.Clone(view.Listed), func(l Listed) bool {
		return l.ID == joiner.ID || juniors.indexOf(l.ID, "") >= 0
	})
	if len(seniors) == 0 {
		return Decision{Outcome: Admit, Next: g}
	}
	return g.probe(view, seniors, joiner.Asked)
}

// succeeds reports whether the joiner's join would take l's place at the
// broker, and so add no member.
func (j Joiner) succeeds(l Listed) bool {
	return same(j.ID, l.ID) || same(j.Instance, l.Instance) && (j.Classic || l.Replaceable)
}

// probe tells a second consumer from the restart of a crashed one. Names
// cannot: client ids collide, and a restart may have a new address. So the
// joiner is refused only when a member in its way shows life after it came. It changes g.
func (g Group) probe(view View, blockers []Listed, before OpenProbes) Decision {
	for _, blocker := range blockers {
		member, recorded := g.Find(blocker.ID)
		if !recorded {
			// No proxy has heard from it, so none could answer for it.
			member = Member{ID: blocker.ID, Instance: blocker.Instance, Client: blocker.Client, Address: blocker.Host}
		}
		answered := before[blocker.ID] > 0 && member.Answers >= before[blocker.ID]
		if !recorded || answered || member.outlastsSilence(view) {
			return Decision{Outcome: Refuse, Next: g, Blocker: member, Asked: before}
		}
	}
	decision := Decision{Outcome: Wait, Next: g, Asked: OpenProbes{}}
	for _, blocker := range blockers {
		member := &g[g.indexOf(blocker.ID, "")]
		if !member.Probed() {
			member.Probes++
		}
		decision.Asked[blocker.ID], decision.Blocker = member.Probes, *member
	}
	return decision
}

// outlastsSilence reports whether the broker has kept a silent member for so
// long that it must be sending heartbeats by a route that cannot answer for it.
// Two sessions allow for a coordinator move, which starts the timer again.
func (m Member) outlastsSilence(view View) bool {
	session := time.Duration(m.SessionMillis) * time.Millisecond
	if session <= 0 {
		session = assumedSession
	}
	return m.Probed() && view.Ages[m.probeKey()] > 2*session+view.ReservationLife
}
