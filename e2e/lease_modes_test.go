package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const leaseModes = `
leases:
  - {topic: 'wait*-$ID', mode: wait, grace: 0s}
  - {topic: 'fence*-$ID', mode: fence, grace: 1h, lockout: 1h}
  - {topic: 'whole-$ID', scope: topic, grace: 0s, idle_timeout: 3s}
  - {topic: 'shared-$ID', mode: shared, require_idempotence: true}
  - {topic: 'trial-$ID', enforce: false}
`

func newLeaseModesRig(t *testing.T, s *harness.Scenario) *leaseRig {
	t.Helper()
	return &leaseRig{Scenario: s, t: t, a: s.StartProxy(leaseModes), b: s.StartProxy(leaseModes)}
}

// awaitLine waits until a proxy lists the topic's holder and then its waiters, by client id.
func (r *leaseRig) awaitLine(p *harness.Proxy, want ...string) {
	r.t.Helper()
	r.Eventually(fmt.Sprintf("the holder and waiters of %s to be %q", r.topic, want), func() error {
		var list struct {
			Leases []struct {
				Topic   string   `json:"topic"`
				Holder  string   `json:"holder"`
				Waiters []string `json:"waiters"`
			} `json:"leases"`
		}
		if err := p.GetJSON("/v1/leases", &list); err != nil {
			return err
		}
		var got []string
		for _, l := range list.Leases {
			if l.Topic == r.topic {
				got = append(append(got, l.Holder), l.Waiters...)
			}
		}
		if !slices.EqualFunc(got, want, func(g, w string) bool { return strings.HasPrefix(g, `client "`+w+`"`) }) {
			return fmt.Errorf("they are %q", got)
		}
		return nil
	})
}

// awaitRefusal does something, and waits until a proxy has refused a request for the reason.
func (r *leaseRig) awaitRefusal(p *harness.Proxy, reason string, do func()) {
	r.t.Helper()
	count := func() float64 { return p.Metric("penstock_lease_refusals_total", `reason="`+reason+`"`) }
	before := count()
	do()
	r.Until("a refusal as "+reason, func() bool { return count() > before })
}

// One producer of each kind waits its turn on one topic, and then fences and is fenced on another.
func TestLeaseModesWaitAndFence(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newLeaseModesRig(t, s)
		for _, kind := range []string{"idempotent", "plain", "transactional", "acks0"} {
			config := client.ProducerConfig{Conn: leaseConn(r.b, "tested"), Delivery: client.Idempotent}
			switch kind {
			case "plain":
				config.Delivery = client.AcksAll
			case "acks0":
				config.Delivery = client.AcksNone
			case "transactional":
				config.TransactionalID = s.Name("tested")
			}
			waited, fenced := s.Topic("wait."+kind, 1), s.Topic("fence."+kind, 1)
			tested := leaseWriter{c.Producer(t, config), r, kind == "transactional"}
			r.topic = fenced
			old := r.fenceAnother(tested)
			r.topic = waited
			last := r.waitInLine(tested, kind)
			r.topic = fenced
			r.getFenced(tested, kind)
			r.topic = waited
			tested.Kill()
			if result := last.Wait()[0]; result.Err != nil {
				t.Fatalf("%s: the last in line got %v", kind, result.Err)
			}
			r.expectLog(waited, "held", "1", "2", "last")
			old.Close()
		}
	})
}

func (r *leaseRig) fenceAnother(tested leaseWriter) (old *client.Producer) {
	r.t.Helper()
	old = r.franz(r.a, "old")
	old.MustSend(r.record("old"))
	tested.mustWrite("tested")
	r.expectLog(r.topic, "old", "tested")
	r.awaitLine(r.a, "tested")
	r.expectRefused(old.Send(r.record("refused")))
	return old
}

// waitInLine returns the write of a producer that stands behind the tested one.
func (r *leaseRig) waitInLine(tested leaseWriter, kind string) (last client.Pending) {
	r.t.Helper()
	holder, behind := r.franz(r.a, "holder"), r.franz(r.a, "last")
	holder.MustSend(r.record("held"))
	if tested.transactional {
		harness.Must(r.t, tested.Begin())
	}
	var sent client.Pending
	queue := func() {
		sent = tested.SendAsync(r.record("1"))
		r.awaitLine(r.a, "holder", "tested")
		last = behind.SendAsync(r.record("last"))
		r.awaitLine(r.b, "holder", "tested", "last")
	}
	if kind == "acks0" {
		queue()
	} else {
		r.awaitRefusal(r.b, "waiting", queue)
	}
	holder.Close()
	if result := sent.Wait()[0]; result.Err != nil {
		r.t.Fatalf("%s: the waiter got %v", kind, result.Err)
	}
	tested.MustSend(r.record("2"))
	if tested.transactional {
		harness.Must(r.t, tested.Commit())
	}
	r.expectLog(r.topic, "held", "1", "2")
	return last
}

func (r *leaseRig) getFenced(tested leaseWriter, kind string) {
	r.t.Helper()
	newcomer := r.franz(r.a, "newcomer")
	newcomer.MustSend(r.record("new"))
	r.awaitLine(r.b, "newcomer")
	var result client.Result
	if tested.transactional {
		// Its id has been fenced at the coordinator, which it may hear of first.
		harness.Must(r.t, tested.Begin())
		if result = tested.Send(r.record("refused")); result.Err == nil {
			r.t.Error("a fenced transactional producer's write was acknowledged")
		}
	} else {
		r.awaitRefusal(r.b, "fenced", func() { result = tested.write("refused") })
		if kind != "acks0" {
			r.expectRefused(result)
		}
	}
	r.t.Logf("%s: %v", kind, result.Err)
	newcomer.MustSend(r.record("still"))
	r.expectLog(r.topic, "old", "tested", "new", "still")
	newcomer.Close()
}

func TestLeaseModesCoverATopicUntilItsHolderIsIdle(t *testing.T) {
	r := newLeaseModesRig(t, suite.Begin(t))
	r.topic = r.Topic("whole", 3)
	holder, newcomer := r.franz(r.a, "holder"), r.franz(r.b, "newcomer")
	for partition := range int32(2) {
		holder.MustSend(client.Record{Topic: r.topic, Partition: partition, Value: "held"})
	}
	untouched := client.Record{Topic: r.topic, Partition: 2, Value: "new"}
	refusal := newcomer.SendAsync(untouched)
	r.Until("the refusal", func() bool {
		holder.MustSend(r.record("held"))
		return refusal.Done()
	})
	r.expectRefused(refusal.Wait()[0])
	r.awaitLease(r.b, "")
	newcomer.MustSend(untouched)
	r.awaitLine(r.a, "newcomer")
}

func TestLeaseModesThatAdmitSeveralProducers(t *testing.T) {
	r := newLeaseModesRig(t, suite.Begin(t))
	ann, bob := r.franz(r.a, "ann"), r.franz(r.b, "bob")
	plain := suite.Client(t, client.Sarama).Producer(t, client.ProducerConfig{Conn: leaseConn(r.b, "plain"), Delivery: client.AcksAll})

	r.topic = r.Topic("shared", 1)
	ann.MustSend(r.record("ann"))
	r.expectRefused(plain.Send(r.record("refused")))
	bob.MustSend(r.record("bob"))
	r.expectLog(r.topic, "ann", "bob")

	r.topic = r.Topic("trial", 1)
	ann.MustSend(r.record("ann"))
	r.awaitLine(r.b, "ann")
	bob.MustSend(r.record("bob"))
	plain.MustSend(r.record("plain"))
	r.expectLog(r.topic, "ann", "bob", "plain")
	r.b.AwaitLog("write would be refused")
	if got := r.b.Metric("penstock_lease_unenforced_total", `reason="held"`); got != 2 {
		t.Errorf("counted %v writes, want 2", got)
	}
}

func TestLeaseModesRevokeFromTheCommandLine(t *testing.T) {
	r := newLeaseModesRig(t, suite.Begin(t))
	r.topic = r.Topic("wait", 1)
	holder := r.franz(r.a, "holder")
	holder.MustSend(r.record("held"))
	waiter := r.franz(r.b, "waiter").SendAsync(r.record("waited"))
	r.awaitLine(r.b, "holder", "waiter")
	if got := r.b.Penstock("leases", "revoke", r.topic, "0"); got.Code != 0 || !strings.Contains(got.Stdout, `client "holder"`) {
		t.Fatalf("got %+v", got)
	}
	if result := waiter.Wait()[0]; result.Err != nil {
		t.Fatal(result.Err)
	}
	r.awaitLine(r.a, "waiter")
	r.expectRefused(holder.Send(r.record("refused")))
	r.expectLog(r.topic, "held", "waited")
	r.b.AwaitLog("lease revoked")
	r.b.AwaitLog("change requested")
	if got := r.a.Penstock("leases", "revoke", r.topic, "1"); got.Code != 1 || !strings.Contains(got.Stderr, "nobody holds a lease on partition 1") {
		t.Errorf("got %+v", got)
	}
}
