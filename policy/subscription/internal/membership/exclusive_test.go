package membership

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const reservationLife = 10 * time.Second

func listing(members ...Listed) View { return View{Listed: members, ReservationLife: reservationLife} }

func (v View) aged(key string, age time.Duration) View {
	v.Ages = map[string]time.Duration{key: age}
	return v
}

func applying(id, instance string) Joiner {
	return Joiner{Member: Member{ID: id, Instance: instance, Reservation: "new"}}
}

func (a Joiner) asking(id string, probe int) Joiner {
	a.Asked = OpenProbes{id: probe}
	return a
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestExclusive(t *testing.T) {
	var (
		a          = Member{ID: "a", SessionMillis: 6000}
		questioned = Member{ID: "a", SessionMillis: 6000, Probes: 1}
		answered   = Member{ID: "a", SessionMillis: 6000, Probes: 1, Answers: 1}
		askedAgain = Member{ID: "a", SessionMillis: 6000, Probes: 2, Answers: 1}
		joining    = Member{ID: "a", Reservation: "old"}
		static     = Member{ID: "a", Instance: "i"}
		onlyA      = listing(Listed{ID: "a"})
		b          = applying("b", "")
		admitB     = Decision{Outcome: Admit, Next: Group{b.Member}}
		patience   = 22 * time.Second
	)
	wait := func(blocker Member, asked OpenProbes) Decision {
		return Decision{Outcome: Wait, Next: Group{blocker}, Blocker: blocker, Asked: asked}
	}
	refuse := func(blocker Member, asked OpenProbes) Decision {
		return Decision{Outcome: Refuse, Next: Group{blocker}, Blocker: blocker, Asked: asked}
	}
	succeed := Decision{Outcome: Admit, Next: Group{{ID: "b", Instance: "i", Reservation: "new"}}}

	for name, c := range map[string]struct {
		group  Group
		view   View
		joiner Joiner
		want   Decision
	}{
		"an empty group admits":                     {nil, listing(), b, admitB},
		"a member that the broker dropped is gone":  {Group{questioned}, listing(), b.asking("a", 1), admitB},
		"a listed member is asked about":            {Group{a}, onlyA, b, wait(questioned, OpenProbes{"a": 1})},
		"an open question is shared":                {Group{questioned}, onlyA, b, wait(questioned, OpenProbes{"a": 1})},
		"an answer refuses":                         {Group{answered}, onlyA, b.asking("a", 1), refuse(answered, OpenProbes{"a": 1})},
		"a later question does not hide the answer": {Group{askedAgain}, onlyA, b.asking("a", 1), refuse(askedAgain, OpenProbes{"a": 1})},
		"an answer from before it came is not used": {Group{answered}, onlyA, b, wait(askedAgain, OpenProbes{"a": 2})},
		"an answer about another is not used":       {Group{answered}, onlyA, b.asking("z", 1), wait(askedAgain, OpenProbes{"a": 2})},
		"silence is borne for two sessions":         {Group{questioned}, onlyA.aged("1?a", patience), b, wait(questioned, OpenProbes{"a": 1})},
		"a member that outlasts silence is alive":   {Group{questioned}, onlyA.aged("1?a", patience+1), b, refuse(questioned, nil)},
		"an unknown session is taken as a minute": {
			Group{{ID: "a", Probes: 1}}, onlyA.aged("1?a", 2*time.Minute), b, wait(Member{ID: "a", Probes: 1}, OpenProbes{"a": 1}),
		},
		"a member that no proxy knows refuses at once": {
			nil, listing(Listed{ID: "a", Client: "c", Host: "/h"}), b, Decision{Outcome: Refuse, Blocker: Member{ID: "a", Client: "c", Address: "/h"}},
		},

		"a reservation keeps others out":          {Group{joining}, listing().aged("old", reservationLife-1), b, wait(joining, nil)},
		"a reservation lapses":                    {Group{joining}, listing().aged("old", reservationLife), b, admitB},
		"a lapsed reservation's member may be in": {Group{joining}, onlyA.aged("old", reservationLife), b, wait(Member{ID: "a", Probes: 1}, OpenProbes{"a": 1})},
		"two without ids are not one":             {Group{{Reservation: "old"}}, listing(), applying("", ""), wait(Member{Reservation: "old"}, nil)},
		"a retry takes over its own reservation":  {Group{{ID: "b", Reservation: "old"}}, listing(), b, admitB},
		"the second round follows the first":      {Group{{Reservation: "old"}}, listing(), Joiner{Member: b.Member, Resumes: "old"}, admitB},

		"a member joins again": {
			Group{answered}, onlyA, applying("a", ""),
			Decision{Outcome: Admit, Next: Group{{ID: "a", SessionMillis: 6000, Reservation: "new", Probes: 1, Answers: 1}}},
		},
		"an expired member's id is worth nothing": {Group{{ID: "b"}, a}, onlyA, b, wait(questioned, OpenProbes{"a": 1})},
		"earlier members stay, in their order": {
			Group{{ID: "b"}, joining}, listing(Listed{ID: "a"}, Listed{ID: "b"}), b, Decision{Outcome: Admit, Next: Group{b.Member, joining}},
		},

		"a classic static member restarts": {
			Group{static}, listing(Listed{ID: "a", Instance: "i"}), Joiner{Member: Member{Instance: "i", Reservation: "new"}, Classic: true},
			Decision{Outcome: Admit, Next: Group{{ID: "a", Instance: "i", Reservation: "new"}}},
		},
		"a KIP-848 static member that left is succeeded": {
			Group{static}, listing(Listed{ID: "a", Instance: "i", Replaceable: true}), applying("b", "i"), succeed,
		},
		"one that crashed is waited for": {
			Group{static}, listing(Listed{ID: "a", Instance: "i"}), applying("b", "i"), wait(Member{ID: "a", Instance: "i", Probes: 1}, OpenProbes{"a": 1}),
		},
		"another instance is a second member": {
			Group{static}, listing(Listed{ID: "a", Instance: "i", Replaceable: true}), applying("b", "j"),
			wait(Member{ID: "a", Instance: "i", Probes: 1}, OpenProbes{"a": 1}),
		},
		"successors come one at a time": {
			Group{{ID: "a", Instance: "i", Reservation: "old"}}, listing(Listed{ID: "a", Instance: "i", Replaceable: true}), applying("b", "i"),
			wait(Member{ID: "a", Instance: "i", Reservation: "old"}, nil),
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := slices.Clone(c.group)
			expectEqual(t, c.group.Exclusive(c.view, c.joiner), c.want)
			expectEqual(t, c.group, before)
		})
	}
}

func TestDryRunRefusesOnlyTheJunior(t *testing.T) {
	group := Group{{ID: "a", Probes: 1, Answers: 1}, {ID: "b", Probes: 1, Answers: 1}}
	view := listing(Listed{ID: "b"}, Listed{ID: "a"})
	expectEqual(t, group.DryRun(view, applying("a", "").asking("b", 1)), Decision{Outcome: Admit, Next: group})
	expectEqual(t, group.DryRun(view, applying("b", "").asking("a", 1)), Decision{Outcome: Refuse, Next: group, Blocker: group[0], Asked: OpenProbes{"a": 1}})
	expectEqual(t, group.DryRun(view, applying("b", "")).Outcome, Wait)
}

func TestConfirm(t *testing.T) {
	a := Member{ID: "a", Proxy: "p", Reservation: "t"}
	recorded, onlyA := Member{ID: "a", Proxy: "p"}, listing(Listed{ID: "a"})
	for name, c := range map[string]struct {
		group Group
		view  View
		alive bool
		want  Group
	}{
		"the reservation stays until the broker lists the member": {Group{{Reservation: "t"}}, listing(), true, Group{{Reservation: "t"}}},
		"the reservation gives way to the broker's id":            {Group{{Reservation: "t"}}, onlyA, true, Group{recorded}},
		"a later reservation is left alone":                       {Group{{ID: "a", Reservation: "u"}}, onlyA, true, Group{{ID: "a", Proxy: "p", Reservation: "u"}}},
		"a member that is recorded twice becomes one":             {Group{{Reservation: "t"}, {ID: "a"}}, onlyA, true, Group{recorded}},
		"an unrecorded member is the most junior":                 {Group{{ID: "z"}}, listing(Listed{ID: "a"}, Listed{ID: "z"}), true, Group{{ID: "z"}, recorded}},
		"a live member's questions are answered":                  {Group{{ID: "a", Probes: 2}}, onlyA, true, Group{{ID: "a", Proxy: "p", Probes: 2, Answers: 2}}},
		"a silent member's are not":                               {Group{{ID: "a", Probes: 2}}, onlyA, false, Group{{ID: "a", Proxy: "p", Probes: 2}}},
		"a static member keeps its seniority under a new id": {
			Group{{ID: "old", Instance: "i"}, {ID: "z"}}, listing(Listed{ID: "z"}, Listed{ID: "a", Instance: "i"}), true,
			Group{{ID: "a", Instance: "i", Proxy: "p"}, {ID: "z"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := slices.Clone(c.group)
			expectEqual(t, c.group.Confirm(c.view, a, c.alive), c.want)
			expectEqual(t, c.group, before)
		})
	}
}
