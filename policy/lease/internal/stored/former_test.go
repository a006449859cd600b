package stored

import "testing"

// leave has the holder close a connection and outstay its grace.
func (d *fixture) leave(conn uint64) {
	d.close(conn)
	d.lapseAll()
}

func TestAFormerHolderIsToldOnceThatTheLeaseHasBeenAnothers(t *testing.T) {
	ann, bob := producer("ann", 1, ""), producer("bob", NoID, "")
	for _, mode := range []Mode{ModeExclusive, ModeWait, ModeFence} {
		d := newFixture(t, mode)
		d.expect(ann, 1, Grant)
		d.leave(1)
		d.expect(ann, 2, Grant)
		d.leave(2)
		d.expect(bob, 3, Grant)
		d.leave(3)
		d.expect(ann, 4, LockedOut)
		d.expect(bob, 5, Grant)
		d.leave(5)
		d.expect(ann, 4, LockedOut)
		if d.leave(4); !d.lease.Empty() {
			t.Errorf("%s: there remains %+v", mode, d.lease)
		}
		d.expect(ann, 6, Grant)
	}
}

func TestAFencedHolderThatWasQuietThroughItsLockoutIsStillTold(t *testing.T) {
	d, ann := newFixture(t, ModeFence), producer("ann", 1, "")
	d.expect(ann, 1, Grant)
	d.expect(producer("bob", 2, ""), 2, Fence)
	d.leave(1)
	d.expect(ann, 3, LockedOut)
}

func TestALeaseUnderWhichNothingWasWrittenDisplacesNobody(t *testing.T) {
	d, ann := newFixture(t, ModeExclusive), producer("ann", 1, "")
	d.expect(ann, 1, Grant)
	d.leave(1)
	d.expect(producer("bob", 2, ""), 2, Grant)
	d.lease.End()
	d.expect(ann, 3, Grant)
}

func TestAFormerHolderThatIsDisplacedInLineGivesUpItsPlace(t *testing.T) {
	d, ann, bob := newFixture(t, ModeWait), producer("ann", 1, ""), producer("bob", 2, "")
	d.expect(ann, 1, Grant)
	d.expect(bob, 2, Queue)
	d.leave(1)
	d.expect(ann, 3, Queue)
	d.expect(bob, 2, Grant)
	d.expect(ann, 3, LockedOut)
	d.expectLine("")
}

func TestALeaseRemembersItsLatestHoldersOnly(t *testing.T) {
	d, runs := newFixture(t, ModeExclusive), int64(10*maxFormer)
	for id := range runs {
		d.expect(producer("job", id, ""), uint64(id+1), Grant)
		d.leave(uint64(id + 1))
	}
	if size := len(d.lease.Encode()); size > 1024 {
		t.Errorf("the record has %d bytes", size)
	}
	if !d.lease.Remembers(producer("job", runs-maxFormer, "")) || d.lease.Remembers(producer("job", runs-maxFormer-1, "")) {
		t.Errorf("it remembers %d holders, want the last %d", len(d.lease.Former), maxFormer)
	}
}

func TestOnlyAPoolWritesToOneBrokerTwiceOver(t *testing.T) {
	single := producer("app", NoID, "")
	pool := single
	pool.Pools = true
	for _, c := range []struct {
		first, second Producer
		want          Outcome
	}{{pool, pool, Join}, {single, single, Refuse}, {single, pool, Refuse}, {pool, single, Refuse}} {
		d := newFixture(t, ModeExclusive)
		d.expect(c.first, 1, Grant)
		d.expect(c.second, 2, c.want)
	}
}
