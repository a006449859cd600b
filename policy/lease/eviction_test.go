package lease

import (
	"testing"
	"time"

	"penstock/internal/testkit"
	"penstock/policy/lease/internal/stored"
)

func TestANewcomerFencesTheHolderWhichStaysOutUntilItHasBeenGone(t *testing.T) {
	for name, start := range map[string]func(*node, string) *producer{"plain": (*node).plain, "idempotent": (*node).idempotent} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, long)
			rule := ruleConfig{Mode: "fence", Lockout: time.Hour}
			a, b := r.pair(rule)
			ann, bob := start(a, "ann"), start(b, "bob")
			ann.version = 13
			ann.write(at(0, "a1"), accepted)
			bob.write(at(0, "b1"), accepted)
			a.awaitLeases("bob:held")
			expectText(t, ann.write(at(1, "a2"), refused), `taken by a newer producer, and it may write again once it has been disconnected for 1h0m0s; the holder is client "bob"`)
			ann.close()
			ann = ann.through(b, 0)
			ann.write(at(1, "a2"), refused)
			bob.write(at(1, "b2"), accepted)
			b.awaitLogLine("lease fenced", "holder", "ann", "by", "bob")
			b.awaitMetric("fences_total", 1)

			ann.close()
			rule.Lockout = time.Second
			a.reload(r.config(rule))
			testkit.Eventually(t, "the lockout to end", func() bool { return len(a.awaitLeases("bob:held")[0].LockedOut) == 0 })
			ann.through(a, 0).insist(at(1, "a3"), accepted)
			b.awaitLeases("ann:held")
			bob.write(at(2, "b3"), refused)
			r.expectLog(ledger, 0, "a1", "b1", "b2", "a3")
		})
	}
}

func TestAPlainProducerStaysLockedOutWhenItsProxyDies(t *testing.T) {
	for _, rule := range []ruleConfig{{Mode: "fence"}, {Mode: "exclusive"}, {Mode: "wait"}} {
		t.Run(string(rule.Mode), func(t *testing.T) {
			r := newRig(t, long)
			a, b := r.ruled(rule, mortal), r.ruled(rule)
			ann := a.plain("ann")
			ann.write(at(0, "a1"), accepted)
			if rule.Mode == "fence" {
				b.plain("bob").write(at(0, "b1"), accepted)
				a.awaitLeases("bob:held")
			} else {
				a.revoke(ledger, 0)
			}
			ann.write(at(1, "a2"), refused)
			testkit.Must(b.Control.Sync(testkit.Context(t)))(t)
			a.Cut()
			ann.through(b, 0).insist(at(1, "a3"), refused)
		})
	}
}

func TestWithoutStampsANewcomerWaitsUntilTheOldHoldersProxyHasStopped(t *testing.T) {
	r := newRig(t, long)
	rule := ruleConfig{Mode: "fence", Fencing: new(false)}
	a, b := r.ruled(rule, mortal), r.ruled(rule)
	a.plain("ann").write(at(0, "a"), accepted)
	old, _ := a.Control.Self()
	a.Cut()
	b.plain("bob").insist(at(0, "b"), accepted)
	if b.Control.State().Alive(old) {
		t.Error("the newcomer wrote while a proxy that knew nothing of it was still a member")
	}
}

func TestARequestThatIsRefusedFencesNobody(t *testing.T) {
	r := newRig(t, long)
	a, b := r.pair(ruleConfig{Mode: "fence"})
	ann, bob := a.plain("ann"), b.idempotent("bob")
	ann.write(at(0, "a1"), accepted)
	bob.send(at(0, "first"), batch{ledger, 9, 0, "nowhere"})
	bob.expect(3, retry)
	bob.write(at(1, "second"), retry)
	ann.write(at(1, "a2"), accepted)
	if got := b.metric("fences_total"); got != 0 {
		t.Errorf("got %v fences", got)
	}
	r.expectLog(ledger, 0, "a1", "a2")
}

func TestAFencedProducersWholeRequestIsRefused(t *testing.T) {
	r := newRig(t, long)
	a, b := r.pair(ruleConfig{Mode: "fence"})
	ann := a.idempotent("ann")
	ann.write(at(0, "a"), accepted)
	b.plain("bob").write(at(0, "b"), accepted)
	a.awaitLeases("bob:held")
	ann.send(at(1, "x"), batch{ledger, 1, 0, "x"}, batch{open, 0, 0, "x"})
	ann.expect(refused, retry, retry)
	r.expectLog(ledger, 1)
	r.expectLog(open, 0)
}

func TestRevokingPassesTheLeaseOnAndLocksItsHolderOut(t *testing.T) {
	r := newRig(t, long)
	a, b := r.pair(ruleConfig{Mode: "wait"})
	ann, bob := a.idempotent("ann"), b.idempotent("bob")
	ann.send(at(0, "a"), batch{ledger, 1, 0, "a"}, batch{ledger, 2, 0, "a"})
	ann.expect(accepted, accepted, accepted)
	bob.write(at(0, "b"), retry)
	revoke := func(partition int32, want int) {
		t.Helper()
		if got, err := b.Revoke(testkit.Context(t), ledger, partition, "ops"); err != nil || len(got) != want {
			t.Fatalf("revoked %+v, %v; want %d leases", got, err, want)
		}
	}
	revoke(0, 1)
	revoke(0, 0)
	b.awaitLogLine("lease revoked", "holder", "ann", "by", "ops", "next", "bob")
	bob.insist(at(0, "b"), accepted)
	a.awaitLeases("bob:held", "ann:held", "ann:held")
	expectText(t, ann.write(at(1, "x"), refused), "was revoked")
	ann.write(batch{ledger, 1, 1, "kept"}, accepted)

	revoke(stored.WholeTopic, 3)
	a.awaitLeases(":free", ":free", ":free")
	ann.write(batch{ledger, 1, 2, "x"}, refused)
	b.awaitMetric("revocations_total", 4)
	r.expectLog(ledger, 0, "a", "b")
	r.expectLog(ledger, 1, "a", "kept")
}
