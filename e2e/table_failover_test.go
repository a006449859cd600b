package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// maintainer gives the proxy that runs the job, and the other one.
func (s *tableFixture) maintainer() (owner, other *harness.Proxy) {
	s.Until("one proxy to own the job", func() bool {
		owner, other = s.proxies[0], s.proxies[1]
		if other.Metric("penstock_jobs_owned") == 1 {
			owner, other = other, owner
		}
		return owner.Metric("penstock_jobs_owned") == 1 && other.Metric("penstock_jobs_owned") == 0
	})
	return owner, other
}

func tableHistory(records []client.Record) map[string][]string {
	history := map[string][]string{}
	for _, r := range records {
		history[r.Key] = append(history[r.Key], r.Value)
	}
	return history
}

func TestTablesLoseAndRepeatNothingWhenTheMaintainerIsKilled(t *testing.T) {
	const keys = 30
	s := beginTables(t, suite.Begin(t))
	want := map[string][]string{}
	round := func(version int) (records []client.Record) {
		for id := range keys {
			records = append(records, s.order(id, version))
			want[fmt.Sprint(id)] = append(want[fmt.Sprint(id)], records[id].Value)
		}
		return records
	}
	s.writer.MustSend(round(0)...)
	s.awaitCurrent(s.proxies...)
	owner, survivor := s.maintainer()
	live := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{
		Conn: survivor.Conn(), Group: s.Name("live"), Topics: []string{s.latest}, Isolation: client.ReadUncommitted,
	})
	live.AwaitRecords(keys)

	// The source is kept busy, so that the kill is likely to fall in a transaction.
	rounds := 1
	for ; len(live.Records()) < 20*keys && rounds < 2000; rounds++ {
		s.writer.MustSend(round(rounds)...)
	}
	owner.Kill()
	s.writer.MustSend(round(rounds)...)
	got := live.AwaitRecords((rounds + 1) * keys)

	// A proxy that is told to stop hands its job over.
	owner.Start()
	s.awaitCurrent(s.proxies...)
	leaver, heir := s.maintainer()
	leaver.Stop()
	s.writer.MustSend(round(rounds + 1)...)
	s.awaitCurrent(heir)
	var log []client.Record
	s.Until("the last round to be stable", func() bool {
		log = s.ReadAll(s.latest, client.ReadCommitted)
		return len(log) >= (rounds+2)*keys
	})
	t.Logf("%d committed records, and %d aborted", len(log), len(s.ReadAll(s.latest, client.ReadUncommitted))-len(log))
	if diff := cmp.Diff(want, tableHistory(log)); diff != "" {
		t.Errorf("the table's topic differs from its source (-want +got):\n%.4000s", diff)
	}
	for key, seen := range tableHistory(got) {
		if !slices.Equal(seen, want[key][:rounds+1]) {
			t.Fatalf("the live consumer saw key %s go through %v", key, seen)
		}
	}
	late := suite.Client(t, client.Sarama).Consumer(t, client.ConsumerConfig{Conn: heir.Conn(), Group: s.Name("late"), Topics: []string{s.latest}})
	expectSameRecords(t, tableCompacted(log), late.AwaitRecords(keys))
}

func TestTablesAreRebuiltWhenAReloadChangesTheKey(t *testing.T) {
	s := suite.Begin(t)
	source, table := s.Topic("orders", 2), s.Name("latest")
	p := s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]")
	tableWriter(t, p.Conn(), "").MustSend(
		client.Record{Topic: source, Value: `{"id":1,"sku":"a"}`}, client.Record{Topic: source, Value: `{"id":2,"sku":"a"}`},
		client.Record{Topic: source, Partition: 1, Value: `{"id":3}`})
	p.AwaitStatus("/v1/sow/"+table+"/keys/3", 200)
	s.AwaitTopic(table)
	consumer := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: s.Name("readers"), Topics: []string{table}})
	consumer.AwaitRecords(3)

	p.Configure("sow: [{name: latest-$ID, source: orders-$ID, key: [/sku]}]")
	p.AwaitStatus("/v1/sow/"+table+"/keys/a", 200)
	if got := p.Penstock("sow", "query", table, "-o", "values"); got.Stdout != `{"id":2,"sku":"a"}`+"\n" {
		t.Errorf("got %+v", got)
	}
	want := map[string][]string{
		"1": {`{"id":1,"sku":"a"}`, ""}, "2": {`{"id":2,"sku":"a"}`, ""}, "3": {`{"id":3}`, ""}, "a": {`{"id":2,"sku":"a"}`},
	}
	if diff := cmp.Diff(want, tableHistory(consumer.AwaitRecords(7))); diff != "" {
		t.Errorf("the consumer's history differs (-want +got):\n%s", diff)
	}
	var rejected []client.Record
	s.Until("a rejected record", func() bool { rejected = s.ReadAll(table+".errors", client.ReadCommitted); return len(rejected) > 0 })
	if !slices.Contains(rejected[0].Headers, client.Header{Key: "__dlq.errors.message", Value: "the key /sku is missing or null"}) {
		t.Errorf("got %+v", rejected)
	}
}
