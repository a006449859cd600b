package sow

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"penstock/feature"
	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/shown"
)

// filterPrices binds every reader of the table prices.
func (n *node) filterPrices(filter string) {
	n.w.t.Helper()
	list, err := filters.Compile([]filters.Config{{Topic: "prices", Filter: filters.Source(filter)}}, nil, false)
	n.w.must(err)
	n.host.Filters.Configure(list)
}

// numberedPrices has 300 rows, of which the even ones match. The last record is a tombstone, at offset 300.
func numberedPrices(t *testing.T, options nodeOptions) (w *world, n *node, even []string) {
	t.Helper()
	w = newWorld(t, 1)
	w.topic("prices", 1, "compact")
	var rows []string
	for i := range 300 {
		if rows = append(rows, fmt.Sprintf(`k%03d={"odd":%d}`, i, i%2)); i%2 == 0 {
			even = append(even, rows[i])
		}
	}
	w.write("prices", 0, append(rows, "k298")...)
	n = w.proxyWith(options, define.Definition{Name: "prices"})
	n.filterPrices("/odd = 0")
	n.awaitState("ready", "")
	return w, n, even[:len(even)-1]
}

func TestAFilteredSnapshotComesInChunksThatReadersShare(t *testing.T) {
	_, n, even := numberedPrices(t, nodeOptions{})
	same(t, n.fetcher(-1).drain("prices", 0, 301), even...)
	judged := n.metric("penstock_sow_filtered_rows_total", "scan")
	same(t, n.fetcher(0).drain("prices", 0, 301), even...)
	if again, hits := n.metric("penstock_sow_filtered_rows_total", ""), n.metric("penstock_sow_chunk_cache_hits_total", ""); judged < 300 || again != judged || hits < 3 {
		t.Errorf("one reader had %v rows judged and two %v, with %v chunks shared", judged, again, hits)
	}
}

func TestASnapshotIsNotServedUnderAnotherFilter(t *testing.T) {
	_, n, _ := numberedPrices(t, nodeOptions{})
	n.filterPrices("KEY() < 'k100'")
	f := n.fetcher(-1)
	first := f.fetch(at{"prices", 0})["prices"]
	n.filterPrices("KEY() IN ('k200', 'k201')")
	same(t, f.drain("prices", first.next, 301), `k200={"odd":0}`, `k201={"odd":1}`)
	if first.next >= 100 || n.metric("penstock_sow_filtered_rows_total", "index") == 0 {
		t.Errorf("the first chunk reached %d, or KEY() was not looked up", first.next)
	}
}

func TestAReaderBeyondTheBoundOnHeldKeysStillLosesItsRowsAndLearnsNoOther(t *testing.T) {
	w, n, even := numberedPrices(t, nodeOptions{limits: fetch.Limits{Pins: maxPins, PinAge: maxPinAge, SyncWait: testkit.Patience, HeldKeys: 100}})
	c := n.consume("prices")
	c.expect(even...)
	w.write("prices", 0, `k000={"odd":1}`, `k001={"odd":3}`, "k003", "k296", `last={"odd":0}`)
	same(t, c.events(3), "k000 match", "k296", `last={"odd":0}`)
	if held, unsure := n.metric("penstock_sow_held_keys", ""), n.metric("penstock_sow_unsure_readers", ""); held > 200 || unsure != 1 {
		t.Errorf("%v keys are held, and %v readers unsure", held, unsure)
	}
	c.Close()
	testkit.Eventually(t, "the reader to be forgotten", func() bool {
		return n.metric("penstock_sow_held_keys", "")+n.metric("penstock_sow_unsure_readers", "") == 0
	})
}

func TestNoRowIsSentUntilTheLedgerHasItsKey(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	w, n, even := numberedPrices(t, nodeOptions{logs: core})
	var refuses atomic.Bool
	refuses.Store(true)
	w.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		reply := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		for _, topic := range request.(*kmsg.CreateTopicsRequest).Topics {
			reply.Topics = append(reply.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code})
		}
		return reply, nil, refuses.Load()
	})
	f := n.fetcher(-1)
	if got := f.fetch(at{"prices", 0})["prices"]; got.err != nil || got.next > 0 || len(got.records) > 0 {
		t.Fatalf("got %+v", got)
	}
	if delays := logs.FilterMessageSnippet("a consumer waits").All(); len(delays) != 1 {
		t.Errorf("the log has %v", logs.All())
	}
	refuses.Store(false)
	same(t, f.drain("prices", 0, 301), even...)
}

func TestAReaderThatResumesAtTheEndGetsNoTombstoneForANewRow(t *testing.T) {
	w, n, _ := numberedPrices(t, nodeOptions{})
	n.host.Filters.Configure(filters.List{})
	c := n.consume("prices", kgo.ClientID("app?filter=/odd = 0"), kgo.ConsumeResetOffset(kgo.NewOffset().At(301)))
	testkit.Eventually(t, "its keys to be loaded", func() bool {
		return n.metric("penstock_sow_held_keys", "") == 149 && n.metric("penstock_sow_unsure_readers", "") == 0
	})
	w.write("prices", 0, `new={"odd":1}`, `k001={"odd":3}`, `k002={"odd":1}`)
	same(t, c.events(1), "k002 match")
}

type hidingFilters struct {
	feature.Settings
	topic string
}

func (h hidingFilters) HidesRows(topic string) bool { return topic == h.topic }

func TestTheLedgersRightsAreNeededOnlyWhereAFilterHidesATablesRows(t *testing.T) {
	cluster, err := kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	for topic, want := range map[string]bool{"prices": true, "other": false} {
		own := &settings{Tables: []define.Definition{{Name: "prices"}}}
		if err := own.Validate(&feature.Config{Settings: []feature.Settings{hidingFilters{topic: topic}}}); err != nil {
			t.Fatal(err)
		}
		needs := own.needs(cluster)
		if got := slices.Contains(needs.ACLs, kafka.TopicACLs(shown.TopicSpec(cluster).Name, kmsg.ACLOperationWrite)[0]); got != want || (len(needs.Topics) == 1) != want {
			t.Errorf("a filter on %s needs %v and %v", topic, needs.ACLs, needs.Topics)
		}
	}
}
