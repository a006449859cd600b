package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func valuesByPartition(s *harness.Scenario, topic string) string {
	partitions := map[int32][]string{}
	for _, record := range s.ReadAll(topic, client.ReadCommitted) {
		partitions[record.Partition] = append(partitions[record.Partition], record.Value)
	}
	return fmt.Sprint(partitions)
}

func TestRoundRobinAndExplicitPartitions(t *testing.T) {
	s := suite.Begin(t)
	source, turns, chosen := s.Topic("in", 1), s.Topic("turns", 3), s.Topic("chosen", 3)
	p := s.StartProxy(`
routes:
  - name: route-$ID
    source: in-$ID
    on_record_failure: ignore
    rules:
      - {all: [/p IS NULL], to: {kafka: {topic: turns-$ID, partitioning: round_robin}}}
      - to: {kafka: {topic: chosen-$ID, partition: {expr: /p}}}
`)
	newStreamWriter(t, s, source, "").write(0, "a", "b", `{"p":2}`, "c", `{"p":3}`, `{"p":-1}`, `{"p":1.5}`, "d", `{"p":"0"}`)
	if status := awaitHandled(s, p, 9, turns, chosen); status.Ignored != 3 {
		t.Errorf("the status is %+v", status)
	}
	if got := valuesByPartition(s, turns) + valuesByPartition(s, chosen); got != `map[0:[a d] 1:[b] 2:[c]]map[0:[{"p":"0"}] 2:[{"p":2}]]` {
		t.Errorf("the partitions have %s", got)
	}
}

func TestEachSourcePartitionKeepsAnExclusivePartition(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 2), s.Topic("out", 3)
	p := s.StartProxy(`
leases: [{topic: out-$ID, grace: 1s}]
routes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: out-$ID, partitioning: exclusive}}}]}]
`)
	competitor := s.Franz(p.Conn())
	harness.Must(t, competitor.ProduceSync(s.Context(), &kgo.Record{Topic: out, Partition: 1, Value: []byte("competitor")}).FirstErr())
	a, b := newStreamWriter(t, s, source, "a"), newStreamWriter(t, s, source, "b")
	a.write(0, "a1").write(1, "A1")
	b.write(0, "b1").write(1, "B1")
	a.write(0, "a2").write(1, "A2")
	b.write(0, "b2").end(kgo.TryCommit)
	a.end(kgo.TryCommit)
	awaitHandled(s, p, 7)
	if err := competitor.ProduceSync(s.Context(), &kgo.Record{Topic: out, Partition: 2}).FirstErr(); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a write to the route's partition got %v", err)
	}
	// The partition of its own number is free now, and the route stays where it is.
	competitor.Close()
	p.Stop()
	p.Start()
	b.write(1, "B2").end(kgo.TryCommit)
	awaitHandled(s, p, 8, out)
	if got := valuesByPartition(s, out); got != "map[0:[b1 b2 a1 a2] 1:[competitor] 2:[B1 A1 A2 B2]]" {
		t.Errorf("the partitions have %s", got)
	}
}

func TestAnExclusiveRouteWaitsForAFreePartition(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 2), s.Topic("out", 1)
	p := s.StartProxy(`
leases: [{topic: out-$ID}]
routes: [{name: route-$ID, source: in-$ID, on_sink_down: {max_backoff: 200ms}, rules: [{to: {kafka: {topic: out-$ID, partitioning: exclusive}}}]}]
`)
	writer := newStreamWriter(t, s, source, "").write(1, "first")
	awaitHandled(s, p, 1)
	writer.write(0, "second", "third")
	awaitRoute(s, p, "the lack to be shown", func(r routeStatus) bool { return strings.Contains(r.Error, "no partition is free") && r.Lag == 2 })
	_, err := s.Admin.UpdatePartitions(s.Context(), 2, out)
	harness.Must(t, err)
	awaitHandled(s, p, 3, out)
	if got := valuesByPartition(s, out); got != "map[0:[first] 1:[second third]]" {
		t.Errorf("the partitions have %s", got)
	}
}

func TestARecordForAPartitionThatWasJustAddedDoesNotFail(t *testing.T) {
	s := suite.Begin(t)
	source, out := s.Topic("in", 1), s.Topic("out", 1)
	p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: out-$ID, partition: {expr: /p}}}}]}]`)
	writer := newStreamWriter(t, s, source, "").write(0, `{"p":0}`)
	awaitHandled(s, p, 1)
	_, err := s.Admin.UpdatePartitions(s.Context(), 2, out)
	harness.Must(t, err)
	s.AwaitPartitions(out, 2)
	writer.write(0, `{"p":1}`)
	if status := awaitHandled(s, p, 2); status.RolledBack != 0 {
		t.Errorf("the record was rolled back: %v", status.LastError)
	}
}
