package ledger

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// desk stores one record as the control log would, and knows which tickets are closed.
type desk struct {
	*testing.T
	mode     Mode
	record   *Record
	position int64
	closed   map[uint64]bool
}

func newDesk(t *testing.T, mode Mode) *desk {
	return &desk{T: t, mode: mode, closed: map[uint64]bool{}}
}

func onlyDeadIsDead(proxy string) bool { return proxy != "dead" }

func (d *desk) store(r Record) {
	d.Helper()
	d.position++
	var err error
	if d.record, err = Decode(r.Encode(), d.position); err != nil {
		d.Fatal(err)
	}
}

func (d *desk) claim(p Producer, ticket uint64) Claim {
	return Claim{Producer: p, Seat: Seat{"a", ticket, 0}, Mode: d.mode, Since: d.position, Grace: time.Second, Lockout: time.Minute}
}

func (d *desk) expect(p Producer, ticket uint64, want Outcome) {
	d.Helper()
	d.decide(d.claim(p, ticket), want)
}

func (d *desk) decide(claim Claim, want Outcome) {
	d.Helper()
	var before string
	if d.record != nil {
		before = d.record.Encode()
	}
	got, next := Decide(d.record, claim, func(s Seat) bool { return !d.closed[s.Ticket] })
	if got != want {
		d.Fatalf("%s on ticket %d: got outcome %d, want %d", claim.Producer, claim.Seat.Ticket, got, want)
	}
	if d.record != nil && d.record.Encode() != before {
		d.Fatal("Decide changed the record that it was given")
	}
	if got == Grant || got == Join || got == Fence || (got == Queue || got == Barred) && d.record.IsNews(got, claim) {
		d.store(next)
	}
	if (got == Queue || got == Barred) && d.record.IsNews(got, claim) {
		d.Fatal("the stored record does not know the claim, so it would be stored for ever")
	}
}

func (d *desk) close(tickets ...uint64) {
	for _, ticket := range tickets {
		d.closed[ticket] = true
	}
	if d.record.Tend("a", onlyDeadIsDead, func(ticket uint64) bool { return !d.closed[ticket] }) {
		d.store(*d.record)
	}
}

func (d *desk) lapseAll() {
	for _, absence := range d.record.Absences(onlyDeadIsDead) {
		d.record.Lapse(absence)
	}
	d.store(*d.record)
}

func (d *desk) expectLine(want string) {
	d.Helper()
	var names []string
	for _, w := range d.record.Waiters {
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
	d := newDesk(t, ModeWait)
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
	if d.record.Generation != d.position {
		t.Errorf("the generation is %d, want the grant's position %d", d.record.Generation, d.position)
	}
}

func TestAProducerUnderANewClientIDKeepsItsPlaceAndItsBar(t *testing.T) {
	d := newDesk(t, ModeWait)
	ann, bob, _, dan := cast()
	d.expect(dan, 4, Grant)
	d.expect(ann, 1, Queue)
	d.expect(bob, 2, Queue)
	d.record.Revoke()
	ann.ClientID, dan.ClientID = "ann2", "dan2"
	d.expect(dan, 40, Barred)
	bob.ClientID = "bob2"
	d.expect(bob, 20, Queue)
	d.expect(ann, 10, Grant)
	d.expectLine("bob")
}

func TestAnOlderWaiterOfAnotherLeaseGoesAhead(t *testing.T) {
	d := newDesk(t, ModeWait)
	ann, bob, cyd, _ := cast()
	d.expect(ann, 1, Grant)
	d.expect(bob, 2, Queue)
	senior := d.claim(cyd, 3)
	senior.Since = 0
	d.decide(senior, Queue)
	d.expectLine("cyd bob")
}

func TestOthersComingAndGoingDoNotRestartAGraceButTheHolderDoes(t *testing.T) {
	d := newDesk(t, ModeWait)
	ann, bob, _, _ := cast()
	d.expect(ann, 1, Grant)
	d.close(1)
	away := d.record.Absences(onlyDeadIsDead)
	d.expect(bob, 2, Queue)
	d.close(2)
	if got := d.record.Absences(onlyDeadIsDead); len(away) != 1 || !slices.Equal(got, away) {
		t.Errorf("the absence was %v and is %v", away, got)
	}
	d.expect(ann, 10, Join)
	d.close(10)
	if got := d.record.Absences(onlyDeadIsDead); len(got) != 1 || slices.Equal(got, away) {
		t.Errorf("the absence was %v and is %v", away, got)
	}
}

func TestAFencedHolderIsBarredUntilItHasStayedAway(t *testing.T) {
	ann, bob, cyd, dan := cast()
	for _, old := range []Producer{ann, cyd, dan} {
		d := newDesk(t, ModeFence)
		d.expect(old, 1, Grant)
		d.expect(bob, 2, Fence)
		if d.record.Settled(onlyDeadIsDead) {
			t.Error("it is settled before the old holder's proxy has seen the eviction")
		}
		d.close()
		d.lapseAll()
		d.expect(old, 1, Barred)
		renamed := old
		renamed.ID = 99
		d.expect(renamed, 1, Barred)

		d.close(1)
		away := d.record.Absences(onlyDeadIsDead)
		d.expect(old, 10, Barred)
		d.close(10)
		if again := d.record.Absences(onlyDeadIsDead); slices.Equal(again, away) || d.record.Allowance(again[0]) != time.Minute || !d.record.Settled(onlyDeadIsDead) {
			t.Errorf("the absence was %v and is %v, in %+v", away, again, d.record)
		}
		d.lapseAll()
		d.expect(old, 11, Fence)
		d.expect(bob, 2, Barred)
	}
}

func TestAPlainTwinThatFencesIsNotTakenForTheOneThatItFenced(t *testing.T) {
	d := newDesk(t, ModeFence)
	twin := producer("app", NoID, "")
	d.expect(twin, 1, Grant)
	d.expect(twin, 2, Fence)
	d.expect(twin, 1, Barred)
	d.close(1)
	d.expect(twin, 10, Barred)
	d.close(2)
	d.expect(twin, 10, Barred)
	d.expect(twin, 20, Join)
	d.close(10, 20)
	d.record.End()
	d.expect(twin, 21, Grant)
}

func TestARevokedHolderIsBarredInEveryModeUntilItsLockoutEnds(t *testing.T) {
	ann, bob, _, _ := cast()
	for _, mode := range []Mode{ModeExclusive, ModeWait, ModeFence} {
		d := newDesk(t, mode)
		d.expect(ann, 1, Grant)
		d.record.Revoke()
		d.expect(ann, 1, Barred)
		d.expect(bob, 2, Grant)
		if !d.record.WasRevoked(d.claim(ann, 1)) {
			t.Error("the bar does not say that it was a revocation")
		}
		d.close(1, 2)
		if d.lapseAll(); !d.record.Dormant() {
			t.Errorf("%s: there remains %+v", mode, d.record)
		}
	}
}

func TestAnotherPrincipalInheritsNothingByNamingAProducer(t *testing.T) {
	d := newDesk(t, ModeWait)
	_, bob, _, dan := cast()
	d.expect(dan, 4, Grant)
	d.expect(bob, 2, Queue)
	for i, p := range []Producer{dan, bob} {
		p.Principal = "User:eve"
		posing := d.claim(p, uint64(50+i))
		posing.Vouched = true
		d.decide(posing, Queue)
	}
	d.expectLine("bob dan bob")
}

func TestTheOwnerOfATransactionalIDUnseatsWhoeverNamedIt(t *testing.T) {
	d := newDesk(t, ModeExclusive)
	squatter := producer("squatter", 9, "tx")
	d.expect(squatter, 1, Grant)
	owner := d.claim(producer("owner", 4, "tx"), 2)
	owner.Vouched = true
	d.decide(owner, Join)
	d.expect(squatter, 1, Refuse)
}

func TestARecordStaysBoundedHoweverManyContend(t *testing.T) {
	for _, name := range []string{"app", strings.Repeat("\x01", maxText-3)} {
		for _, mode := range []Mode{ModeWait, ModeFence} {
			var record *Record
			var outcome Outcome
			for i := range 2 * MaxWaiters {
				var next Record
				claim := Claim{Producer: producer(fmt.Sprint(name, i), int64(i), name), Seat: Seat{"a", uint64(i + 1), 0}, Mode: mode}
				if outcome, next = Decide(record, claim, notOnDeadProxy); outcome != Crowded {
					next.Generation, record = int64(i+1), &next
				}
			}
			if size := len(record.Encode()); size > maxBytes+8<<10 || len(record.Waiters) > MaxWaiters || len(record.Bars) > maxBars {
				t.Errorf("%s: %d bytes, %d waiters, %d bars", mode, size, len(record.Waiters), len(record.Bars))
			}
			if want := map[Mode]Outcome{ModeWait: Crowded, ModeFence: Fence}[mode]; outcome != want {
				t.Errorf("%s: the last got outcome %d, want %d", mode, outcome, want)
			}
		}
	}
}

func TestTheStoredFormatOfAContendedLeaseIsStable(t *testing.T) {
	const who = `{"principal":"","address":"","client_id":"","producer_id":0}`
	const seats = `[{"proxy":"a","ticket":1,"broker":2}]`
	const want = `{"v":1,"holder":` + who + `,"grace_ns":0,"free":true,"waiters":[{"producer":` + who + `,"since":5,"seats":` + seats +
		`}],"bars":[{"producer":` + who + `,"generation":4,"revoked":true,"moves":1}],"lockout_ns":7,"ousted":` + seats + `}`
	record := Record{
		Free: true, Waiters: []Waiter{{Since: 5, Seats: []Seat{{"a", 1, 2}}}}, Bars: []Bar{{Generation: 4, Revoked: true, Moves: 1}},
		Lockout: 7, Ousted: []Seat{{"a", 1, 2}},
	}
	if got := record.Encode(); got != want {
		t.Errorf("got %s", got)
	}
	for key, resource := range map[string]Resource{"lease/a/*": {"a", WholeTopic, false}, "lease/a/3/trial": {"a", 3, true}} {
		if got, ok := ParseKey(key); !ok || got != resource {
			t.Errorf("%s: got %+v, %v", key, got, ok)
		}
	}
}
