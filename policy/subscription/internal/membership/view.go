package membership

import (
	"cmp"
	"slices"
	"time"
)

// Listed is a member as the broker describes it.
type Listed struct {
	ID, Instance, Client, Host string
	// Replaceable is true if the broker would hand this static member's place
	// to any join under its instance id. On KIP-848 it must have left first.
	Replaceable bool
}

// View is what a proxy found out after it read a Group. The order matters: read
// the group, take the ages, then ask the broker. Every join that the group does
// not show as under way is then in the list, so a change that is conditional on
// the group being as it was read cannot admit a second member.
type View struct {
	Listed []Listed
	// Classic is true unless the group is on KIP-848.
	Classic bool
	// Ages says how long this proxy has known each of the group's AgeKeys.
	Ages map[string]time.Duration
	// ReservationLife is how long a reservation keeps others out.
	ReservationLife time.Duration
}

// lists reports whether the broker has a member with the given id.
func (v View) lists(id string) bool {
	return slices.ContainsFunc(v.Listed, func(l Listed) bool { return l.ID == id })
}

func (v View) members() (members []Member) {
	for _, l := range v.Listed {
		members = append(members, Member{ID: l.ID, Instance: l.Instance, Client: l.Client, Address: l.Host})
	}
	return members
}

// Reconcile drops the reservations that have lapsed or are named as finished, and
// then the members without a reservation that the broker does not list. A consumer
// over HTTP stays until its session ends.
func (g Group) Reconcile(view View, finished string) Group {
	var kept Group
	for _, member := range g {
		if member.OverHTTP() {
			if member.silence(view.Ages) >= 1 {
				continue
			}
		} else if member.Reservation == "" || member.Reservation == finished || view.Ages[member.Reservation] >= view.ReservationLife {
			at := slices.IndexFunc(view.Listed, func(l Listed) bool { return l.ID == member.ID || same(l.Instance, member.Instance) })
			if at < 0 || kept.indexOf(view.Listed[at].ID, "") >= 0 {
				continue
			}
			member.ID, member.Reservation = view.Listed[at].ID, ""
		}
		kept = append(kept, member)
	}
	return kept
}

// Confirm records a member that the broker has accepted, provided that it is
// listed by now, and finishes its reservation. If the member is known to be alive,
// Confirm also answers the probes of it.
func (g Group) Confirm(view View, member Member, alive bool) Group {
	if !view.lists(member.ID) {
		return g.Reconcile(view, "")
	}
	g = slices.Clone(g)
	if at := g.indexOfReservation(member.Reservation); at >= 0 {
		g[at].ID = member.ID
	}
	g, at := g.Reconcile(view, member.Reservation).upsert(member)
	if at >= 0 && alive {
		g[at].Answers = g[at].Probes
	}
	return g
}

// upsert updates who a member is and where it comes from, or adds it as the most
// junior. It changes g, and returns the member's index or -1 if g is full.
func (g Group) upsert(member Member) (Group, int) {
	at := g.indexOf(member.ID, member.Instance)
	if at < 0 {
		if g.Full() {
			return g, -1
		}
		at, g = len(g), append(g, Member{})
	}
	old := g[at]
	member.ID = cmp.Or(member.ID, old.ID)
	member.Instance = cmp.Or(member.Instance, old.Instance)
	member.SessionMillis = cmp.Or(member.SessionMillis, old.SessionMillis)
	member.Reservation, member.Probes, member.Answers = old.Reservation, old.Probes, old.Answers
	g[at] = member
	return g, at
}
