package lease

import (
	"testing"
	"time"

	"penstock/internal/testkit"
)

func TestWaitersGetTheLeaseInTheOrderInWhichTheyCame(t *testing.T) {
	r := newRig(t, short)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	ann, bob, cyd, dan := a.idempotent("ann"), b.idempotent("bob"), a.plain("cyd"), b.plain("dan")
	bob.version = 13
	ann.write(at(0, "ann"), accepted)
	b.awaitLeases("ann:held")
	bob.send(at(0, "bob"))
	a.awaitWaiters("bob")
	cyd.send(at(0, "cyd"))
	b.awaitWaiters("bob", "cyd")
	dan.send(at(0, "dan"))
	expectText(t, bob.expect(retry), `is leased to client "ann"`)
	expectText(t, cyd.expect(retry), "number 2 in line")
	dan.expect(retry)
	b.awaitMetric("waiters", 2)

	// The first in line keeps its turn, though the last asks sooner.
	ann.close()
	a.awaitLeases(":free")
	dan.timeout = 0
	dan.write(at(0, "dan"), retry)
	bob.insist(at(0, "bob"), accepted)
	cyd.close()
	a.awaitWaiters("dan")
	bob.close()
	dan.insist(at(0, "dan"), accepted)
	r.expectLog(ledger, 0, "ann", "bob", "dan")
	b.awaitLogLine("write refused", "producer", "bob", "holder", "ann", "reason", "waiting")
	dan.close()
	a.awaitEmptyState()
}

func TestAWaiterThatStopsAskingOrWhoseProxyDiesLosesItsPlace(t *testing.T) {
	r := newRig(t, short)
	a := r.ruled(ruleConfig{Mode: "wait", IdleTimeout: 2 * time.Second})
	b := r.ruled(ruleConfig{Mode: "wait"})
	dying := r.ruled(ruleConfig{Mode: "wait"}, mortal)
	b.plain("ann").write(at(0, "ann"), accepted)
	a.plain("bob").send(at(0, "bob"))
	b.awaitWaiters("bob")
	b.awaitWaiters()
	dying.plain("cyd").send(at(0, "cyd"))
	b.awaitWaiters("cyd")
	dying.Cut()
	b.awaitWaiters()
	r.expectLog(ledger, 0, "ann")
}

func TestAWaitersLaterBatchNeverOvertakesTheOneThatWasToldToRetry(t *testing.T) {
	r := newRig(t, short)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	ann, bob := a.plain("ann"), b.idempotent("bob")
	ann.write(at(0, "ann"), accepted)
	bob.write(at(0, "first"), retry)
	ann.close()
	b.awaitLeases(":free")
	bob.write(at(1, "second"), retry)
	bob.write(at(0, "first"), accepted)
	bob.write(at(1, "second"), accepted)
	r.expectLog(ledger, 0, "ann", "first", "second")
}

func TestAWaitingRequestWritesAndTakesNothingElse(t *testing.T) {
	r := newRig(t, long)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	a.plain("ann").write(at(0, "ann"), accepted)
	bob := b.idempotent("bob")
	bob.send(at(0, "x"), batch{ledger, 1, 0, "x"}, batch{open, 0, 0, "x"})
	bob.expect(retry, retry, retry)
	b.awaitLeases("ann:held")
	r.expectLog(ledger, 1)
	r.expectLog(open, 0)
}

func TestWaitersThatCameToTwoLeasesInOppositeOrdersBothGetThrough(t *testing.T) {
	r := newRig(t, short)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	ann, bob, cyd := a.plain("ann"), a.plain("bob"), b.plain("cyd")
	both := func(p *producer) bool {
		p.send(at(0, p.name), batch{ledger, 1, 0, p.name})
		codes, _ := p.receive()
		return codes[0] == accepted
	}
	both(ann)
	bob.timeout, cyd.timeout = 0, 0
	bob.write(at(0, "bob"), retry)
	cyd.write(batch{ledger, 1, 0, "cyd"}, retry)
	if both(cyd) || both(bob) {
		t.Fatal("a waiter wrote beside the holder")
	}
	ann.close()
	testkit.Eventually(t, "the older waiter to write", func() bool { return both(bob) })
	bob.close()
	testkit.Eventually(t, "the younger waiter to write", func() bool { return both(cyd) })
	r.expectLog(ledger, 1, "ann", "bob", "cyd")
}

func TestAnAcksZeroWriteWaitsItsTurn(t *testing.T) {
	r := newRig(t, short)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	ann, bob := a.plain("ann"), b.plain("bob")
	ann.write(at(0, "ann"), accepted)
	bob.acks = 0
	bob.send(at(0, "bob"))
	a.awaitWaiters("bob")
	ann.close()
	testkit.Eventually(t, "the held write to land", func() bool { return r.kafka.PartitionInfo(ledger, 0).HighWatermark == 2 })
	r.expectLog(ledger, 0, "ann", "bob")
}
