package lease

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/proxy"
)

func TestACutOffProxyFailsClosedAndItsLeasesComeFree(t *testing.T) {
	r := newRig(t, short)
	a, b := r.node(mortal), r.node()
	holder, newcomer := a.idempotent("ann"), b.plain("bob")
	holder.write(at(0, "a0"), accepted)
	a.Cut()
	b.awaitEmptyState()
	newcomer.write(at(0, "b"), accepted)

	if message := holder.write(at(1, "a1"), retry); !strings.Contains(message, "cannot decide who may write to partition 0 of ledger") {
		t.Errorf("got message %q", message)
	}
	holder.write(batch{open, 0, 0, "flows"}, accepted)
	if _, err := a.List(); err == nil {
		t.Error("a proxy that cannot read the log listed leases")
	}
	a.Mend()
	a.awaitLeases("bob:held")
	holder.write(at(1, "a1"), refused)
	r.expectLog(ledger, 0, "a0", "b")
}

func TestAHolderOutlivesItsProxy(t *testing.T) {
	for name, end := range map[string]func(*node){"death": (*node).Cut, "shutdown": (*node).Stop} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, long)
			a, b := r.node(mortal), r.node()
			holder := a.idempotent("ann")
			holder.write(at(0, "a0"), accepted)
			end(a)
			before := b.awaitLeases("ann:grace")[0]
			holder.through(b, 0).write(at(1, "a1"), accepted)
			b.plain("bob").write(at(0, "b"), refused)
			if after := b.awaitLeases("ann:held")[0]; after.Generation != before.Generation {
				t.Errorf("the generation went from %d to %d", before.Generation, after.Generation)
			}
		})
	}
}

func TestAPlainHolderIsNotTakenForItsOwnLookalikeWhenItsProxyDies(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(mortal), r.node()
	holder := a.plain("ann")
	holder.write(at(0, "1"), accepted)
	a.Cut()
	holder.through(b, 0).write(at(0, "2"), accepted)
}

func TestAQuietHolderKeepsItsLeaseWhenItsProxyRejoins(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(mortal), r.node()
	a.plain("ann").write(at(0, "a"), accepted)
	a.Cut()
	b.awaitLeases("ann:grace")
	a.Mend()
	b.awaitLeases("ann:held")
}

func TestRunGivesUpItsConnectionsWhenItEnds(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	holder := a.plain("ann")
	holder.write(at(0, "a"), accepted)
	a.endRun()
	a.awaitLeases("ann:grace")
	if message := holder.write(at(0, "a"), retry); !strings.Contains(message, "shutting down") {
		t.Errorf("got message %q", message)
	}
}

func TestReloadAddsChangesAndRemovesRulesUnderLiveConnections(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	ann, bob := a.idempotent("ann"), a.plain("bob")
	ann.write(at(0, "kept"), accepted)
	ann.write(batch{open, 0, 0, "1"}, accepted)
	bob.write(batch{open, 0, 0, "2"}, accepted)

	a.reload(ruleList{{Topic: ledger, Grace: new(short)}, {Topic: open, Grace: new(short)}})
	ann.write(batch{open, 0, 1, "3"}, accepted)
	bob.write(batch{open, 0, 0, "refused"}, refused)
	bob.write(at(0, "refused"), refused)

	a.reload(ruleList{{Topic: ledger, Grace: new(short)}})
	bob.write(batch{open, 0, 0, "4"}, accepted)
	a.awaitLeases("ann:held")
	r.expectLog(open, 0, "1", "2", "3", "4")

	// The lease was granted with the long grace, and ends with the short one.
	ann.close()
	a.awaitEmptyState()
}

func TestRemovingTheLastRuleReleasesAHeldRequest(t *testing.T) {
	a := newRig(t, long).node()
	holder, newcomer := a.plain("ann"), a.plain("bob")
	holder.write(at(0, "a"), accepted)
	holder.close()
	a.awaitLeases("ann:grace")
	newcomer.send(at(0, "b"))
	a.awaitMetric("pending_requests", 1)
	a.reload(nil)
	newcomer.expect(accepted)
	a.awaitLeases()
	if a.admission().Wants(kmsg.Produce) != proxy.Ignore {
		t.Error("a manager with no rules wants Produce requests")
	}
}

func TestALeaseOfANewerFormatStopsWritesToItsPartition(t *testing.T) {
	a := newRig(t, 0).node()
	holder := a.plain("ann")
	holder.write(at(0, "a"), accepted)
	a.rewrite("lease/ledger/0", `"v":1`, `"v":2`)
	if message := holder.write(at(0, "a"), retry); !strings.Contains(message, "upgrade this proxy") {
		t.Errorf("got message %q", message)
	}
	holder.write(batch{ledger, 1, 0, "a"}, accepted)
	holder.close()
	a.awaitLeases(":unreadable")
}

func TestEventsAreCountedAndLoggedWithBothParties(t *testing.T) {
	a := newRig(t, 0).node()
	holder, newcomer := a.plain("ann"), a.plain("bob")
	holder.write(at(0, "a"), accepted)
	const refusals = 20
	for range refusals {
		newcomer.write(at(0, "b"), refused)
	}
	a.awaitMetric("seats", 1)
	holder.close()
	for name, want := range map[string]float64{"grants_total": 1, "refusals_total": refusals, "expiries_total": 1, "seats": 0, "pending_requests": 0} {
		a.awaitMetric(name, want)
	}
	for message, parties := range map[string][]string{"lease granted": {"ann"}, "lease expired": {"ann"}, "write refused": {"ann", "bob"}} {
		testkit.Eventually(t, message, func() bool { return a.logs.FilterMessage(message).Len() > 0 })
		lines := a.logs.FilterMessage(message).All()
		for _, party := range parties {
			if fields := fmt.Sprint(lines[0].ContextMap()); !strings.Contains(fields, party) || len(lines) == refusals {
				t.Errorf("%d lines say %q, with %s; want few, naming %s", len(lines), message, fields, party)
			}
		}
	}
}
