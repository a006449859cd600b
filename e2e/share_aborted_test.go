//go:build kafka

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// beginShareOfRoute gives a proxy, a route's destination, another topic, and a share group that reads from the beginning.
func beginShareOfRoute(s *harness.Scenario) (p *harness.Proxy, out, other, group string) {
	s.Topic("in", 1)
	out, other, group = s.Topic("out", 1), s.Topic("other", 1), s.Name("workers")
	s.Place(out, 0, 1)
	s.Place(other, 0, 1)
	s.ConfigureGroup(group, "share.auto.offset.reset", "earliest")
	s.ConfigureGroup(group, "share.record.lock.duration.ms", "15000")
	return s.StartProxy(copyRoute), out, other, group
}

func takeShared(t *testing.T, s *harness.Scenario, worker *kgo.Client, last ...string) (values []string) {
	t.Helper()
	for ctx := s.Context(); slices.ContainsFunc(last, func(value string) bool { return !slices.Contains(values, value) }); {
		fetches := worker.PollFetches(ctx)
		harness.Must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			r.Ack(kgo.AckAccept)
			values = append(values, string(r.Value))
		}
		harness.Must(t, worker.FlushAcks(ctx))
	}
	slices.Sort(values)
	return values
}

func TestAShareGroupGetsNoAbortedRecordOfARoutesDestination(t *testing.T) {
	s := suite.Begin(t)
	p, out, other, group := beginShareOfRoute(s)
	writer := tableWriter(t, s.Direct, s.Name("writer"))
	for _, topic := range []string{out, other} {
		transact(t, writer, client.Record{Topic: topic, Value: "1"}, client.Record{Topic: topic, Value: "aborted"}, client.Record{Topic: topic, Value: "last of " + topic})
	}
	worker := s.Franz(p.Conn(), kgo.ShareGroup(group), kgo.ConsumeTopics(out, other))
	// The other topic is read as the group asks, which is uncommitted by default.
	want := []string{"1", "1", "aborted", "last of " + other, "last of " + out}
	if got := takeShared(t, s, worker, want[3:]...); !slices.Equal(got, want) {
		t.Errorf("the group got %q", got)
	}

	// These are acquired while their transactions are open.
	aborted, committed := newStreamWriter(t, s, out, "a").write(0, "aborted late"), newStreamWriter(t, s, out, "b").write(0, "committed late")
	for _, value := range []string{"meanwhile", "still"} { // the second comes in a later reply than they do
		newStreamWriter(t, s, other, "").write(0, value)
		if got := takeShared(t, s, worker, value); len(got) != 1 {
			t.Errorf("before the transactions ended, the group got %q", got)
		}
	}
	aborted.end(kgo.TryAbort)
	committed.end(kgo.TryCommit)
	if got := takeShared(t, s, worker, "committed late"); len(got) != 1 {
		t.Errorf("after they ended, the group got %q", got)
	}
}

func TestAJavaShareGroupGetsNoAbortedRecordOfARoutesDestination(t *testing.T) {
	s := suite.Begin(t)
	p, out, _, group := beginShareOfRoute(s)
	var records []client.Record
	for _, value := range []string{"aborted", "1", "aborted", "aborted", "2"} {
		records = append(records, client.Record{Topic: out, Value: value})
	}
	transact(t, tableWriter(t, s.Direct, s.Name("writer")), records...)
	read := strings.Fields(kafkaTool(t, s, p.Conn(), "consumer.ConsoleShareConsumer", "--group", group, "--topic", out, "--max-messages", "2"))
	if slices.Sort(read); !slices.Equal(read, []string{"1", "2"}) {
		t.Errorf("the group got %q", read)
	}
}

func TestAShareFetchThatTheProxyRelaysNamesOnlyTheProxy(t *testing.T) {
	m := beginMovedLeader(t)
	m.proxy.Configure("advertise: " + proxysHost + "\nroutes: [{name: route-$ID, source: in-$ID, rules: [{to: {kafka: {topic: moved-$ID}}}]}]")
	m.proxy.AwaitLog("config reloaded")
	m.shareFetch(t)
}
