package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/wire/records"
)

func TestRoutesShareAProducerAndARefusingSinkHoldsUpOnlyItsWriters(t *testing.T) {
	const config = `
leases: [{topic: closed-$ID, mode: shared, principals: ["Route:ALLOWED-$ID"]}]
routes:
  - name: route-$ID
    source: in-$ID
    on_sink_down: {max_backoff: 200ms}
    rules: [{all: [/closed = true], to: {kafka: {topic: closed-$ID}}}, {to: {kafka: {topic: out-$ID}}}]
  - {name: other-$ID, source: in-$ID, rules: [{all: [/closed IS NULL], to: {kafka: {topic: out-$ID}}}]}
`
	s := suite.Begin(t)
	source, out, closed := s.Topic("in", 3), s.Topic("out", 1), s.Topic("closed", 1)
	p := s.StartProxy(strings.Replace(config, "ALLOWED", "other", 1))
	// They are too much to be kept while the sink is down.
	var held []string
	for i := range 100 {
		held = append(held, fmt.Sprintf(`{"closed":true,"n":%d,"pad":"%01000d"}`, i, 0))
	}
	writer := newStreamWriter(t, s, source, "").write(0, held...)
	awaitRoute(s, p, "the sink to be down", func(r routeStatus) bool { return r.Error != "" && r.Lag == 100 })
	writer.write(1, "x").write(2, "x")
	awaitRoute(s, p, "the other partitions", func(r routeStatus) bool { return r.handled() == 2 })
	s.Until("both routes' output", func() bool { return valuesByPartition(s, out) == "map[0:[x x x x]]" })
	reader, producers := s.Franz(s.Direct, kgo.ConsumeTopics(out)), []int64{}
	for written := len(s.ReadAll(out, client.ReadUncommitted)); len(producers) < written; {
		fetches := reader.PollFetches(s.Context())
		harness.Must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { producers = append(producers, r.ProducerID) })
	}
	if slices.Min(producers) != slices.Max(producers) {
		t.Errorf("two routes of three partitions wrote as the producers %v", producers)
	}
	p.Configure(strings.Replace(config, "ALLOWED", "route", 1))
	awaitHandled(s, p, 102, closed)
	expectCommitted(t, s, closed, held...)
}

func TestALeaseFollowsARoutedPartitionToAnotherProxy(t *testing.T) {
	const config = `
leases: [{topic: out-$ID, grace: 1h}]
routes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: out-$ID, partitioning: exclusive}}}]}]
`
	s := suite.Begin(t)
	source, out, first := s.Topic("in", 2), s.Topic("out", 2), s.StartProxy(config)
	writer := newStreamWriter(t, s, source, "").write(0, "a").write(1, "A")
	awaitHandled(s, first, 2)
	second := s.StartProxy(config)
	awaitRoute(s, second, "a partition to move", func(r routeStatus) bool {
		return r.Partitions[0].Owner != r.Partitions[1].Owner && r.Partitions[0].Owner != "" && r.Partitions[1].Owner != ""
	})
	writer.write(0, "b").write(1, "B")
	awaitHandled(s, second, 4, out)
	if got := valuesByPartition(s, out); got != "map[0:[a b] 1:[A B]]" {
		t.Errorf("the partitions have %s", got)
	}
}

func TestARouteCountsFromZeroAndShowsItsLagBehindAnOpenTransaction(t *testing.T) {
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1), s.Topic("out", 1), s.StartProxy(copyRoute)
	_, metrics := p.HTTP(http.MethodGet, "/metrics", "")
	for _, series := range []string{
		`records_total{route="%s",rule="rule-1"}`, `unrouted_records_total{fate="ignored",route="%s"}`, `unrouted_records_total{fate="rolled_back",route="%s"}`,
		`failures_total{kind="sink",route="%s"}`, `skipped_offsets_total{route="%s"}`,
	} {
		if line := fmt.Sprintf("penstock_route_"+series+" 0\n", s.Name("route")); !strings.Contains(metrics, line) {
			t.Errorf("there is no %s", line)
		}
	}
	open := newStreamWriter(t, s, source, "open").write(0, "late")
	newStreamWriter(t, s, source, "").write(0, "a", "b")
	awaitRoute(s, p, "the lag", func(r routeStatus) bool { return r.Lag == 3 })
	s.Until("the metric", func() bool { return p.Metric("penstock_route_lag") == 3 })
	open.end(kgo.TryCommit)
	awaitHandled(s, p, 3, out)
	s.Until("the metric to fall", func() bool { return p.Metric("penstock_route_lag") == 0 })
}

func TestARouteKeepsATimestampInMicroseconds(t *testing.T) {
	const anyTime, micros = "message.timestamp.after.max.ms=9223372036854775807", 1_800_000_000_000_000
	s := suite.Begin(t)
	source, out, p := s.Topic("in", 1, anyTime), s.Topic("out", 1, anyTime), s.StartProxy(copyRoute)
	// franz-go's own codec would overflow.
	batch, _ := records.Append(nil, kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}, []*kgo.Record{{Timestamp: time.UnixMilli(micros)}}, 1000)
	described, err := s.Admin.ListTopics(s.Context(), source)
	harness.Must(t, err)
	produce := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: source, TopicID: s.TopicID(source), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}}
	_, err = produce.RequestWith(s.Context(), s.Franz(s.Direct).Broker(int(described[source].Partitions[0].Leader)))
	harness.Must(t, err)
	awaitHandled(s, p, 1, out)
	found, err := s.Admin.ListOffsetsAfterMilli(s.Context(), micros, out)
	if got, _ := found.Lookup(out, 0); err != nil || got.Offset != 0 || got.Timestamp != micros {
		t.Errorf("the copy is at %+v (%v)", got, err)
	}
}

func TestARouteFitsRolledBackRecordsToASmallErrorsTopic(t *testing.T) {
	s := suite.Begin(t)
	source, errorsTopic := s.Topic("in", 1), s.Name("route")+".errors"
	_, err := s.Admin.CreateTopic(s.Context(), 1, -1, map[string]*string{"max.message.bytes": new("8192")}, errorsTopic)
	harness.Must(t, err)
	s.AwaitTopic(errorsTopic)
	p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, default: rollback, rules: [{all: [/n > 0], to: {discard: true}}]}]`)
	fitting := slices.Repeat([]string{strings.Repeat("x", 3000)}, 5)
	newStreamWriter(t, s, source, "").write(0, append(fitting, strings.Repeat("x", 8100))...)
	awaitHandled(s, p, 6, errorsTopic)
	expectCommitted(t, s, errorsTopic, append(fitting, "")...)
}

func TestARecordOverTheReadBudgetStopsItsPartitionUntilThatIsRaised(t *testing.T) {
	const config = `
cluster: {read_memory_bytes: 4MiB}
routes: [{name: route-$ID, source: in-$ID, rules: [{to: {discard: true}}]}]
`
	s := suite.Begin(t)
	source, p := s.Topic("in", 2), s.StartProxy(config)
	writer := s.Franz(s.Direct, kgo.ProducerBatchMaxBytes(8<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	harness.Must(t, writer.ProduceSync(s.Context(), &kgo.Record{Topic: source, Value: make([]byte, 3<<20)}, &kgo.Record{Topic: source, Partition: 1}).FirstErr())
	awaitRoute(s, p, "one partition to stop", func(r routeStatus) bool { return strings.Contains(r.Error, "read_memory_bytes") && r.handled() == 1 })
	p.Configure(strings.Replace(config, "4MiB", "16MiB", 1))
	awaitHandled(s, p, 2)
}
