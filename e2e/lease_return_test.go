//go:build kafka

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func restartInOrder(p *harness.Proxy) {
	p.Stop()
	p.Start()
}

// loneLeaseRig has one proxy, whose rule has these keys beside its topic.
func loneLeaseRig(t *testing.T, s *harness.Scenario, keys string) *leaseRig {
	t.Helper()
	return &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", 1), a: s.StartProxy("leases: [{topic: ledger-$ID, " + keys + "}]")}
}

func (r *leaseRig) writeAndLeave(value string) {
	r.t.Helper()
	other := r.franz(r.a, "other")
	other.MustSend(r.record(value))
	other.Close()
	r.awaitLease(r.a, "", "free")
}

func TestLeaseThatWasAnothersMeanwhileFencesItsFormerHolder(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := loneLeaseRig(t, s, "grace: 0s, restart_grace: 0s")
		first := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.a, "first"), Delivery: client.Idempotent})
		first.MustSend(r.record("one"))
		restartInOrder(r.a)
		r.awaitLease(r.a, "")
		first.MustSend(r.record("two"))

		r.a.Kill()
		r.a.Start()
		r.awaitLease(r.a, "")
		r.writeAndLeave("other")
		r.expectRefused(first.Send(r.record("stale")))
		r.a.AwaitLog(`"fenced"`)
		r.writeAndLeave("last")
		r.expectLog(r.topic, "one", "two", "other", "last")
	})
}

func TestLeaseFencesADefaultProducerThatWasCutOffAndReplaced(t *testing.T) {
	r := loneLeaseRig(t, suite.Begin(t), "grace: 0s, restart_grace: 0s")
	start := func() *client.Producer {
		return suite.Client(t, client.Librdkafka).Producer(t, client.ProducerConfig{Conn: r.a.Conn()})
	}
	earlier := start()
	earlier.MustSend(r.record("a run that ends"))
	earlier.Close()
	r.writeAndLeave("other")
	first := start()
	first.MustSend(r.record("the next run"))

	restartInOrder(r.a)
	r.writeAndLeave("other again")
	r.expectRefused(first.Send(r.record("stale")))
	r.expectLog(r.topic, "a run that ends", "other", "the next run", "other again")
}

func TestLeaseTellsATransactionalProducersRestartFromItsReturn(t *testing.T) {
	r := loneLeaseRig(t, suite.Begin(t), "grace: 0s, restart_grace: 0s")
	run := func(value string) *client.Producer {
		p := suite.Client(t, client.Java).Producer(t, client.ProducerConfig{Conn: r.a.Conn(), TransactionalID: r.Name("nightly")})
		harness.Must(t, p.Begin())
		p.MustSend(r.record(value))
		harness.Must(t, p.Commit())
		return p
	}
	run("monday").Close()
	r.writeAndLeave("other")
	tuesday := run("tuesday")

	restartInOrder(r.a)
	r.writeAndLeave("other again")
	harness.Must(t, tuesday.Begin())
	r.expectRefused(tuesday.Send(r.record("stale")))
	r.expectLog(r.topic, "monday", "other", "tuesday", "other again")
}

func TestLeaseWaitsForAHolderThatItsProxyDisconnected(t *testing.T) {
	r := loneLeaseRig(t, suite.Begin(t), "")
	holder := suite.Client(t, client.Librdkafka).Producer(t, client.ProducerConfig{Conn: r.a.Conn()})
	holder.MustSend(r.record("one"))
	restartInOrder(r.a)

	// The competitor's first hold is longer than the grace of a holder that left.
	competitor := r.franz(r.a, "competitor").SendAsync(r.record("competitor"))
	r.Until("the competitor to be put off", func() bool {
		return competitor.Done() || r.a.Metric(`penstock_lease_refusals_total{reason="grace"}`) > 0
	})
	holder.MustSend(r.record("two"))
	r.expectRefused(competitor.Wait()[0])

	holder.Close()
	r.writeAndLeave("successor")
	r.expectLog(r.topic, "one", "two", "successor")
}

// beginFiles has each of some producers write the first half of a file. finish sends the second.
func (r *claimRig) beginFiles(c client.Client, configs ...client.ProducerConfig) (halves, wholes [][]string, finish func(i int) client.Pending) {
	var producers []*client.Producer
	for i, config := range configs {
		producers = append(producers, c.Producer(r.t, config))
		records, half := r.file("files", fmt.Sprint("file", i), 0, 3)
		producers[i].MustSend(records...)
		_, whole := r.file("files", fmt.Sprint("file", i), 0, 4)
		halves, wholes = append(halves, half), append(wholes, whole)
	}
	return halves, wholes, func(i int) client.Pending {
		records, _ := r.file("files", fmt.Sprint("file", i), 3, 4)
		return producers[i].SendAsync(records...)
	}
}

func TestClaimantGetsItsOwnPartitionBackOrAnError(t *testing.T) {
	t.Parallel()
	const lapsing = "grace: 0s, restart_grace: 0s"
	awaitLapse := func(r *claimRig) {
		(&leaseRig{Scenario: r.Scenario, t: r.t, topic: r.Name("files")}).awaitLease(r.a, "")
	}
	copies := func(r *claimRig, delivery client.Delivery, ids ...string) (configs []client.ProducerConfig) {
		for _, id := range ids {
			configs = append(configs, client.ProducerConfig{Conn: leaseConn(r.a, id), Delivery: delivery})
		}
		return configs
	}
	for name, c := range map[string]struct {
		delivery client.Delivery
		ids      []string
	}{
		"idempotent": {client.Idempotent, []string{"", "", "", ""}},
		"named":      {client.DefaultDelivery, []string{"a", "b", "c", "d"}},
	} {
		t.Run(name+" claimants come back however late", func(t *testing.T) {
			r := newClaimRig(t, suite.Begin(t), 5, lapsing, "files")
			_, want, finish := r.beginFiles(suite.Client(t, client.Librdkafka), copies(r, c.delivery, c.ids...)...)
			restartInOrder(r.a)
			awaitLapse(r)
			records, values := r.file("files", "newcomer", 0, 1)
			suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: r.b.Conn()}).MustSend(records...)
			for i := range want {
				expectAllAcknowledged(t, finish(len(want)-1-i))
			}
			r.expectPartitions("files", append(want, values)...)
		})
		t.Run(name+" claimant whose partition was taken", func(t *testing.T) {
			r := newClaimRig(t, suite.Begin(t), 2, lapsing, "files")
			halves, _, finish := r.beginFiles(suite.Client(t, client.Librdkafka), copies(r, c.delivery, c.ids[0])...)
			restartInOrder(r.a)
			awaitLapse(r)
			var others []*client.Producer
			var values [2][]string
			for i := range values {
				var records []client.Record
				records, values[i] = r.file("files", fmt.Sprint("other", i), 0, 1)
				others = append(others, suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: r.b.Conn()}))
				others[i].MustSend(records...)
			}
			others[0].Close()
			others[1].Close()
			awaitLapse(r)
			(&leaseRig{t: t}).expectRefused(finish(0).Wait()[0])
			r.expectPartitions("files", values[0], append(halves[0], values[1]...))
		})
	}
	t.Run("claimants that look alike are not guessed at", func(t *testing.T) {
		r := newClaimRig(t, suite.Begin(t), 5, "", "files")
		halves, _, finish := r.beginFiles(suite.Client(t, client.Librdkafka), copies(r, client.DefaultDelivery, "", "", "", "")...)
		restartInOrder(r.a)
		for i := range halves {
			(&leaseRig{t: t}).expectRefused(finish(i).Wait()[0])
		}
		r.a.AwaitLog("cannot tell which")
		r.expectPartitions("files", halves...)
	})
}

func TestLeaseRuleCanBeRemovedUnderAnIdempotentProducerThatReconnects(t *testing.T) {
	t.Parallel()
	for name, afterwards := range map[string]string{"removed": "leases: []", "shared": "leases: [{topic: ledger-$ID, mode: shared}]", "tried": fencingConfig("enforce: false")} {
		t.Run(name, func(t *testing.T) {
			s := suite.Begin(t)
			r := &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", 1), a: s.StartProxy("leases: []")}
			producer := suite.Client(t, client.Librdkafka).Producer(t, client.ProducerConfig{Conn: r.a.Conn(), Delivery: client.Idempotent})
			var want []string
			send := func() {
				want = append(want, fmt.Sprint(len(want)))
				producer.MustSend(r.record(want[len(want)-1]))
			}
			send()
			for _, config := range []string{fencingConfig(""), afterwards, fencingConfig(""), afterwards} {
				reloads := strings.Count(r.a.Logs(), "reloaded")
				r.a.Configure(config)
				r.a.Signal(syscall.SIGHUP)
				r.Until("the reload", func() bool { return strings.Count(r.a.Logs(), "reloaded") > reloads })
				send()
				// This write is waiting when the proxy comes back, before that has read the control log.
				r.a.Stop()
				want = append(want, fmt.Sprint(len(want)))
				pending := producer.SendAsync(r.record(want[len(want)-1]))
				r.a.Start()
				expectAllAcknowledged(t, pending)
			}
			send()
			r.expectLog(r.topic, want...)
		})
	}
}
