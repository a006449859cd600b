package stored

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// fixture stores one lease as the control log would, and knows which connections are closed.
type fixture struct {
	*testing.T
	mode     Mode
	lease    *Lease
	position int64
	closed   map[uint64]bool
}

func newFixture(t *testing.T, mode Mode) *fixture {
	return &fixture{T: t, mode: mode, closed: map[uint64]bool{}}
}

func onlyDeadIsDead(proxy string) bool { return proxy != "dead" }

func (d *fixture) store(r Lease) {
	d.Helper()
	d.position++
	var err error
	if d.lease, err = Decode(r.Encode(), d.position); err != nil {
		d.Fatal(err)
	}
}

func (d *fixture) attempt(p Producer, conn uint64) Attempt {
	return Attempt{Producer: p, Connection: Connection{"a", conn, 0}, Mode: d.mode, Since: d.position, Grace: time.Second, Lockout: time.Minute}
}

func (d *fixture) expect(p Producer, conn uint64, want Outcome) {
	d.Helper()
	d.decide(d.attempt(p, conn), want)
}

func (d *fixture) decide(attempt Attempt, want Outcome) {
	d.Helper()
	var before string
	if d.lease != nil {
		before = d.lease.Encode()
	}
	got, next := Decide(d.lease, attempt, func(s Connection) bool { return !d.closed[s.ID] })
	if got != want {
		d.Fatalf("%s on connection %d: got outcome %d, want %d", attempt.Producer, attempt.Connection.ID, got, want)
	}
	if d.lease != nil && d.lease.Encode() != before {
		d.Fatal("Decide changed the record that it was given")
	}
	if got == Grant || got == Join || got == Fence || (got == Queue || got == LockedOut) && d.lease.NeedsStoring(got, attempt) {
		d.store(next)
	}
	if (got == Queue || got == LockedOut) && d.lease.NeedsStoring(got, attempt) {
		d.Fatal("the stored record does not know the claim, so it would be stored for ever")
	}
}

func (d *fixture) close(conns ...uint64) {
	for _, conn := range conns {
		d.closed[conn] = true
	}
	if d.lease.Reconcile("a", onlyDeadIsDead, func(conn uint64) bool { return !d.closed[conn] }) {
		d.store(*d.lease)
	}
}

func (d *fixture) lapseAll() {
	for _, absence := range d.lease.Absences(onlyDeadIsDead) {
		d.lease.Lapse(absence)
	}
	d.store(*d.lease)
}

func (d *fixture) expectLine(want string) {
	d.Helper()
	var names []string
	for _, w := range d.lease.Waiters {
		names = append(names, w.Producer.ClientID)
	}
	if got := strings.Join(names, " "); got != want {
		d.Fatalf("the line is %q, want %q", got, want)
	}
}

func cast() (ann, bob, cyd, dan Producer) {
	return producer("ann", 1, ""), producer("bob", 2, ""), producer("cyd", NoID, ""), producer("dan", 4, "tx")
}

func TestWaitersAreServedInOrderAndOneThatLeavesLosesItsPlace(t *testing.T) {
	d := newFixture(t, ModeWait)
	ann, bob, cyd, dan := cast()
	d.expect(ann, 1, Grant)
	d.expect(dan, 4, Queue)
	d.expect(cyd, 3, Queue)
	d.expect(bob, 2, Queue)
	d.expect(dan, 4, Queue)
	d.expect(dan, 40, Queue)
	d.close(4)
	d.expectLine("dan cyd bob")
	d.close(3)
	d.expect(cyd, 30, Queue)
	d.expectLine("dan bob cyd")

	d.close(1)
	d.expect(dan, 40, Queue)
	d.lapseAll()
	d.expect(bob, 2, Queue)
	d.expect(ann, 10, Queue)
	d.expect(dan, 40, Grant)
	d.expectLine("bob cyd ann")
	if d.lease.Generation != d.position {
		t.Errorf("the generation is %d, want the grant's position %d", d.lease.Generation, d.position)
	}
}

func TestAProducerUnderANewClientIDKeepsItsPlaceAndItsLockout(t *testing.T) {
	d := newFixture(t, ModeWait)
	ann, bob, _, dan := cast()
	d.expect(dan, 4, Grant)
	d.expect(ann, 1, Queue)
	d.expect(bob, 2, Queue)
	d.lease.Revoke()
	ann.ClientID, dan.ClientID = "ann2", "dan2"
	d.expect(dan, 40, LockedOut)
	bob.ClientID = "bob2"
	d.expect(bob, 20, Queue)
	d.expect(ann, 10, Grant)
	d.expectLine("bob")
}

func TestAnOlderWaiterOfAnotherLeaseGoesAhead(t *testing.T) {
	d := newFixture(t, ModeWait)
	ann, bob, cyd, _ := cast()
	d.expect(ann, 1, Grant)
	d.expect(bob, 2, Queue)
	senior := d.attempt(cyd, 3)
	senior.Since = 0
	d.decide(senior, Queue)
	d.expectLine("cyd bob")
}

func TestOthersComingAndGoingDoNotRestartAGraceButTheHolderDoes(t *testing.T) {
	d := newFixture(t, ModeWait)
	ann, bob, _, _ := cast()
	d.expect(ann, 1, Grant)
	d.close(1)
	away := d.lease.Absences(onlyDeadIsDead)
	d.expect(bob, 2, Queue)
	d.close(2)
	if got := d.lease.Absences(onlyDeadIsDead); len(away) != 1 || !slices.Equal(got, away) {
		t.Errorf("the absence was %v and is %v", away, got)
	}
	d.expect(ann, 10, Join)
	d.close(10)
	if got := d.lease.Absences(onlyDeadIsDead); len(got) != 1 || slices.Equal(got, away) {
		t.Errorf("the absence was %v and is %v", away, got)
	}
}

func TestAFencedHolderIsLockedOutUntilItHasStayedAway(t *testing.T) {
	ann, bob, cyd, dan := cast()
	for _, old := range []Producer{ann, cyd, dan} {
		d := newFixture(t, ModeFence)
		d.expect(old, 1, Grant)
		d.expect(bob, 2, Fence)
		if d.lease.EvictionsSeen(onlyDeadIsDead) {
			t.Error("it is settled before the old holder's proxy has seen the eviction")
		}
		d.close()
		d.lapseAll()
		d.expect(old, 1, LockedOut)
		renamed := old
		renamed.ID = 99
		d.expect(renamed, 1, LockedOut)

		d.close(1)
		away := d.lease.Absences(onlyDeadIsDead)
		d.expect(old, 10, LockedOut)
		d.close(10)
		if again := d.lease.Absences(onlyDeadIsDead); slices.Equal(again, away) || d.lease.Allowance(again[0]) != time.Minute || !d.lease.EvictionsSeen(onlyDeadIsDead) {
			t.Errorf("the absence was %v and is %v, in %+v", away, again, d.lease)
		}
		d.lapseAll()
		d.expect(old, 11, Fence)
		d.expect(bob, 2, LockedOut)
	}
}

func TestAPlainLookalikeThatFencesIsNotTakenForTheOneThatItFenced(t *testing.T) {
	d := newFixture(t, ModeFence)
	lookalike := producer("app", NoID, "")
	d.expect(lookalike, 1, Grant)
	d.expect(lookalike, 2, Fence)
	d.expect(lookalike, 1, LockedOut)
	d.close(1)
	d.expect(lookalike, 10, LockedOut)
	d.close(2)
	d.expect(lookalike, 10, LockedOut)
	d.expect(lookalike, 20, Join)
	d.close(10, 20)
	d.lease.End()
	d.expect(lookalike, 21, Grant)
}

func TestARevokedHolderIsLockedOutInEveryModeUntilItsLockoutEnds(t *testing.T) {
	ann, bob, _, _ := cast()
	for _, mode := range []Mode{ModeExclusive, ModeWait, ModeFence} {
		d := newFixture(t, mode)
		d.expect(ann, 1, Grant)
		d.lease.Revoke()
		d.expect(ann, 1, LockedOut)
		d.expect(bob, 2, Grant)
		if !d.lease.WasRevoked(d.attempt(ann, 1)) {
			t.Error("the lockout does not say that it was a revocation")
		}
		d.close(1, 2)
		if d.lapseAll(); !d.lease.Dormant() {
			t.Errorf("%s: there remains %+v", mode, d.lease)
		}
	}
}

func TestAnotherPrincipalInheritsNothingByNamingAProducer(t *testing.T) {
	d := newFixture(t, ModeWait)
	_, bob, _, dan := cast()
	d.expect(dan, 4, Grant)
	d.expect(bob, 2, Queue)
	for i, p := range []Producer{dan, bob} {
		p.Principal = "User:eve"
		posing := d.attempt(p, uint64(50+i))
		posing.Confirmed = true
		d.decide(posing, Queue)
	}
	d.expectLine("bob dan bob")
}

func TestTheOwnerOfATransactionalIDDisplacesWhoeverNamedIt(t *testing.T) {
	d := newFixture(t, ModeExclusive)
	squatter := producer("squatter", 9, "tx")
	d.expect(squatter, 1, Grant)
	owner := d.attempt(producer("owner", 4, "tx"), 2)
	owner.Confirmed = true
	d.decide(owner, Join)
	d.expect(squatter, 1, Refuse)
}

func TestARecordStaysBoundedHoweverManyContend(t *testing.T) {
	for _, name := range []string{"app", strings.Repeat("\x01", maxText-3)} {
		for _, mode := range []Mode{ModeWait, ModeFence} {
			var lease *Lease
			var outcome Outcome
			for i := range 2 * MaxWaiters {
				var next Lease
				attempt := Attempt{Producer: producer(fmt.Sprint(name, i), int64(i), name), Connection: Connection{"a", uint64(i + 1), 0}, Mode: mode}
				if outcome, next = Decide(lease, attempt, notOnDeadProxy); outcome != Crowded {
					next.Generation, lease = int64(i+1), &next
				}
			}
			if size := len(lease.Encode()); size > maxBytes+8<<10 || len(lease.Waiters) > MaxWaiters || len(lease.Lockouts) > maxLockouts {
				t.Errorf("%s: %d bytes, %d waiters, %d lockouts", mode, size, len(lease.Waiters), len(lease.Lockouts))
			}
			if want := map[Mode]Outcome{ModeWait: Crowded, ModeFence: Fence}[mode]; outcome != want {
				t.Errorf("%s: the last got outcome %d, want %d", mode, outcome, want)
			}
		}
	}
}

func TestTheStoredFormatOfAContendedLeaseIsStable(t *testing.T) {
	const who = `{"principal":"","address":"","client_id":"","producer_id":0}`
	const conns = `[{"proxy":"a","ticket":1,"broker":2}]`
	const want = `{"v":1,"holder":` + who + `,"grace_ns":0,"free":true,"waiters":[{"producer":` + who + `,"since":5,"seats":` + conns +
		`}],"bars":[{"producer":` + who + `,"generation":4,"revoked":true,"moves":1}],"lockout_ns":7,"ousted":` + conns + `}`
	lease := Lease{
		Free: true, Waiters: []Waiter{{Since: 5, Connections: []Connection{{"a", 1, 2}}}}, Lockouts: []Lockout{{Generation: 4, Revoked: true, Changes: 1}},
		Lockout: 7, Evicted: []Connection{{"a", 1, 2}},
	}
	if got := lease.Encode(); got != want {
		t.Errorf("got %s", got)
	}
	for key, resource := range map[string]Resource{"lease/a/*": {"a", WholeTopic, false}, "lease/a/3/trial": {"a", 3, true}} {
		if got, ok := ParseKey(key); !ok || got != resource {
			t.Errorf("%s: got %+v, %v", key, got, ok)
		}
	}
}
