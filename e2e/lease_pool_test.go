//go:build kafka

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// fullBatch is how many records make kafka-go's Writer send without waiting a second.
const fullBatch = 100

// poolWriter is kafka-go's Writer at its defaults. Its connections go to the proxies in turn, as through a load balancer.
func poolWriter(t *testing.T, topic, clientID string, proxies ...*harness.Proxy) (w *kafkago.Writer, exit func()) {
	t.Helper()
	port := func(addr string) int {
		_, text, _ := net.SplitHostPort(addr)
		number, _ := strconv.Atoi(text)
		return number
	}
	var dials atomic.Int64
	transport := &kafkago.Transport{ClientID: clientID, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		for _, from := range proxies {
			for id := range int32(4) {
				if port(addr) == port(from.BrokerAddr(id)) {
					return new(net.Dialer).DialContext(ctx, network, proxies[int(dials.Add(1))%len(proxies)].BrokerAddr(id))
				}
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}}
	w = &kafkago.Writer{Addr: kafkago.TCP(proxies[0].Addr), Topic: topic, Transport: transport}
	exit = sync.OnceFunc(func() {
		if err := w.Close(); err != nil {
			t.Error(err)
		}
		transport.CloseIdleConnections()
	})
	t.Cleanup(exit)
	return w, exit
}

func numberedMessages(topic, prefix string, from, count int) (messages []kafkago.Message, values []string) {
	for i := range count {
		values = append(values, fmt.Sprintf("%s%06d", prefix, from+i))
		messages = append(messages, kafkago.Message{Topic: topic, Value: []byte(values[i])})
	}
	return messages, values
}

func TestLeaseStoresEveryRecordOfAWriterThatPoolsConnections(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		scope                       string
		acks                        kafkago.RequiredAcks
		partitions, rounds, proxies int
	}{
		{"partition", kafkago.RequireNone, 9, 10, 1},
		{"topic", kafkago.RequireNone, 120, 2, 1},
		{"topic", kafkago.RequireAll, 9, 10, 1},
		{"partition", kafkago.RequireNone, 9, 10, 2},
		{"partition", kafkago.RequireAll, 9, 10, 2},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			s := suite.Begin(t)
			r := &leaseRig{Scenario: s, t: t, topic: s.Topic("ledger", int32(c.partitions))}
			var proxies []*harness.Proxy
			for range c.proxies {
				proxies = append(proxies, s.StartProxy("leases: [{topic: ledger-$ID, grace: 1h, scope: "+c.scope+"}]"))
			}
			w, exit := poolWriter(t, r.topic, "", proxies...)
			w.RequiredAcks = c.acks
			var want []string
			for round := range c.rounds + 1 {
				count := fullBatch * c.partitions
				if round == 0 {
					count = 60
				}
				messages, values := numberedMessages("", "", len(want), count)
				harness.Must(t, w.WriteMessages(s.Context(), messages...))
				want = append(want, values...)
			}
			if c.acks == kafkago.RequireAll {
				competitor, _ := poolWriter(t, r.topic, "competitor", proxies[0])
				competitor.RequiredAcks = kafkago.RequireAll
				var failures kafkago.WriteErrors
				if err := competitor.WriteMessages(s.Context(), kafkago.Message{Value: []byte("competitor")}); !errors.As(err, &failures) || !errors.Is(failures[0], kafkago.PolicyViolation) {
					t.Errorf("a Writer with another client id got %v", err)
				}
			}
			exit()

			var stored []client.Record
			s.Eventually("every record", func() error {
				stored = s.ReadAll(r.topic, client.ReadUncommitted)
				if !slices.Equal(slices.Sorted(slices.Values(client.Values(stored))), want) {
					return fmt.Errorf("%d of %d are stored", len(stored), len(want))
				}
				return nil
			})
			// With acks=0 a Writer's batches race each other to a broker too.
			for i := 1; i < len(stored) && c.acks == kafkago.RequireAll; i++ {
				if before := stored[i-1]; before.Partition == stored[i].Partition && before.Value > stored[i].Value {
					t.Fatalf("%v precedes %v", before, stored[i])
				}
			}
			if changes := proxies[0].Metric("penstock_lease_stamp_changes_total"); c.proxies == 1 && int(changes) != c.partitions {
				t.Errorf("%v generations began, want one for each partition", changes)
			}
		})
	}
}

func TestClaimTellsAPoolFromItsCopies(t *testing.T) {
	t.Parallel()
	t.Run("copies that only claim get a partition each", func(t *testing.T) {
		r := newClaimRig(t, suite.Begin(t), 3, "grace: 1h", "files")
		var want [][]string
		for i := range 3 {
			w, _ := poolWriter(t, r.claim("files"), "", r.a)
			messages, values := numberedMessages("", fmt.Sprint("copy", i), 0, fullBatch)
			harness.Must(t, w.WriteMessages(r.Context(), messages...))
			want = append(want, values)
		}
		r.expectPartitions("files", want...)
	})
	t.Run("a Writer that is busy with other topics keeps one partition", func(t *testing.T) {
		r := newClaimRig(t, suite.Begin(t), 3, "grace: 1h", "files")
		side := r.Topic("side", 12)
		w, _ := poolWriter(t, "", "", r.a)
		w.RequiredAcks = kafkago.RequireAll
		var want []string
		for range 20 {
			others, _ := numberedMessages(side, "", 0, 12*fullBatch)
			harness.Must(t, w.WriteMessages(r.Context(), others...))
			messages, values := numberedMessages(r.claim("files"), "", len(want), fullBatch)
			harness.Must(t, w.WriteMessages(r.Context(), messages...))
			want = append(want, values...)
		}
		r.expectPartitions("files", want)
	})
}

// raiseEpoch has the broker turn down the stamp of a topic's first record, as a write through another proxy would.
func raiseEpoch(t *testing.T, s *harness.Scenario, topic string) {
	t.Helper()
	reader := s.Franz(s.Direct, kgo.ConsumeTopics(topic))
	fetches := reader.PollFetches(s.Context())
	harness.Must(t, fetches.Err())
	stamped := fetches.Records()[0]
	request := &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: stamped.ProducerID, ProducerEpoch: stamped.ProducerEpoch + 1,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{stamped.Partition}}},
	}}}
	reply, err := request.RequestWith(s.Context(), reader)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(reply.Markers[0].Topics[0].Partitions[0].ErrorCode))
}

func TestClaimRepeatsAWriteWithoutAcksWhoseStampIsTurnedDown(t *testing.T) {
	r := newClaimRig(t, suite.Begin(t), 3, "grace: 1h", "files")
	w, exit := poolWriter(t, r.claim("files"), "", r.a)
	messages, values := numberedMessages("", "", 0, 4*fullBatch)
	harness.Must(t, w.WriteMessages(r.Context(), messages[:fullBatch]...))
	raiseEpoch(t, r.Scenario, r.Name("files"))
	harness.Must(t, w.WriteMessages(r.Context(), messages[fullBatch:]...))
	exit()
	r.expectPartitions("files", values)
}

func TestLeaseHoldsAWriteWithoutAcksForAsLongAsItMustWait(t *testing.T) {
	t.Parallel()
	t.Run("in line", func(t *testing.T) {
		r := loneLeaseRig(t, suite.Begin(t), "mode: wait, grace: 0s")
		holder := r.franz(r.a, "holder")
		holder.MustSend(r.record("held"))
		w, exit := poolWriter(t, r.topic, "", r.a)
		messages, values := numberedMessages("", "", 0, 2*fullBatch)
		harness.Must(t, w.WriteMessages(r.Context(), messages...))
		exit()
		r.Until("a full hold to pass", func() bool { return r.a.Metric(`penstock_lease_refusals_total{reason="waiting"}`) > 0 })
		holder.Close()
		r.expectLog(r.topic, append([]string{"held"}, values...)...)
	})
	t.Run("while its rule is rolled out", func(t *testing.T) {
		r := loneLeaseRig(t, suite.Begin(t), "")
		late := r.StartProxy("leases: [{topic: other-$ID}]")
		r.Until("the proxies to differ", func() bool { return late.Metric("penstock_control_policies_differ") == 1 })
		w, _ := poolWriter(t, r.topic, "", late)
		messages, values := numberedMessages("", "", 0, 2*fullBatch)
		harness.Must(t, w.WriteMessages(r.Context(), messages...))
		r.Until("a refusal", func() bool { return late.Metric("penstock_control_rollout_refusals_total") > 0 })
		late.Configure("leases: [{topic: ledger-$ID}]")
		late.Signal(syscall.SIGHUP)
		r.expectLog(r.topic, values...)
	})
}
