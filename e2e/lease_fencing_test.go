//go:build kafka

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/control"
	"penstock/internal/kafka"
)

func fencingConfig(more string) string {
	return fmt.Sprintf("leases: [{topic: 'ledger*-$ID', mode: fence, %s}]", more)
}

// newFencingRig has two proxies on which a newcomer takes over at once.
func newFencingRig(t *testing.T, s *harness.Scenario, more string) *leaseRig {
	t.Helper()
	return &leaseRig{s, t, s.Topic("ledger", 1), s.StartProxy(fencingConfig(more)), s.StartProxy(fencingConfig(more))}
}

// fencingLate is large enough for its request to stream.
func fencingLate() string { return "late" + strings.Repeat(".", 8<<10) }

// stall writes a0 and a1, and leaves a third batch half sent. The proxy has judged
// and stamped it, so it is in flight as if the proxy had frozen.
func (w *fencingWire) stall(id int64, epoch int16) (thaw func(want error)) {
	w.t.Helper()
	w.write(id, epoch, 0, "a0", nil)
	finish := w.wire.Stall(w.request(id, epoch, 1, "a1"), w.request(id, epoch, 2, fencingLate()))
	w.expect("a1", nil)
	return func(want error) {
		w.t.Helper()
		finish()
		w.expect("late", want)
	}
}

func (r *leaseRig) transactional(p *harness.Proxy, id string) leaseWriter {
	config := client.ProducerConfig{Conn: leaseConn(p, id), TransactionalID: r.Name(id)}
	return leaseWriter{suite.Client(r.t, client.FranzGo).Producer(r.t, config), r, true}
}

func TestLeaseFencingStopsAWriteInFlight(t *testing.T) {
	r := newFencingRig(t, suite.Begin(t), "")
	for _, old := range []string{"plain", "idempotent"} {
		for _, successor := range []string{"stamped", "transactional"} {
			r.topic = r.Topic("ledger."+old+"."+successor, 1)
			id := map[string]int64{"plain": -1, "idempotent": r.sequencer().id}[old]
			thaw := r.fencingLeader(r.a.Addr).stall(id, 0)
			if successor == "stamped" {
				r.franz(r.b, "next").MustSend(r.record("b0"))
			} else {
				r.transactional(r.b, old).mustWrite("b0")
			}
			thaw(kerr.NotEnoughReplicas)
			r.expectLog(r.topic, "a0", "a1", "b0")
		}
	}
}

func TestLeaseWithoutFencingLetsAWriteInFlightLand(t *testing.T) {
	r := newFencingRig(t, suite.Begin(t), "fencing: false")
	thaw := r.fencingLeader(r.a.Addr).stall(-1, 0)
	r.franz(r.b, "next").MustSend(r.record("b0"))
	thaw(nil)
	r.expectLog(r.topic, "a0", "a1", "b0", fencingLate())
}

func TestLeaseFencingEndsATransactionalHolderThatMayStillWrite(t *testing.T) {
	r := newFencingRig(t, suite.Begin(t), "")
	const fenced = "penstock_lease_transactions_fenced_total"
	direct := r.Franz(r.Direct, kgo.TransactionalID(r.Name("old")))
	id, epoch, err := direct.ProducerID(r.Context())
	harness.Must(t, err)
	add := kmsg.AddPartitionsToTxnRequest{
		TransactionalID: r.Name("old"), ProducerID: id, ProducerEpoch: epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: r.topic, Partitions: []int32{0}}},
	}
	added, err := add.RequestWith(r.Context(), direct)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(added.Topics[0].Partitions[0].ErrorCode))
	old := r.fencingLeader(r.a.Addr)
	old.transactionalID = &add.TransactionalID
	thaw := old.stall(id, epoch)

	r.transactional(r.b, "next").mustWrite("b0")
	thaw(kerr.InvalidProducerEpoch)
	sameID := r.transactional(r.b, "next")
	sameID.mustWrite("b1")
	r.expectLog(r.topic, "a0", "a1", "b0", "b1")
	r.Until("only the successor's records to be committed", func() bool {
		return slices.Equal(client.Values(r.ReadAll(r.topic, client.ReadCommitted)), []string{"b0", "b1"})
	})
	if got := r.b.Metric(fenced); got != 1 {
		t.Errorf("%v ids were fenced, want only the old holder's", got)
	}

	// An id that left one partition cleanly goes on undisturbed on another.
	first, second := r.Topic("ledger.first", 1), r.Topic("ledger.second", 1)
	r.topic = first
	worker := r.transactional(r.a, "worker")
	worker.mustWrite("w0")
	worker.Close()
	r.awaitLease(r.b, "grace", "")
	worker, r.topic = r.transactional(r.a, "worker"), second
	worker.mustWrite("w1")
	r.franz(r.b, "other").MustSend(client.Record{Topic: first, Value: "o"})
	worker.mustWrite("w2")
	if got := r.b.Metric(fenced); got != 1 {
		t.Errorf("%v ids were fenced, want the worker's spared", got)
	}
}

// ageStamp moves a partition's first epoch close to the last, in the control log.
func (r *leaseRig) ageStamp() {
	r.t.Helper()
	own, err := kafka.New(kafka.Config{Brokers: strings.Split(r.Direct.Bootstrap, ","), Name: r.ID, Logger: zap.NewNop()})
	harness.Must(r.t, err)
	defer own.Close()
	log := control.New(control.Config{Cluster: own, Logger: zap.NewNop()})
	log.Configure(control.Policy{Fingerprint: "test"})
	ctx, stop := context.WithCancel(r.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = log.Run(ctx) // it fails only by never becoming a member
	}()
	defer func() { stop(); <-ended }()
	r.Until("the control log", func() bool { _, ok := log.Self(); return ok })
	key := "stamp/" + r.topic + "/0"
	entry, _ := log.State().Get(key)
	_, err = log.Apply(ctx, control.Command{Put: []control.Put{{Key: key, Value: strings.Replace(entry.Value, `"epoch":0`, `"epoch":32765`, 1)}}})
	harness.Must(r.t, err)
}

// stamps lists the producers that the broker has for the topic, by id.
func (r *leaseRig) stamps() []kadm.DescribedProducer {
	r.t.Helper()
	described, err := r.Admin.DescribeProducers(r.Context(), kadm.TopicsSet{r.topic: {0: {}}})
	harness.Must(r.t, errors.Join(err, described[r.topic].Partitions[0].Err))
	return described.SortedProducers()
}

func TestLeaseFencingHoldsWhenTheEpochRunsOut(t *testing.T) {
	r := newFencingRig(t, suite.Begin(t), "")
	r.franz(r.a, "first").MustSend(r.record("first"))
	r.ageStamp()
	thaw := r.fencingLeader(r.a.Addr).stall(-1, 0)
	r.franz(r.b, "next").MustSend(r.record("b0"))
	thaw(kerr.NotEnoughReplicas)
	r.expectLog(r.topic, "first", "a0", "a1", "b0")
	stamps := r.stamps()
	if len(stamps) != 2 || min(stamps[0].ProducerEpoch, stamps[1].ProducerEpoch) != 0 || max(stamps[0].ProducerEpoch, stamps[1].ProducerEpoch) != 32767 {
		t.Errorf("the broker has %+v, want a retired producer id and a new one", stamps)
	}
}

// Each change falls in the middle of a pipelined burst.
func TestLeaseFencingComesAndGoesUnderALiveProducer(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", 1), a: s.StartProxy("leases: []")}
		producer := c.Producer(t, client.ProducerConfig{Conn: r.a.Conn(), Delivery: client.Idempotent})
		want := []string{"first"}
		producer.MustSend(r.record("first"))
		for _, config := range []string{fencingConfig(""), fencingConfig("fencing: false"), fencingConfig(""), "leases: []"} {
			reloads := strings.Count(r.a.Logs(), "reloaded")
			r.a.Configure(config)
			r.a.Signal(syscall.SIGHUP)
			for done := false; !done; {
				done = strings.Count(r.a.Logs(), "reloaded") > reloads
				var sent []client.Pending
				for range 5 {
					want = append(want, fmt.Sprint(len(want)))
					sent = append(sent, producer.SendAsync(r.record(want[len(want)-1])))
				}
				for _, pending := range sent {
					if err := pending.Wait()[0].Err; err != nil {
						t.Fatalf("under %s: %v", config, err)
					}
				}
			}
		}
		r.expectLog(r.topic, want...)
		if stamps := r.stamps(); len(stamps) != 2 {
			t.Errorf("the broker has %+v, want the client's producer id and the partition's", stamps)
		}
	})
}

// A write behind the proxy's back raises the epoch, and the holder has to get past that.
func TestLeaseFencingErrorsWedgeNoClient(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := &leaseRig{Scenario: s, t: t, a: s.StartProxy(leaseConfig("1h"))}
		for name, delivery := range map[string]client.Delivery{"plain": client.AcksAll, "idempotent": client.Idempotent} {
			r.topic = s.Topic("ledger."+name, 1)
			producer := c.Producer(t, client.ProducerConfig{Conn: r.a.Conn(), Delivery: delivery})
			producer.MustSend(r.record("1"))
			rejections := r.a.Metric("penstock_lease_stamp_rejections_total")
			r.fencingDirect().write(r.stamps()[0].ProducerID, 1, 0, "direct", nil)
			producer.MustSend(r.record("2"))
			producer.MustSend(r.record("3"))
			r.expectLog(r.topic, "1", "direct", "2", "3")
			if r.a.Metric("penstock_lease_stamp_rejections_total") == rejections {
				t.Error("no stamp was rejected, so this run shows nothing")
			}
			producer.Close()
		}
	})
}
