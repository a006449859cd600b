package membership

import "slices"

// Failover decides a join to a group whose most senior member gets all the
// partitions. Anybody may join, as the most junior.
func (g Group) Failover(view View, joiner Joiner) Decision {
	// The protocols' assignments are overridden in different ways, so a broker must not convert
	// the group from one to the other while it has members.
	if len(view.Listed) > 0 && view.Classic != joiner.Classic {
		blocker := view.Listed[0]
		return Decision{Outcome: Mismatch, Next: g, Blocker: Member{ID: blocker.ID, Client: blocker.Client, Address: blocker.Host}}
	}
	// A joiner's place is that of its first JoinGroup, which had no id.
	g = slices.Clone(g)
	if at := g.indexOfReservation(joiner.Resumes); at >= 0 {
		g[at].ID, g[at].Reservation = joiner.ID, joiner.Reservation
	}
	g = g.Reconcile(view, "")
	// Members from before the rule came first.
	if len(g) == 0 {
		g = g.AddMissing(view.members())
	}
	g, at := g.upsert(joiner.Member)
	if at >= 0 {
		g[at].Reservation = joiner.Reservation
	}
	return Decision{Outcome: Admit, Next: g}
}

// HasAll reports whether g has every one of the members.
func (g Group) HasAll(members []Member) bool {
	return !slices.ContainsFunc(members, func(m Member) bool { return g.indexOf(m.ID, m.Instance) < 0 })
}

// AddMissing adds those of the members that g lacks, as the most junior.
func (g Group) AddMissing(members []Member) Group {
	g = slices.Clone(g)
	for _, member := range members {
		if g.indexOf(member.ID, member.Instance) < 0 {
			g, _ = g.upsert(member)
		}
	}
	return g
}

// First returns the most senior of those present and of the consumers over HTTP.
// present must not be empty.
func (g Group) First(present []Member) Member {
	for _, member := range g {
		if member.OverHTTP() {
			return member
		}
		if at := Group(present).indexOf(member.ID, member.Instance); at >= 0 {
			return present[at]
		}
	}
	return present[0]
}

// HasSenior reports whether somebody stands before a member.
func (g Group) HasSenior(member Member) bool {
	return len(g) > 0 && g.indexOf(member.ID, member.Instance) != 0
}
