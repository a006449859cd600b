package lease

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestARefusalCoversTheWholeRequestAndTakesNoLease(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(), r.node()
	a.plain("ann").write(at(0, "a"), accepted)
	newcomer := b.idempotent("bob")
	newcomer.send(batch{open, 0, 0, "b1"}, batch{ledger, 1, 0, "b2"}, at(0, "b3"))
	newcomer.expect(refused, retry, retry)
	b.awaitLeases("ann:held")

	// The innocent partitions have a gap now too.
	newcomer.write(batch{open, 0, 1, "b4"}, retry)
	newcomer.write(batch{open, 0, 0, "b1"}, accepted)
	newcomer.write(batch{open, 0, 1, "b4"}, accepted)
	r.expectLog(open, 0, "b1", "b4")
	r.expectLog(ledger, 1)
}

func TestABatchCannotJumpOverARefusedOne(t *testing.T) {
	for name, next := range map[string]func(p *producer, same, other *node) *producer{
		"same connection": func(p *producer, _, _ *node) *producer { return p },
		"new connection":  func(p *producer, same, _ *node) *producer { return p.through(same, 0) },
		"other proxy":     func(p *producer, _, other *node) *producer { return p.through(other, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			a, b := r.node(), r.node()
			holder, newcomer := a.plain("ann"), b.idempotent("bob")
			holder.write(at(0, "a"), accepted)
			newcomer.write(at(0, "b0"), refused)
			holder.close()
			a.awaitEmptyState()
			b.awaitEmptyState()

			newcomer = next(newcomer, b, a)
			newcomer.write(at(1, "b1"), retry)
			newcomer.write(at(2, "b2"), retry)
			if leases, err := b.List(); len(leases) > 0 || err != nil {
				t.Errorf("a refused write left %+v, %v", leases, err)
			}
			newcomer.write(at(0, "b0"), accepted)
			newcomer.write(at(1, "b1"), accepted)
			r.expectLog(ledger, 0, "a", "b0", "b1")
		})
	}
}

func TestANewEpochClosesAGap(t *testing.T) {
	a := newRig(t, 0).node()
	holder, newcomer := a.plain("ann"), a.idempotent("bob")
	holder.write(at(0, "a"), accepted)
	newcomer.write(at(0, "b0"), refused)
	holder.close()
	a.awaitEmptyState()
	for range 3 {
		newcomer.write(at(1, "b1"), retry)
	}
	newcomer.epoch++
	newcomer.write(at(0, "b1"), accepted)
	newcomer.write(at(1, "b2"), accepted)
}

func TestAProducerMayStartInMidSequence(t *testing.T) {
	a := newRig(t, 0).node()
	earlier := a.plain("earlier")
	earlier.write(at(0, "0"), accepted)
	earlier.close()
	a.awaitEmptyState()
	// The broker has forgotten it, so it has to show that this batch is its oldest.
	p := a.idempotent("ann")
	p.write(at(40, "1"), retry)
	p.write(at(40, "1"), accepted)
	p.close()
	a.awaitEmptyState()
	// The broker knows it, and keeps the order itself.
	p.through(a, 0).write(at(41, "2"), accepted)
}

func TestTheRetryOfABatchThatLandedIsAcknowledged(t *testing.T) {
	r := newRig(t, 0)
	a, b := r.node(), r.node()
	former := a.idempotent("ann")
	former.write(at(0, "a0"), accepted)
	former.write(at(1, "a1"), accepted)
	former.close()
	b.awaitNoHolder()
	b.plain("bob").write(at(0, "b"), accepted)
	a.awaitLeases("bob:held")

	former = former.through(a, 0)
	former.write(at(0, "a0"), accepted)
	former.write(at(1, "a1"), accepted)
	former.write(at(2, "a2"), refused)
	former.epoch++
	former.write(at(0, "a2"), refused)
	a.awaitLeases("bob:held")
	r.expectLog(ledger, 0, "a0", "a1", "b")
}

func TestLeasesWorkWithoutTheRightToDescribeProducers(t *testing.T) {
	r := newRig(t, long)
	r.describeError.Store(int32(kerr.TopicAuthorizationFailed.Code))
	a := r.node()
	holder := a.idempotent("ann")
	holder.write(at(0, "a0"), accepted)
	a.idempotent("bob").write(at(0, "b"), refused)
	holder = holder.through(a, 0)
	holder.write(at(1, "a1"), retry)
	holder.write(at(1, "a1"), accepted)
	if a.logs.FilterMessageSnippet("rights are missing").Len() == 0 {
		t.Error("the missing right was not logged")
	}
}

func TestNoBatchIsFailedWhileItMayHaveLanded(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	a.plain("ann").write(at(0, "a"), accepted)
	newcomer := a.idempotent("bob")
	r.describeError.Store(int32(kerr.KafkaStorageError.Code))
	newcomer.write(at(0, "b"), retry)
	r.describeError.Store(0)
	newcomer.write(at(0, "b"), refused)
}
