package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// routeTest is a scenario whose clients connect as conn says.
type routeTest func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn)

// directAndProxied holds a scenario to the same expectations with and without a proxy,
// so that a failure shows whether it is the proxy's. Only the long target tries every client without one.
func directAndProxied(t *testing.T, needs client.Feature, test routeTest) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) {
		direct := func(t *testing.T, s *harness.Scenario, c client.Client) { test(t, s, c, s.Direct) }
		if harness.Long {
			suite.EachClient(t, needs, direct)
		} else {
			direct(t, suite.Begin(t), suite.Clients(needs)[0])
		}
	})
	t.Run("proxied", func(t *testing.T) {
		suite.EachClient(t, needs, func(t *testing.T, s *harness.Scenario, c client.Client) {
			test(t, s, c, s.StartProxy("").Conn())
		})
	})
}

// numberedRecords returns count records for each partition, in log order, as they read back from offset first.
func numberedRecords(topic string, partitions int32, first, count int64) []client.Record {
	var records []client.Record
	for partition := range partitions {
		for offset := first; offset < first+count; offset++ {
			value := fmt.Sprintf("%d/%d", partition, offset)
			records = append(records, client.Record{Topic: topic, Partition: partition, Offset: offset, Value: value})
		}
	}
	return records
}

func expectSameRecords(t *testing.T, want, got []client.Record) {
	t.Helper()
	if diff := cmp.Diff(harness.Sorted(want), harness.Sorted(got)); diff != "" {
		t.Errorf("records differ (-want +got):\n%.4000s", diff)
	}
}

func TestRecordsArriveAsTheyWereSent(t *testing.T) {
	directAndProxied(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		topic := s.Topic("records", 3)
		sent := numberedRecords(topic, 3, 0, 20)
		sent[1].Key, sent[1].Headers = "clé", []client.Header{{Key: "trace", Value: "7"}, {Key: "unit", Value: "µs"}}
		sent[2].Key, sent[2].Value, sent[2].Tombstone = "gone", "", true
		sent[3].Value = ""
		sent[4].Value = strings.Repeat("larger than the proxy's read buffer ", 20_000)

		producer := c.Producer(t, client.ProducerConfig{Conn: conn, Delivery: client.Idempotent, Codec: "none"})
		for i, result := range producer.MustSend(sent...) {
			if result.Offset != sent[i].Offset {
				t.Errorf("record %d was acknowledged at offset %d, want %d", i, result.Offset, sent[i].Offset)
			}
		}
		producer.Close()

		expectSameRecords(t, sent, s.ReadAll(topic, client.ReadUncommitted))
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: conn, Group: s.Name("readers"), Topics: []string{topic}})
		expectSameRecords(t, sent, consumer.AwaitRecords(len(sent)))
	})
}

func TestPipelinedWritesArriveWithFewerAcknowledgements(t *testing.T) {
	directAndProxied(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		for _, delivery := range []client.Delivery{client.AcksNone, client.AcksLeader} {
			topic := s.Topic(fmt.Sprint("acks", delivery), 3)
			sent := numberedRecords(topic, 3, 0, 30)
			producer := c.Producer(t, client.ProducerConfig{Conn: conn, Delivery: delivery})
			var pending []client.Pending
			for records := range slices.Chunk(sent, 10) {
				pending = append(pending, producer.SendAsync(records...))
			}
			for _, p := range pending {
				if result := p.Wait()[0]; result.Err != nil {
					t.Fatal(result.Err)
				}
			}
			var stored []client.Record
			s.Until("the records to be stored", func() bool {
				stored = s.ReadAll(topic, client.ReadUncommitted)
				return len(stored) >= len(sent)
			})
			// Without idempotence no client promises an order.
			if diff := cmp.Diff(slices.Sorted(slices.Values(client.Values(sent))), slices.Sorted(slices.Values(client.Values(stored)))); diff != "" {
				t.Errorf("values differ (-sent +stored):\n%s", diff)
			}
			producer.Close()
		}
	})
}

func TestEveryCodecPassesUnchanged(t *testing.T) {
	directAndProxied(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		codecs := []string{"gzip", "snappy", "lz4", "zstd"} // in the order of their numbers in a batch, from 1
		if !c.Has(client.AllCodecs) {
			codecs = codecs[:1]
		}
		topic := s.Topic("codecs", 1)
		sent := numberedRecords(topic, 1, 0, int64(len(codecs)))
		for i, codec := range codecs {
			sent[i].Value = strings.Repeat(codec, 500)
			c.Producer(t, client.ProducerConfig{Conn: conn, Delivery: client.AcksAll, Codec: codec}).MustSend(sent[i])
		}

		reader := s.Franz(s.Direct, kgo.ConsumeTopics(topic))
		for i, codec := range codecs {
			fetches := reader.PollRecords(s.Context(), 1)
			harness.Must(t, fetches.Err())
			if got := fetches.Records()[0].Attrs.CompressionType(); int(got) != i+1 {
				t.Errorf("the %s batch is stored with codec %d", codec, got)
			}
		}
		consumer := c.Consumer(t, client.ConsumerConfig{Conn: conn, Group: s.Name("readers"), Topics: []string{topic}})
		expectSameRecords(t, sent, consumer.AwaitRecords(len(sent)))
	})
}

func TestOnlyCommittedTransactionsAreReadAsCommitted(t *testing.T) {
	directAndProxied(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		topic := s.Topic("transactions", 2)
		producer := c.Producer(t, client.ProducerConfig{Conn: conn, TransactionalID: s.Name("writer")})
		// Each transaction takes three offsets for its records and one for its marker.
		first, aborted, last := numberedRecords(topic, 2, 0, 3), numberedRecords(topic, 2, 4, 3), numberedRecords(topic, 2, 8, 3)
		for _, transaction := range []struct {
			records []client.Record
			end     func() error
		}{{first, producer.Commit}, {aborted, producer.Abort}, {last, producer.Commit}} {
			harness.Must(t, producer.Begin())
			producer.MustSend(transaction.records...)
			harness.Must(t, transaction.end())
		}

		for isolation, want := range map[client.Isolation][]client.Record{
			client.ReadCommitted:   slices.Concat(first, last),
			client.ReadUncommitted: slices.Concat(first, aborted, last),
		} {
			consumer := c.Consumer(t, client.ConsumerConfig{
				Conn: conn, Group: s.Name(string(isolation)), Topics: []string{topic}, Isolation: isolation,
			})
			expectSameRecords(t, want, consumer.AwaitRecords(len(want)))
		}
	})
}

func TestConsumersAssignPartitionsByHand(t *testing.T) {
	directAndProxied(t, client.ManualAssignment, func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		topic := s.Topic("assigned", 3)
		sent := numberedRecords(topic, 3, 0, 5)
		suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct}).MustSend(sent...)
		consumer := c.Consumer(t, client.ConsumerConfig{
			Conn: conn, Assign: []client.Partition{{Topic: topic, Partition: 0}, {Topic: topic, Partition: 1}},
		})
		expectSameRecords(t, sent[:10], consumer.AwaitRecords(10))
		consumer.Close()
	})
}

func TestEagerGroupsRebalanceAndResume(t *testing.T) {
	directAndProxied(t, client.Any, groupRebalancesAndResumes(client.EagerProtocol))
}

func TestCooperativeGroupsRebalanceAndResume(t *testing.T) {
	directAndProxied(t, client.Cooperative, groupRebalancesAndResumes(client.CooperativeProtocol))
}

func TestKIP848GroupsRebalanceAndResume(t *testing.T) {
	directAndProxied(t, client.KIP848, groupRebalancesAndResumes(client.KIP848Protocol))
}

// groupRebalancesAndResumes has two members share a topic. One commits and leaves, and the other goes on from there.
func groupRebalancesAndResumes(protocol client.Protocol) routeTest {
	return func(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn) {
		topic := s.Topic("shared", 4)
		member := client.ConsumerConfig{
			Conn: conn, Group: s.Name("members"), Topics: []string{topic},
			Protocol: protocol, SessionTimeout: 30 * time.Second, ManualCommit: true,
		}
		leaver := c.Consumer(t, member)
		leaver.AwaitAssignment(4)
		stayer := c.Consumer(t, member)
		stayer.AwaitAssignment(2)
		leaver.AwaitAssignment(2)

		producer := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: s.Direct})
		before, after := numberedRecords(topic, 4, 0, 5), numberedRecords(topic, 4, 5, 5)
		producer.MustSend(before...)
		expectSameRecords(t, before, append(leaver.AwaitRecords(10), stayer.AwaitRecords(10)...))
		harness.Must(t, leaver.Commit())
		harness.Must(t, stayer.Commit())
		leaver.Close()

		stayer.AwaitAssignment(4)
		producer.MustSend(after...)
		expectSameRecords(t, after, stayer.AwaitRecords(30)[10:])
	}
}
