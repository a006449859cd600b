package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// claimRig is two proxies with a claim topic for each of some targets.
type claimRig struct {
	*harness.Scenario
	t    *testing.T
	a, b *harness.Proxy
}

func newClaimRig(t *testing.T, s *harness.Scenario, partitions int32, keys string, targets ...string) *claimRig {
	t.Helper()
	config := "leases:\n"
	for _, target := range targets {
		config += fmt.Sprintf("  - {topic: %[1]s, claim_topic: %[1]s.claim, %s}\n", s.Topic(target, partitions), keys)
	}
	r := &claimRig{s, t, s.StartProxy(config), s.StartProxy(config)}
	for _, target := range targets {
		s.AwaitTopic(r.claim(target))
		t.Cleanup(func() {
			if held := s.ReadAll(r.claim(target), client.ReadUncommitted); len(held) > 0 {
				t.Errorf("the claim topic holds %v", held)
			}
		})
	}
	return r
}

func (r *claimRig) claim(target string) string { return r.Name(target) + ".claim" }

// file is numbered records for a claim topic, and their values.
func (r *claimRig) file(target, name string, from, to int) (records []client.Record, values []string) {
	for i := from; i < to; i++ {
		records = append(records, client.Record{Topic: r.claim(target), Value: fmt.Sprint(name, ".", i)})
	}
	return records, client.Values(records)
}

// expectPartitions waits until the target's partitions that hold anything hold
// exactly these lists, whichever has which.
func (r *claimRig) expectPartitions(target string, want ...[]string) {
	r.t.Helper()
	want = slices.SortedFunc(slices.Values(want), slices.Compare)
	var got [][]string
	r.Until("the records of "+target, func() bool {
		partitions := make(map[int32][]string)
		for _, record := range r.ReadAll(r.Name(target), client.ReadCommitted) {
			partitions[record.Partition] = append(partitions[record.Partition], record.Value)
		}
		got = slices.SortedFunc(maps.Values(partitions), slices.Compare)
		return len(slices.Concat(got...)) >= len(slices.Concat(want...))
	})
	if !slices.EqualFunc(got, want, slices.Equal) {
		r.t.Fatalf("%s holds\n%v, want\n%v", target, got, want)
	}
}

func (r *claimRig) awaitHolders(p *harness.Proxy, target string, count int) {
	r.t.Helper()
	r.Until(fmt.Sprint(count, " holders of ", target), func() bool {
		var list struct {
			Leases []leaseListed `json:"leases"`
		}
		err := p.GetJSON("/v1/leases", &list)
		return err == nil && count == len(slices.DeleteFunc(list.Leases, func(l leaseListed) bool {
			return l.Topic != r.Name(target) || l.State != "held"
		}))
	})
}

func TestClaimGivesTenCopiesTenPartitionsAndTheEleventhNone(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"exclusive", "wait"} {
		t.Run(mode, func(t *testing.T) {
			r := newClaimRig(t, suite.Begin(t), 10, "grace: 0s, mode: "+mode, "files")
			start := func(i int) *client.Producer {
				conn := leaseConn([]*harness.Proxy{r.a, r.b}[i%2], "uploader")
				return suite.Client(t, client.Sarama).Producer(t, client.ProducerConfig{Conn: conn, Delivery: client.AcksAll})
			}
			copies, sends, want := make([]*client.Producer, 10), make([]client.Pending, 10), make([][]string, 10)
			for i := range copies {
				var records []client.Record
				records, want[i] = r.file("files", fmt.Sprint("copy", i), 0, 30)
				copies[i] = start(i)
				sends[i] = copies[i].SendAsync(records...)
			}
			for _, send := range sends {
				expectAllAcknowledged(t, send)
			}
			r.expectPartitions("files", want...)

			eleventh := start(1)
			records, values := r.file("files", "eleventh", 0, 1)
			send := eleventh.SendAsync(records...)
			if mode == "wait" {
				r.Until("a waiter", func() bool { return r.b.Metric("penstock_claim_waiters") == 1 })
			} else {
				(&leaseRig{t: t}).expectRefused(send.Wait()[0])
				r.b.AwaitLog("all 10 partitions of " + r.Name("files") + " are leased")
			}
			copies[0].Close()
			if mode != "wait" {
				r.awaitHolders(r.b, "files", 9)
				send = eleventh.SendAsync(records...)
			}
			expectAllAcknowledged(t, send)
			want[0] = append(want[0], values...)
			r.expectPartitions("files", want...)
		})
	}
}

func expectAllAcknowledged(t *testing.T, send client.Pending) {
	t.Helper()
	for i, result := range send.Wait() {
		if result.Err != nil {
			t.Fatalf("record %d: %v", i, result.Err)
		}
	}
}

// Of two partitions, a cheap client takes one, and the client on trial the other.
func TestClaimServesEveryKindOfProducer(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		kinds := map[string]client.Delivery{"idempotent": client.Idempotent, "plain": client.AcksLeader, "acks0": client.AcksNone}
		r := newClaimRig(t, s, 2, "grace: 1h", slices.Collect(maps.Keys(kinds))...)
		other := suite.Client(t, client.FranzGo).Producer(t, client.ProducerConfig{Conn: leaseConn(r.b, "other")})
		side := s.Topic("side", 3)
		var sideWant [3][]string
		for kind, delivery := range kinds {
			records, otherWant := r.file(kind, "other", 0, 3)
			other.MustSend(records...)
			p := c.Producer(t, client.ProducerConfig{Conn: leaseConn(r.a, kind), Delivery: delivery})
			var want []string
			for round := range 3 {
				records, values := r.file(kind, kind, 20*round, 20*round+20)
				// One of these shares a leader, and so requests, with the claim topic.
				for partition := range int32(3) {
					records = append(records, client.Record{Topic: side, Partition: partition, Value: values[0]})
					sideWant[partition] = append(sideWant[partition], values[0])
				}
				p.MustSend(records...)
				want = append(want, values...)
			}
			r.expectPartitions(kind, want, otherWant)
			r.expectPartitions("side", sideWant[0], sideWant[1], sideWant[2])
			p.Close()
		}
	})
}

func TestClaimCommitsAndAbortsFiles(t *testing.T) {
	suite.SomeClients(t, client.Transactions, func(t *testing.T, s *harness.Scenario, c client.Client) {
		r := newClaimRig(t, s, 1, "grace: 0s", "files")
		receipts := s.Topic("receipts", 1)
		start := func(p *harness.Proxy, name string) *client.Producer {
			return c.Producer(t, client.ProducerConfig{Conn: leaseConn(p, name), TransactionalID: s.Name(name)})
		}
		p := start(r.a, "uploader")
		var want []string
		for _, name := range []string{"first", "aborted", "last"} {
			records, values := r.file("files", name, 0, 20)
			harness.Must(t, p.Begin())
			p.MustSend(append(records[:10:10], client.Record{Topic: receipts, Value: name})...)
			p.MustSend(records[10:]...)
			if name == "aborted" {
				harness.Must(t, p.Abort())
				continue
			}
			harness.Must(t, p.Commit())
			want = append(want, values...)
		}
		r.expectPartitions("files", want)
		r.expectPartitions("receipts", []string{"first", "last"})

		competitor := start(r.b, "competitor")
		records, _ := r.file("files", "competitor", 0, 1)
		harness.Must(t, competitor.Begin())
		refusal := competitor.Send(records[0]).Err
		if refusal == nil {
			t.Fatal("a second producer got the only partition")
		}
		if c.Name == client.Librdkafka && !errors.As(competitor.Commit(), &refusal) { // it purges the record, and says why at the commit
			t.Fatal("a refused transaction was committed")
		}
		t.Logf("the refusal: %v; its abort: %v", refusal, competitor.Abort())
		if text := strings.ToLower(refusal.Text); refusal.Code != kerr.PolicyViolation.Code && !strings.Contains(text, "policy") {
			t.Errorf("the refusal does not name its cause: %v", refusal)
		}
		r.b.AwaitLog("claim refused")
		r.expectPartitions("files", want)
	})
}

func TestClaimOutlivesAKilledProxy(t *testing.T) {
	r := newClaimRig(t, suite.Begin(t), 4, "grace: 1h", "files")
	p := r.Franz(leaseConn(r.a, "uploader"), kgo.ProducerBatchMaxBytes(1024), kgo.ProducerBatchCompression(kgo.NoCompression()))
	records, want := r.file("files", "file", 0, 6000)
	failures := make(chan error, len(records))
	for i, record := range records {
		p.Produce(r.Context(), &kgo.Record{Topic: record.Topic, Value: []byte(record.Value)}, func(_ *kgo.Record, err error) { failures <- err })
		if i == len(records)/2 {
			harness.Must(t, <-failures)
			r.a.Kill()
			r.a.Start()
		}
	}
	for range len(records) - 1 {
		harness.Must(t, <-failures)
	}
	r.expectPartitions("files", want)
}
