//go:build kafka && long

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const sortingRoute = `
cluster: {heartbeat_timeout: 3s}
routes:
  - name: route-$ID
    source: in-$ID
    default: rollback
    rules:
      - {all: [/kind = 0], to: {kafka: {topic: out0-$ID, partition: {expr: PARTITION()}}}}
      - {all: [/kind = 1], to: {kafka: {topic: out1-$ID, partition: {expr: PARTITION()}}}}
      - {all: [/kind = 2], to: {kafka: {topic: out2-$ID, partition: {expr: PARTITION()}}}}
`

// sortingFeed writes interleaved transactions, and keeps a model of where each record belongs.
type sortingFeed struct {
	t       *testing.T
	s       *harness.Scenario
	random  *rand.Rand
	writers []*streamWriter
	// want has, by kind and source partition, the records in the order of their commits.
	// The last kind is for the errors topic.
	want                      [sortedKinds + 1][sortedPartitions][]int
	next, committed, toRefuse int
}

const sortedKinds, sortedPartitions = 3, 4

// round has every writer fill a transaction at once, and ends them in a random order.
func (f *sortingFeed) round() {
	type written struct{ id, kind int }
	streams := make([][sortedPartitions][]written, len(f.writers))
	for range 2 {
		for w, writer := range f.writers {
			for partition := range sortedPartitions {
				var values []string
				for range 200 + f.random.IntN(400) {
					record := written{f.next, f.random.IntN(sortedKinds)}
					if f.next++; f.random.IntN(20_000) == 0 {
						record.kind = sortedKinds // which no rule takes
					}
					streams[w][partition] = append(streams[w][partition], record)
					values = append(values, fmt.Sprintf(`{"id":%d,"kind":%d}`, record.id, record.kind))
				}
				writer.write(int32(partition), values...)
			}
		}
	}
	for _, w := range f.random.Perm(len(f.writers)) {
		if f.random.IntN(10) == 0 {
			f.writers[w].end(kgo.TryAbort)
			continue
		}
		f.writers[w].end(kgo.TryCommit)
		for partition, stream := range streams[w] {
			refused := slices.ContainsFunc(stream, func(r written) bool { return r.kind == sortedKinds })
			for _, record := range stream {
				if f.committed++; refused {
					record.kind, f.toRefuse = sortedKinds, f.toRefuse+1
				}
				f.want[record.kind][partition] = append(f.want[record.kind][partition], record.id)
			}
		}
	}
}

// awaitOpenTransaction feeds the route until a proxy is seen in the middle of its output.
func (f *sortingFeed) awaitOpenTransaction(p *harness.Proxy, topic string) {
	f.s.Until("a transaction of the proxy to be open", func() bool {
		f.round()
		for range 50 {
			producers, err := f.s.Admin.DescribeProducers(f.t.Context(), kadm.TopicsSet{topic: {0: {}, 1: {}, 2: {}, 3: {}}})
			var status routeStatus
			if err != nil || p.GetJSON("/v1/routes/"+f.s.Name("route"), &status) != nil {
				return false
			}
			if status.Lag == 0 {
				return false
			}
			for _, producer := range producers.SortedProducers() {
				if producer.CurrentTxnStartOffset >= 0 && strings.HasSuffix(status.Partitions[producer.Partition].Owner, p.Addr[strings.LastIndex(p.Addr, ":"):]) {
					return true
				}
			}
		}
		return false
	})
}

func TestAMillionRecordsAreRoutedExactlyOnceWhileProxiesAreKilled(t *testing.T) {
	const total, faults = 1_000_000, 5
	s := suite.Alone(t)
	source := s.Topic("in", sortedPartitions)
	topics := []string{s.Topic("out0", sortedPartitions), s.Topic("out1", sortedPartitions), s.Topic("out2", sortedPartitions), s.Name("route") + ".errors"}
	proxies := []*harness.Proxy{s.StartProxy(sortingRoute), s.StartProxy(sortingRoute)}
	feed := &sortingFeed{t: t, s: s, random: rand.New(rand.NewPCG(7, 7))}
	for _, name := range []string{"a", "b", "c"} {
		feed.writers = append(feed.writers, newStreamWriter(t, s, source, name))
	}
	shared := func(r routeStatus) bool {
		owned := map[string]int{}
		for _, partition := range r.Partitions {
			owned[partition.Owner]++
		}
		return len(owned) == 2 && owned[""] == 0 && owned[r.Partitions[0].Owner] == sortedPartitions/2
	}
	for fault := range faults {
		victim, survivor := proxies[fault%2], proxies[(fault+1)%2]
		awaitRoute(s, survivor, "both proxies to have a share", shared)
		for feed.committed < total*fault/faults {
			feed.round()
		}
		feed.awaitOpenTransaction(victim, topics[0])
		if fault == 2 {
			// A frozen owner wakes with a transaction in hand, after another has taken over.
			victim.Signal(syscall.SIGSTOP)
		} else {
			victim.Kill()
		}
		feed.round()
		awaitHandled(s, survivor, feed.committed)
		if fault == 2 {
			victim.Signal(syscall.SIGCONT)
		} else {
			victim.Start()
		}
	}
	for feed.committed-feed.toRefuse < total {
		feed.round()
	}
	status := awaitHandled(s, proxies[0], feed.committed, topics...)
	if status.handled() != int64(feed.committed) || status.RolledBack != int64(feed.toRefuse) || feed.toRefuse == 0 {
		t.Errorf("of %d records %d were to be rolled back, and the status is %+v", feed.committed, feed.toRefuse, status)
	}
	aborted := 0
	for kind, topic := range topics {
		var got [sortedPartitions][]int
		committed := s.ReadAll(topic, client.ReadCommitted)
		for _, record := range committed {
			partition := int(record.Partition)
			if kind == sortedKinds {
				partition, _ = strconv.Atoi(routeHeader(record, "__dlq.errors.partition"))
			}
			id, _ := strconv.Atoi(record.Value[len(`{"id":`):strings.Index(record.Value, ",")])
			got[partition] = append(got[partition], id)
		}
		for partition, want := range feed.want[kind] {
			if !slices.Equal(got[partition], want) {
				t.Errorf("%s has %d records of partition %d, which are not the %d that belong there in the order of their commits", topic, len(got[partition]), partition, len(want))
			}
		}
		aborted += len(s.ReadAll(topic, client.ReadUncommitted)) - len(committed)
	}
	t.Logf("%d records were routed and %d rolled back; %d faults left %d aborted copies", feed.committed-feed.toRefuse, feed.toRefuse, faults, aborted)
}
