package membership

import (
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// world is a control log and a broker, which consumers use one step at a time.
type world struct {
	random  *rand.Rand
	history []Group // A generation is an index, except that an empty group's is 0.
	// members is the truth, and described lags behind it by a commit.
	members, described []Listed
	names, admissions  int
}

func (w *world) name() string {
	w.names++
	return strconv.Itoa(w.names)
}

func (w *world) generation(at int) int {
	if len(w.history[at]) == 0 {
		return 0
	}
	return at
}

// update reads a possibly stale group, asks the broker, and writes on condition.
func (w *world) update(step func() bool, change func(Group, View) Group) bool {
	at := max(0, len(w.history)-1-w.random.IntN(2))
	if !step() {
		return false
	}
	next := change(w.history[at], listing(slices.Clone(w.described)...))
	if !step() || w.generation(at) != w.generation(len(w.history)-1) {
		return false
	}
	w.history = append(w.history, next)
	return true
}

// consume joins and leaves for ever, and yields wherever another may go first.
func (w *world) consume(step func() bool) {
	for step() {
		joiner := Joiner{Member: Member{Reservation: w.name()}, Classic: true}
		switch w.random.IntN(3) {
		case 0:
			joiner.ID = w.name()
		case 1:
			joiner.Instance = "instance" + strconv.Itoa(w.random.IntN(2))
		}
		var outcome Outcome
		won := w.update(step, func(g Group, view View) Group {
			decision := g.Exclusive(view, joiner)
			outcome = decision.Outcome
			return decision.Next
		})
		if !won || outcome != Admit {
			continue
		}
		if !step() {
			return
		}
		member := joiner.Member
		if member.ID == "" {
			member.ID = w.name()
		}
		w.members = slices.DeleteFunc(w.members, func(l Listed) bool { return same(l.Instance, member.Instance) })
		w.members = append(w.members, Listed{ID: member.ID, Instance: member.Instance})
		w.admissions++
		for w.history[len(w.history)-1].Holds(member.Reservation) {
			if !step() {
				return
			}
			w.update(step, func(g Group, view View) Group { return g.Confirm(view, member, true) })
		}
		for w.random.IntN(8) > 0 {
			if !step() {
				return
			}
		}
		w.members = slices.DeleteFunc(w.members, func(l Listed) bool { return l.ID == member.ID })
	}
}

func TestNoInterleavingAdmitsTwo(t *testing.T) {
	for seed := range uint64(200) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0)), history: []Group{nil}} // Seeded on purpose.
		w.interleave(t, seed)
		if w.admissions < 2 {
			t.Fatalf("seed %d: only %d got in", seed, w.admissions)
		}
	}
}

func (w *world) interleave(t *testing.T, seed uint64) {
	t.Helper()
	var consumers []func() (struct{}, bool)
	for range 3 {
		next, stop := iter.Pull(func(yield func(struct{}) bool) {
			running := true
			w.consume(func() bool {
				running = running && yield(struct{}{})
				return running
			})
		})
		defer stop()
		consumers = append(consumers, next)
	}
	for range 600 {
		consumers[w.random.IntN(len(consumers))]()
		if w.random.IntN(10) == 0 {
			w.described = slices.Clone(w.members)
		}
		if len(w.members) > 1 {
			t.Fatalf("seed %d: the broker has %v", seed, w.members)
		}
	}
}
