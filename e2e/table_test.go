package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const tableConfig = `
cluster: {heartbeat_timeout: 5s}
sow:
  - name: prices-$ID
  - name: orders.sow-$ID
    source: orders-$ID
    key: [/id]
`

// tableFixture has both kinds of table on two proxies.
type tableFixture struct {
	*harness.Scenario
	t                      *testing.T
	prices, orders, latest string
	proxies                []*harness.Proxy
	writer                 *client.Producer
}

func beginTables(t *testing.T, s *harness.Scenario) *tableFixture {
	// With a lag, the broker's cleaner cannot be what removes old values.
	fixture := &tableFixture{
		Scenario: s, t: t, latest: s.Name("orders.sow"), orders: s.Topic("orders", 3), writer: tableWriter(t, s.Direct, ""),
		prices:  s.Topic("prices", 3, "cleanup.policy=compact", "min.compaction.lag.ms=3600000"),
		proxies: []*harness.Proxy{s.StartProxy(tableConfig), s.StartProxy(tableConfig)},
	}
	fixture.awaitCurrent(fixture.proxies...)
	s.AwaitTopic(fixture.latest)
	return fixture
}

func (s *tableFixture) awaitCurrent(proxies ...*harness.Proxy) {
	s.t.Helper()
	for _, p := range proxies {
		p.AwaitStatus("/v1/sow/"+s.prices+"?limit=0", 200)
		p.AwaitStatus("/v1/sow/"+s.latest+"?limit=0", 200)
	}
}

func tableWriter(t *testing.T, conn client.Conn, transactionalID string) *client.Producer {
	return suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: conn, TransactionalID: transactionalID})
}

func (s *tableFixture) writeAborted(records ...client.Record) {
	s.t.Helper()
	producer := tableWriter(s.t, s.Direct, s.Name("aborter"))
	harness.Must(s.t, producer.Begin())
	producer.MustSend(records...)
	harness.Must(s.t, producer.Abort())
}

func (s *tableFixture) order(id, version int) client.Record {
	return client.Record{Topic: s.orders, Partition: int32(id % 3), Value: fmt.Sprintf(`{"id":%d,"version":%d}`, id, version)}
}

// tableCompacted is what a snapshot of a log must hold: each key's last record,
// but of the tombstones only one that ends its partition.
func tableCompacted(log []client.Record) []client.Record {
	last, ends := map[string]client.Record{}, map[int32]int64{}
	for _, r := range log {
		r.Headers = withoutProgress(r.Headers)
		last[r.Key], ends[r.Partition] = r, r.Offset
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(last)), func(r client.Record) bool { return r.Tombstone && r.Offset != ends[r.Partition] })
}

// withoutProgress leaves out the header that a maintainer puts on some rows, and a snapshot lacks.
func withoutProgress(headers []client.Header) (kept []client.Header) {
	for _, header := range headers {
		if header.Key != "penstock-progress" {
			kept = append(kept, header)
		}
	}
	return kept
}

func tableRecordsOf(topic string, records []client.Record) []client.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r client.Record) bool { return r.Topic != topic })
}

// fill gives prices a partition of several chunks, one that ends in a tombstone,
// and one that ends in an aborted transaction.
func (s *tableFixture) fill() {
	var records []client.Record
	for version := range 3 {
		for key := range 150 {
			value := fmt.Sprint(version, strings.Repeat(" wide", 1+version/2*3500))
			headers := []client.Header{{Key: "version", Value: fmt.Sprint(version)}}
			records = append(records, client.Record{Topic: s.prices, Key: fmt.Sprint("wide", key), Value: value, Headers: headers})
		}
		for id := range 30 {
			records = append(records, s.order(id, version),
				client.Record{Topic: s.prices, Partition: int32(1 + id%2), Key: fmt.Sprint("k", id), Value: fmt.Sprint(version)})
		}
	}
	s.writer.MustSend(append(records,
		client.Record{Topic: s.prices, Partition: 1, Key: "k0", Tombstone: true},
		client.Record{Topic: s.prices, Partition: 1, Key: "k2", Tombstone: true},
		client.Record{Topic: s.orders, Partition: 1, Key: "1", Tombstone: true},
	)...)
	s.writeAborted(s.order(2, -1), s.order(99, -1), client.Record{Topic: s.prices, Partition: 2, Key: "k1", Value: "aborted"})
	s.Eventually("the abort to reach every partition", func() error {
		stable, stableErr := s.Admin.ListCommittedOffsets(s.Context(), s.prices)
		ends, endErr := s.Admin.ListEndOffsets(s.Context(), s.prices)
		if at, end := stable[s.prices][2].Offset, ends[s.prices][2].Offset; at != end {
			return fmt.Errorf("stable up to %d of %d", at, end)
		}
		return errors.Join(stableErr, endErr)
	})
	s.awaitCurrent(s.proxies...)
}

func (s *tableFixture) committed() []client.Record {
	return slices.Concat(s.ReadAll(s.prices, client.ReadCommitted), s.ReadAll(s.latest, client.ReadCommitted))
}

func TestTablesGiveEachKeyOnceAndThenEveryUpdate(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, scenario *harness.Scenario, c client.Client) {
		s := beginTables(t, scenario)
		s.fill()
		plain := s.Topic("plain", 1)
		unchanged := []client.Record{{Topic: plain, Key: "k", Value: "1"}, {Topic: plain, Key: "k", Value: "2", Offset: 1}}
		s.writer.MustSend(unchanged...)
		before := s.committed()
		want := slices.Concat(tableCompacted(tableRecordsOf(s.prices, before)), tableCompacted(tableRecordsOf(s.latest, before)), unchanged)

		var consumers []*client.Consumer
		for i, isolation := range []client.Isolation{client.ReadUncommitted, client.ReadCommitted} {
			consumers = append(consumers, c.Consumer(t, client.ConsumerConfig{
				Conn: s.proxies[i].Conn(), Group: s.Name(string(isolation)), Topics: []string{s.prices, s.latest, plain}, Isolation: isolation,
			}))
		}
		expect := func() {
			t.Helper()
			for _, consumer := range consumers {
				got := consumer.AwaitRecords(len(want))
				for _, topic := range []string{s.prices, s.latest, plain} {
					expectSameRecords(t, tableRecordsOf(topic, want), tableRecordsOf(topic, got))
				}
			}
		}
		expect()
		for _, isolation := range []client.Isolation{client.ReadUncommitted, client.ReadCommitted} {
			s.awaitNoLag(s.Name(string(isolation)), 0, 1)
		}

		// This is what a maintainer leaves behind when it is killed.
		s.writeAborted(client.Record{Topic: s.latest, Key: "2", Value: "aborted"})
		var updates []client.Record
		for i := range 12 {
			updates = append(updates, s.order(i%6, 10+i), client.Record{Topic: s.prices, Partition: int32(i % 3), Key: fmt.Sprint("live", i%3), Value: fmt.Sprint(i)})
		}
		s.writer.MustSend(append(updates, client.Record{Topic: s.orders, Key: "0", Tombstone: true})...)
		s.awaitCurrent(s.proxies[0])
		s.Until("the updates to be stable", func() bool { return len(s.committed()) == len(before)+len(updates)+1 })
		want = append(want, slices.DeleteFunc(s.committed(), func(r client.Record) bool {
			return slices.ContainsFunc(before, func(b client.Record) bool {
				return b.Topic == r.Topic && b.Partition == r.Partition && b.Offset == r.Offset
			})
		})...)
		expect()
		for i, consumer := range consumers {
			if errs := consumer.Errors(); len(errs) > 0 {
				t.Errorf("consumer %d reported %v", i, errs)
			}
		}
	})
}

func (s *tableFixture) awaitNoLag(group string, partitions ...int32) {
	s.t.Helper()
	s.Eventually(group+" to commit to the end", func() error {
		ends, endErr := s.Admin.ListEndOffsets(s.Context(), s.prices)
		committed, err := s.Admin.FetchOffsets(s.Context(), group)
		for _, partition := range partitions {
			if at, end := committed[s.prices][partition].At, ends[s.prices][partition].Offset; at != end {
				err = errors.Join(err, fmt.Errorf("partition %d is at %d of %d", partition, at, end))
			}
		}
		return errors.Join(err, endErr)
	})
}

func tableTake(t *testing.T, s *harness.Scenario, consumer *kgo.Client, count int) (described []string) {
	t.Helper()
	for len(described) < count {
		fetches := consumer.PollFetches(s.Context())
		harness.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			described = append(described, fmt.Sprint(string(r.Key), r.Offset, r.Timestamp.UnixMilli(), r.Attrs.TimestampType()))
		}
	}
	return described
}

func TestTablesStartAtTheLogStartInALiveSessionAndKeepAppendTimes(t *testing.T) {
	s := suite.Begin(t)
	topic := s.Topic("prices", 1, "cleanup.policy=compact,delete", "message.timestamp.type=LogAppendTime")
	p := s.StartProxy("sow: [{name: prices-$ID}]")
	writer := tableWriter(t, s.Direct, "")
	for _, key := range []string{"cut", "a", "a", "b", "b", "c"} {
		writer.MustSend(client.Record{Topic: topic, Key: key, Value: "v"})
	}
	p.AwaitStatus("/v1/sow/"+topic+"/keys/cut", 200)
	var cut kadm.Offsets
	cut.AddOffset(topic, 0, 1, -1)
	deleted, err := s.Admin.DeleteRecords(s.Context(), cut)
	harness.Must(t, errors.Join(err, deleted.Error()))

	direct := tableTake(t, s, s.Franz(s.Direct, kgo.ConsumeTopics(topic)), 5)
	want := []string{direct[1], direct[3], direct[4]}

	// The table joins a session that the broker already holds, and is read again after a seek.
	plain := s.Topic("plain", 1)
	consumer := s.Franz(p.Conn(), kgo.ConsumeTopics(plain), kgo.FetchMaxWait(100*time.Millisecond))
	for range 3 {
		writer.MustSend(client.Record{Topic: plain, Value: "v"})
		tableTake(t, s, consumer, 1)
	}
	consumer.AddConsumeTopics(topic)
	for range 2 {
		if got := tableTake(t, s, consumer, 3); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		consumer.SetOffsets(map[string]map[int32]kgo.EpochOffset{topic: {0: {Epoch: -1, Offset: 1}}})
	}
	if status, body := p.HTTP("GET", "/v1/sow/"+topic+"/keys/cut", ""); status != 404 {
		t.Errorf("a row below the log start gave %d %s", status, body)
	}
}
