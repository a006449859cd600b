package e2e

import (
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// Each kind of producer has a topic of its own behind the same two proxies.
func TestLeaseAdmitsOneProducerAtATime(t *testing.T) {
	suite.EachClient(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newLeaseRig(t, s, "1s")
		for _, kind := range []struct {
			name     string
			delivery client.Delivery
		}{{"idempotent", client.Idempotent}, {"plain", client.AcksAll}, {"transactional", client.Idempotent}, {"acks0", client.AcksNone}} {
			r.topic = s.Topic("ledger."+kind.name, 1)
			start := func(p *harness.Proxy, clientID string) leaseWriter {
				config := client.ProducerConfig{Conn: leaseConn(p, clientID), Delivery: kind.delivery}
				if kind.name == "transactional" {
					config.TransactionalID = s.Name(clientID)
				}
				return leaseWriter{c.Producer(t, config), r, config.TransactionalID != ""}
			}
			holder, newcomer := start(r.a, "holder"), start(r.b, "newcomer")
			holder.mustWrite("h1")
			r.expectLog(r.topic, "h1")
			refusals := r.b.Metric("penstock_lease_refusals_total", `reason="held"`)
			result := newcomer.write("refused")
			s.Until("the refusal", func() bool { return r.b.Metric("penstock_lease_refusals_total", `reason="held"`) > refusals })
			if kind.delivery != client.AcksNone {
				r.expectRefused(result)
				t.Logf("%s: %v", kind.name, result.Err)
				tellsWhy := slices.Contains([]string{client.Java, client.KafkaPython}, c.Name)
				if tellsWhy && !strings.Contains(result.Err.Text, `is leased to client "holder"`) {
					t.Errorf("the error does not name the holder: %v", result.Err)
				}
			}
			holder.mustWrite("h2")
			r.expectLog(r.topic, "h1", "h2")

			// After any failed batch, these skip a sequence number or fail for
			// good. An acks=0 producer may write into the connection that closed.
			stumbles := c.Name == client.KafkaPython && kind.delivery == client.Idempotent || c.Name == client.Librdkafka && newcomer.transactional
			if stumbles || kind.delivery == client.AcksNone {
				newcomer.Kill()
				newcomer = start(r.b, "newcomer")
			}
			holder.Close()
			r.awaitLease(r.b, "grace", "")
			newcomer.mustWrite("n1")
			r.expectLog(r.topic, "h1", "h2", "n1")
			newcomer.Close()
			r.awaitLease(r.a, "grace", "")
		}
	})
}

// leaseWriter writes each record in a transaction of its own, if it has to.
type leaseWriter struct {
	*client.Producer
	rig           *leaseRig
	transactional bool
}

func (w leaseWriter) write(value string) client.Result {
	w.rig.t.Helper()
	if !w.transactional {
		return w.Send(w.rig.record(value))
	}
	harness.Must(w.rig.t, w.Begin())
	result := w.Send(w.rig.record(value))
	if result.Err != nil {
		harness.Must(w.rig.t, w.Abort())
	} else {
		harness.Must(w.rig.t, w.Commit())
	}
	return result
}

func (w leaseWriter) mustWrite(value string) {
	w.rig.t.Helper()
	if result := w.write(value); result.Err != nil {
		w.rig.t.Fatalf("write %s to %s: %v", value, w.rig.topic, result.Err)
	}
}

func TestLeaseLetsShortProducersFollowEachOther(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newLeaseRig(t, s, "3s")
		first := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.a, "first")})
		first.MustSend(r.record("1"))
		first.Close()
		r.awaitLease(r.b, "grace", "")
		second := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.b, "second")})
		second.MustSend(r.record("2"))
		r.expectLog(r.topic, "1", "2")
	})
}

func TestLeaseOfAKilledProxyComesFree(t *testing.T) {
	r := newLeaseRig(t, suite.Begin(t), "1s")
	r.franz(r.a, "holder").MustSend(r.record("held"))
	newcomer := r.franz(r.b, "newcomer")
	r.expectRefused(newcomer.Send(r.record("refused")))
	r.a.Kill()
	r.awaitLease(r.b, "")
	newcomer.MustSend(r.record("free"))
	r.expectLog(r.topic, "held", "free")
	r.b.AwaitLog("lease expired")
}
