package lease

import (
	"testing"
	"time"

	"penstock/internal/setting"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

func TestOneLeaseCoversATopicOnAllItsBrokers(t *testing.T) {
	r := newRig(t, short)
	r.move(ledger, 2, 1)
	a, b := r.pair(ruleConfig{Scope: "topic"})
	ann, bob := a.idempotent("ann"), b.plain("bob")
	ann.send(at(0, "a"), batch{ledger, 1, 0, "a"})
	ann.expect(accepted, accepted)
	elsewhere := bob.through(b, 1)
	expectText(t, elsewhere.write(batch{ledger, 2, 0, "x"}, refused), `topic ledger is leased to client "ann"`)
	second := ann.through(b, 1)
	second.write(batch{ledger, 2, 0, "a"}, accepted)
	if got := b.awaitLeases("ann:held")[0]; got.Partition != stored.WholeTopic || len(got.Proxies) != 2 {
		t.Errorf("got %+v", got)
	}
	ann.close()
	bob.write(at(0, "x"), refused)
	second.close()
	b.awaitEmptyState()
	elsewhere.write(batch{ledger, 2, 0, "b"}, accepted)
	r.expectLog(ledger, 2, "a", "b")
}

func TestProxiesThatDifferInScopeStillAdmitOneWriter(t *testing.T) {
	r := newRig(t, short)
	a, b := r.ruled(ruleConfig{Scope: "partition"}), r.ruled(ruleConfig{Scope: "topic"})
	ann, bob := a.plain("ann"), b.plain("bob")
	ann.write(at(0, "a"), accepted)
	bob.timeout = 0
	bob.write(at(0, "x"), retry)
	ann.close()
	bob.insist(at(0, "b"), accepted)
	cyd := a.plain("cyd")
	cyd.timeout = 0
	cyd.write(batch{ledger, 1, 0, "x"}, retry)

	// The holder carries on through a change of scope.
	b.reload(r.config(ruleConfig{Scope: "partition"}))
	bob.write(at(0, "b"), accepted)
	a.awaitLeases("bob:held")
	r.expectLog(ledger, 0, "a", "b", "b")
}

func TestAnIdleHolderLosesItsLeaseAndABusyOneDoesNot(t *testing.T) {
	r := newRig(t, short)
	a, b := r.pair(ruleConfig{IdleTimeout: 2 * time.Second})
	ann := a.plain("ann")
	ann.send(at(0, "a"), batch{ledger, 1, 0, "a"})
	ann.expect(accepted, accepted)
	busy := a.awaitLeases("ann:held", "ann:held")[1]
	testkit.Eventually(t, "the idle lease to expire", func() bool {
		ann.write(batch{ledger, 1, 0, "busy"}, accepted)
		leases, _ := a.List()
		return len(leases) == 1
	})
	if got := a.awaitLeases("ann:held")[0]; got.Generation != busy.Generation {
		t.Errorf("the busy lease was %+v and is %+v", busy, got)
	}
	b.awaitEmptyState()
	b.plain("bob").write(at(0, "b"), accepted)
	ann.write(at(0, "x"), refused)
	r.expectLog(ledger, 0, "a", "b")
}

func TestOnlyTheNamedKindsOfProducerMayWriteInAnyMode(t *testing.T) {
	for _, rule := range []ruleConfig{{Mode: "shared"}, {Mode: "exclusive"}, {Mode: "wait"}, {Mode: "fence"}} {
		t.Run(string(rule.Mode), func(t *testing.T) {
			r := newRig(t, short)
			rule.RequireIdempotence, rule.Principals = true, []setting.Pattern{"User:ANON*"}
			a := r.ruled(rule)
			ann, plain := a.idempotent("ann"), a.plain("bob")
			ann.write(at(0, "a1"), accepted)
			plain.send(at(0, "x"), batch{open, 0, 0, "x"})
			expectText(t, plain.expect(refused, retry), "enable.idempotence=true")
			ann.write(at(1, "a2"), accepted)

			strict := rule
			strict.Principals = []setting.Pattern{"User:ann"}
			a.reload(r.config(strict))
			expectText(t, ann.write(at(2, "a3"), refused), "User:ANONYMOUS is not among the principals")
			a.awaitEmptyState()
			a.reload(r.config(rule))
			ann.write(at(3, "a4"), retry)
			ann.write(at(2, "a3"), accepted)
			r.expectLog(ledger, 0, "a1", "a2", "a3")
			r.expectLog(open, 0)
		})
	}
}

func TestSharedProducersAllWriteWithoutTheControlLog(t *testing.T) {
	r := newRig(t, long)
	a := r.ruled(ruleConfig{Mode: "shared"})
	a.Cut()
	a.idempotent("ann").write(at(0, "a"), accepted)
	a.plain("bob").write(at(0, "b"), accepted)
	r.expectLog(ledger, 0, "a", "b")
}

func TestEveryKindOfRuleLetsItsWriterPassWithoutAllocating(t *testing.T) {
	for name, rule := range map[string]ruleConfig{
		"topic":  {Scope: "topic", Mode: "wait", IdleTimeout: time.Hour, RequireIdempotence: true, Principals: []setting.Pattern{"User:*"}},
		"shared": {Mode: "shared", RequireIdempotence: true},
		"trial":  {Enforce: new(false)},
	} {
		n, holder, inspector := holdMany(t, 2, 13)
		rule.Topic = ledger
		n.reload(ruleList{rule})
		holder.insist(at(1, "x"), accepted)
		if name == "shared" {
			n.awaitEmptyState()
		} else {
			n.awaitLeases("ann:held")
		}
		allocations := make(chan float64, 1)
		inspector.next <- func(h proxy.Handler, r *proxy.Request) {
			allocations <- testing.AllocsPerRun(50_000, replay(h, r))
		}
		holder.send(at(2, "x"))
		if got := <-allocations; got != 0 {
			t.Errorf("%s: %v allocations", name, got)
		}
	}
}
