package sow

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/sow/internal/query"
	codec "penstock/wire/records"
)

// saboteur refuses some of a maintainer's requests for good, which ends its run with
// a part of a write done. It keeps all that it lets through, since compaction does not.
type saboteur struct {
	mu       sync.Mutex
	stored   map[string][]*kgo.Record
	refusals atomic.Int32
}

func (w *world) sabotage(seed uint64, refusals int32) *saboteur {
	s, random := &saboteur{stored: map[string][]*kgo.Record{}}, rand.New(rand.NewPCG(seed, 0))
	w.answer(kmsg.Produce, func(request kmsg.Request) kmsg.Response {
		s.mu.Lock()
		defer s.mu.Unlock()
		topics, reply := request.(*kmsg.ProduceRequest).Topics, new(kmsg.ProduceResponse)
		name := w.TopicIDInfo(topics[0].TopicID).Topic
		refuse := strings.HasPrefix(name, "orders.sow") && s.refusals.Load() < refusals && random.IntN(4) == 0
		for _, topic := range topics {
			answer := kmsg.ProduceResponseTopic{TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownServerError.Code})
				if name := w.TopicIDInfo(topic.TopicID).Topic; !refuse {
					found, _, _ := (&codec.Reader{Batches: slices.Clone(p.Records), MaxRecord: math.MaxInt32}).Read(math.MaxInt32)
					s.stored[name] = append(s.stored[name], found...)
				}
			}
			reply.Topics = append(reply.Topics, answer)
		}
		if !refuse {
			return nil
		}
		s.refusals.Add(1)
		w.Compact()
		return reply
	})
	return s
}

type numbered struct {
	ID, N int
	// From has the last number from each partition.
	From map[int]int
}

// writeNumbered gives each key updates from every source partition, with no ties, and makes each tenth record unusable.
func (w *world) writeNumbered(began time.Time, from, to int) {
	for partition := range 3 {
		var texts []string
		for n := from; n < to; n++ {
			texts = append(texts, fmt.Sprintf(`={"id":%d,"n":%d,"from":{"%d":%[2]d},"pad":"%0500[4]d"}`, (n*7+partition)%150, n, partition, 0))
			if n%10 == 0 {
				texts = append(texts, fmt.Sprintf("=bad %d %d", partition, n))
			}
		}
		list := records("orders", int32(partition), texts...)
		for _, record := range list {
			record.Timestamp, record.Headers = began.Add(time.Duration(from+partition)*time.Millisecond), []kgo.RecordHeader{{Key: "penstock-op", Value: []byte("merge")}}
		}
		w.must(w.producer.ProduceSync(testkit.Context(w.t), list...).FirstErr())
	}
}

func TestAWriteThatFailsInPartIsFinishedWithNothingRepeated(t *testing.T) {
	const rounds, each, refusals = 6, 200, 7
	for _, conflate := range []time.Duration{0, 20 * time.Millisecond} {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(conflate, " seed ", seed), func(t *testing.T) {
				w, def := newWorld(t, 3), ordersTable()
				def.Conflate = conflate
				w.topic("orders", 3, "delete")
				// A step, and a window, then take several batches.
				w.must(w.CreateTopic("orders.sow", 3, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "10000"}))
				s := w.sabotage(seed, refusals)
				n, began := w.proxy(def), time.Now().Add(-2*time.Second)
				for round := range rounds {
					w.writeNumbered(began, round*each, (round+1)*each)
					w.must(n.jobs.Await(testkit.Context(t), "sow/orders.sow"))
				}
				rows := n.rows("orders.sow")
				if len(rows) != 150 || s.refusals.Load() != refusals {
					t.Fatalf("%d rows after %d refusals", len(rows), s.refusals.Load())
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				latest := map[int]map[int]int{}
				for _, record := range s.stored["orders.sow"] {
					var row numbered
					w.must(json.Unmarshal(record.Value, &row))
					before := latest[row.ID]
					for partition, n := range before {
						if now, kept := row.From[partition]; !kept || now < n || maps.Equal(row.From, before) {
							t.Fatalf("%+v was written after %v", row, before)
						}
					}
					latest[row.ID] = row.From
				}
				if count := len(s.stored["orders.sow"]); conflate == 0 && count != 3*rounds*each {
					t.Errorf("%d rows were written for %d updates", count, 3*rounds*each)
				}
				for _, text := range rows {
					var row numbered
					if w.must(json.Unmarshal([]byte(text[strings.Index(text, "=")+1:]), &row)); row.N < rounds*each-150 {
						t.Errorf("%+v is not the last update from its partition", row)
					}
				}
				rejected := slices.Sorted(slices.Values(texts(s.stored["orders.sow.errors"])))
				if count := len(rejected); count != 3*rounds*each/10 || len(slices.Compact(rejected)) != count {
					t.Errorf("the errors topic has %d records, and should have each of %d once", count, 3*rounds*each/10)
				}
			})
		}
	}
}

func TestATableGoesOnWhenTheJobsTopicIsDeleted(t *testing.T) {
	for _, c := range []struct {
		name             string
		stopped, trimmed bool
		written          int64
	}{
		{name: "under a running proxy", trimmed: true, written: 3},
		{name: "while no proxy runs, by a rebuild that finds no difference", stopped: true, written: 3},
		{name: "while no proxy runs, from its rows if a rebuild would lose some", stopped: true, trimmed: true, written: 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.topic("orders", 1, "delete")
			w.write("orders", 0, `={"id":1}`, `={"id":2}`)
			n := w.proxy(ordersTable())
			n.rows("orders.sow")
			testkit.Eventually(t, "the job to be known", func() bool {
				_, noted := n.Control.State().Get("job/begun/sow/orders.sow")
				return noted
			})
			if c.trimmed {
				w.must(w.DeleteRecords("orders", 0, 1))
			}
			if c.stopped {
				n.Stop()
			}
			w.must(w.DeleteTopic("_penstock.jobs"))
			if c.stopped {
				n = w.proxy(ordersTable())
			}
			testkit.Eventually(t, "the progress to be back", func() bool { return n.progress().Build != "" })
			w.write("orders", 0, `={"id":3}`)
			same(t, n.rows("orders.sow"), `1={"id":1}`, `2={"id":2}`, `3={"id":3}`)
			log := consumer{w.client(kgo.ConsumeTopics("orders.sow")), t}.take(int(c.written))
			if last := log[len(log)-1]; string(last.Key) != "3" || last.Offset+1 != w.PartitionInfo("orders.sow", 0).HighWatermark {
				t.Errorf("the topic begins %q, and should end there", texts(log))
			}
		})
	}
}

func TestAHandOverLeavesNoMarkerAndATimestampInMicrosecondsStays(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	micros := time.UnixMilli(time.Now().UnixMicro())
	for id := range 3 {
		n := w.proxy(ordersTable())
		testkit.Produce(t, n.Cluster, &kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, `{"id":%d}`, id), Timestamp: micros})
		n.rows("orders.sow")
		w.must(n.reader.Query(testkit.Context(t), locally("orders.sow"), func(record query.Record) error {
			if record.Row.Timestamp() != micros.UnixMilli() {
				t.Errorf("the row's timestamp is %d, want %d", record.Row.Timestamp(), micros.UnixMilli())
			}
			return nil
		}))
		n.Stop()
	}
	if end := w.PartitionInfo("orders.sow", 0).HighWatermark; end != 3 {
		t.Errorf("three rows end at offset %d", end)
	}
}
