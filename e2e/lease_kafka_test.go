//go:build kafka

package e2e

import (
	"errors"
	"hash/crc32"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// By default half of the clients are idempotent and half are plain.
func TestLeaseOutlastsALeaderMoveARestartAndAKill(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newLeaseRig(t, s, "1h")
		s.Place(r.topic, 0, 1, 2, 3)
		holder, competitor := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.a, "holder")}), r.franz(r.b, "competitor")
		holder.MustSend(r.record("start"))
		r.expectLog(r.topic, "start") // with acks=1, a leader move could lose it until then
		granted := r.awaitLease(r.b, "held")
		for _, upset := range []struct {
			name string
			do   func()
		}{
			{"move", func() { s.Place(r.topic, 0, 2, 3, 1) }},
			{"restart", func() { r.a.Stop(); r.a.Start() }},
			{"kill", func() { r.a.Kill(); r.a.Start() }},
		} {
			upset.do()
			holder.MustSend(r.record(upset.name))
			r.expectRefused(competitor.Send(r.record("refused")))
			if now := r.awaitLease(r.b, "held"); now != granted {
				t.Fatalf("after the %s, the lease is %+v and not %+v", upset.name, now, granted)
			}
		}
		r.expectLog(r.topic, "start", "move", "restart", "kill")
	})
}

// KafkaJS rewinds the sequences of every partition in a failed request. Had the
// open topic's batch been forwarded, the broker would take the next for its
// duplicate, acknowledge it and drop it.
func TestLeaseRefusalLosesNothingThatSharesItsRequest(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newLeaseRig(t, s, "1h")
		open := s.Topic("open", 1)
		s.Place(open, 0, 1, 2, 3)
		s.Place(r.topic, 0, 1, 2, 3)
		r.franz(r.a, "holder").MustSend(r.record("held"))
		newcomer := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.b, "newcomer"), Delivery: client.Idempotent, Linger: 200 * time.Millisecond})
		newcomer.MustSend(client.Record{Topic: open, Value: "before"})

		results := newcomer.SendAsync(client.Record{Topic: open, Value: "beside"}, r.record("refused")).Wait()
		r.expectRefused(results[1])
		t.Logf("the record beside the refused one: %v", results[0].Err)
		want := []string{"before"}
		if results[0].Err == nil {
			want = append(want, "beside")
		}
		if c.Name != client.KafkaPython { // which does not recover from a failed batch
			newcomer.MustSend(client.Record{Topic: open, Value: "after"})
			want = append(want, "after")
		}
		r.expectLog(open, want...)
		r.expectLog(r.topic, "held")
	})
}

// The first batch is held and then told to retry, with the second pipelined
// behind it. Had the second been let in when the lease came free, librdkafka
// would take its acknowledgement to cover the first.
func TestLeaseComingFreeLetsNoBatchJumpTheQueue(t *testing.T) {
	r := newLeaseRig(t, suite.Begin(t), "1h")
	holder := r.franz(r.a, "holder")
	holder.MustSend(r.record("held"))
	holder.Close()
	r.awaitLease(r.b, "grace")

	newcomer := suite.Client(t, client.Librdkafka).Producer(t, client.ProducerConfig{Conn: r.b.Conn(), Delivery: client.Idempotent})
	first := newcomer.SendAsync(r.record("first"))
	r.Until("the first batch to be held", func() bool { return r.b.Metric("penstock_lease_pending_requests") == 1 })
	second := newcomer.SendAsync(r.record("second"))
	r.Until("the hold to end", func() bool { return r.b.Metric("penstock_lease_refusals_total", `reason="grace"`) > 0 })
	r.b.Configure(leaseConfig("0s"))
	r.b.Signal(syscall.SIGHUP)

	for _, result := range slices.Concat(first.Wait(), second.Wait()) {
		if result.Err != nil {
			t.Error(result.Err)
		}
	}
	r.expectLog(r.topic, "held", "first", "second")
	if r.b.Metric("penstock_lease_refusals_total", `reason="sequence"`) == 0 {
		t.Error("the second batch was not pipelined, so this run shows nothing")
	}
}

// leaseSequencer writes batches with chosen sequence numbers, each time on a new
// connection, which stays open until the test ends or hangUp is called.
type leaseSequencer struct {
	*leaseRig
	id              int64
	transactionalID *string
	connections     []*kgo.Client
}

func (r *leaseRig) sequencer() *leaseSequencer {
	r.t.Helper()
	id, _, err := r.Franz(r.Direct).ProducerID(r.Context())
	harness.Must(r.t, err)
	return &leaseSequencer{leaseRig: r, id: id}
}

func (q *leaseSequencer) write(p *harness.Proxy, sequence int32, value string, want error) {
	q.t.Helper()
	var batch kmsg.RecordBatch
	harness.Must(q.t, batch.ReadFrom(harness.Batch([]byte(value))))
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = q.id, 0, sequence
	request := kmsg.NewPtrProduceRequest()
	if request.TransactionID = q.transactionalID; q.transactionalID != nil {
		batch.Attributes = 1 << 4
	}
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	topics, err := q.Admin.ListTopics(q.Context(), q.topic)
	harness.Must(q.t, err)
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: q.topic, TopicID: topics[q.topic].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}},
	}}
	connection := q.Franz(p.Conn(), kgo.ProduceRequestTimeout(client.Patience))
	q.connections = append(q.connections, connection)
	reply, err := request.RequestWith(q.Context(), connection.Broker(int(topics[q.topic].Partitions[0].Leader)))
	harness.Must(q.t, err)
	if got := kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode); !errors.Is(got, want) {
		q.t.Fatalf("%s: got %v, want %v", value, got, want)
	}
}

func (q *leaseSequencer) hangUp() {
	for _, connection := range q.connections {
		connection.Close()
	}
}

func TestLeaseKeepsSequencesStraightAcrossProxies(t *testing.T) {
	r := newLeaseRig(t, suite.Begin(t), "0s")
	ann, bob := r.sequencer(), r.sequencer()
	ann.write(r.a, 0, "a0", nil)
	ann.write(r.b, 1, "a1", nil)
	bob.write(r.b, 0, "b0", kerr.PolicyViolation)
	ann.hangUp()
	r.awaitLease(r.a, "")

	bob.write(r.a, 1, "b1", kerr.NotEnoughReplicas)
	bob.write(r.a, 0, "b0", nil)
	bob.write(r.b, 1, "b1", nil)

	// Ann retries a batch whose acknowledgement she missed.
	ann.write(r.b, 1, "a1", nil)
	ann.write(r.b, 2, "a2", kerr.PolicyViolation)
	r.expectLog(r.topic, "a0", "a1", "b0", "b1")
}

func TestLeaseFollowsATransactionalIDButNotAClaimToIt(t *testing.T) {
	r := newLeaseRig(t, suite.Begin(t), "1h")
	start := func(p *harness.Proxy, clientID string) leaseWriter {
		config := client.ProducerConfig{Conn: leaseConn(p, clientID), TransactionalID: r.Name("tx")}
		return leaseWriter{suite.Client(t, client.FranzGo).Producer(t, config), r, true}
	}
	start(r.a, "old").mustWrite("old")
	mistaken := r.sequencer()
	mistaken.transactionalID = new(r.Name("tx"))
	mistaken.write(r.b, 0, "mistaken", kerr.PolicyViolation)
	start(r.b, "new").mustWrite("new")
	r.expectLog(r.topic, "old", "new")
}
