package sow

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/sow/internal/define"
)

// spyOnStart says, each time, whether a topic has been fetched from its beginning since the last.
func (w *world) spyOnStart(topic string) func() bool {
	var seen atomic.Bool
	id := w.TopicInfo(topic).TopicID
	w.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		for _, asked := range request.(*kmsg.FetchRequest).Topics {
			if asked.TopicID == id && slices.ContainsFunc(asked.Partitions, func(p kmsg.FetchRequestTopicPartition) bool { return p.FetchOffset == 0 }) {
				seen.Store(true)
			}
		}
		return nil, nil, false
	})
	return func() bool { return seen.Swap(false) }
}

// endEpochEarly answers one question as a broker does after an unclean election.
func (w *world) endEpochEarly(topic string) {
	w.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		reply := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		reply.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 2}}}}
		return reply, nil, true
	})
}

// The proxies hold no rows, so only their maintainers read.
func TestAViewOnDiskReadsOnlyWhatIsNewUnlessItsStateMayBeWrong(t *testing.T) {
	for _, change := range []string{"none", "tombstones gone", "records lost", "another ttl"} {
		t.Run(change, func(t *testing.T) {
			w, retention := newWorld(t, 1), "3600000"
			if change == "tombstones gone" {
				retention = "1"
			}
			w.must(w.CreateTopic("prices", 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": retention}))
			defs := []define.Definition{{Name: "prices"}, {Name: "least", Source: "prices", Select: columns("p", "MIN(/p)"), Storage: define.Disk}}
			w.write("prices", 0, `a={"p":1}`, `b={"p":2}`, `c={"p":3}`, `d={"p":4}`)
			w.topic("least", 1, "compact")
			view, readStart := w.readDirectly("least"), w.spyOnStart("prices")
			run := func(dataDir, want string) string {
				n := w.proxyWith(nodeOptions{noTables: true, dataDir: dataDir}, defs...)
				view.expect(want)
				w.must(n.jobs.Await(t.Context(), define.JobOf("least")))
				n.Stop()
				return n.dataDir
			}
			first := run("", `total={"p":1}`)
			w.write("prices", 0, "a")
			if run("", `total={"p":2}`); !readStart() {
				t.Error("a proxy with no files did not read the source")
			}
			// The result is what the first proxy wrote last, and so is written only if that reads what the second wrote.
			w.write("prices", 0, `e={"p":1}`)
			switch change {
			case "records lost":
				w.endEpochEarly("prices")
			case "another ttl":
				defs[1].TTL = time.Hour
			}
			run(first, `total={"p":1}`)
			if stale := change != "none"; readStart() != stale {
				t.Errorf("the source was read from its beginning: %v", !stale)
			}
			w.write("prices", 0, "e", "b")
			run(first, `total={"p":3}`)
		})
	}
}

func TestAMaintainerOnDiskKnowsItsKeysWithoutReadingItsTable(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.topic("orders.sow", 1, "compact")
	def := define.Definition{Name: "orders.sow", Source: "orders", Version: "/v", Storage: define.Disk}
	run := func(dataDir string, records ...string) string {
		w.writeWith(merge, "orders", 0, records...)
		n := w.proxyWith(nodeOptions{noTables: true, dataDir: dataDir}, def)
		w.must(n.jobs.Await(t.Context(), define.JobOf(def.Name)))
		n.Stop()
		return n.dataDir
	}
	first := run("", `a={"v":5,"x":1}`)
	run("", `b={"v":5,"x":2}`)
	readStart := w.spyOnStart(def.Name)
	if run(first, `a={"v":4}`, `b={"v":4}`, `a={"v":6}`, `b={"v":7}`); readStart() {
		t.Error("the table was read from its beginning")
	}
	w.readDirectly(def.Name).expect(`a={"v":5,"x":1}`, `b={"v":5,"x":2}`, `a={"v":6,"x":1}`, `b={"v":7,"x":2}`)
}

func (w *world) readDirectly(topic string) consumer {
	return consumer{w.client(kgo.ConsumeTopics(topic)), w.t}
}
