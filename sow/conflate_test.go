package sow

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/job"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
)

func TestOpenWindowsKeepNoTableLoading(t *testing.T) {
	w, def := newWorld(t, 1), ordersTable()
	w.topic("orders", 1, "delete")
	def.Conflate = time.Hour
	defs := []define.Definition{def, {Name: "view", Source: "orders.sow", Conflate: time.Hour}}
	w.write("orders", 0, `={"id":1}`)
	first := w.proxy(defs...)
	same(t, first.query(locally("view")), `1={"id":1}`)

	w.write("orders", 0, `={"id":2}`)
	first.Stop()
	second := w.proxy(append(defs, define.Definition{Name: "view.of.view", Source: "view", Filter: "/id > 0"})...)
	for _, table := range []string{"orders.sow", "view", "view.of.view"} {
		same(t, second.query(locally(table)), `1={"id":1}`)
	}
}

func TestTheOldDefinitionServesUntilTheNewOneHasCaughtUp(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.write("orders", 0, `={"id":1,"sku":"a"}`)
	n := w.proxy(ordersTable())
	testkit.Eventually(t, "the first build", func() bool { return n.progress().Notes["built"] != "" })
	w.topic("sales", 1, "delete")
	w.write("sales", 0, `={"id":1,"sku":"a"}`, `={"id":3}`)
	source := w.TopicInfo("sales").TopicID
	var withheld atomic.Bool
	withheld.Store(true)
	w.answer(kmsg.Fetch, func(request kmsg.Request) kmsg.Response {
		if topics := request.(*kmsg.FetchRequest).Topics; len(topics) == 0 || topics[0].TopicID != source || !withheld.Load() {
			return nil
		}
		return new(kmsg.FetchResponse)
	})
	def, c := ordersTable(), n.consume("orders.sow")
	c.take(1)
	def.Source = "sales"
	n.reload(def)
	w.write("orders", 0, `={"id":2}`)
	c.expect(`2={"id":2}`)
	same(t, n.rows("orders.sow"), `1={"id":1,"sku":"a"}`, `2={"id":2}`)
	n.awaitChange("orders.sow", tableset.CatchingUp)
	withheld.Store(false)
	same(t, n.changed("orders.sow"), `1={"id":1,"sku":"a"}`, `3={"id":3}`)
	same(t, c.events(3), "2 rebuild", `1={"id":1,"sku":"a"}`, `3={"id":3}`)
}

func (n *node) progress() job.Progress {
	n.w.t.Helper()
	progress, err := n.jobs.Progress(testkit.Context(n.w.t), "sow/orders.sow")
	n.w.must(err)
	return progress
}

func TestAWindowThatFillsWithinAStepIsWrittenOnceWithAllThatItHeld(t *testing.T) {
	const rows = 42
	w, def := newWorld(t, 1), ordersTable()
	w.topic("orders", 2, "delete")
	var deltas []string
	for id := range rows {
		w.write("orders", 1, fmt.Sprintf(`={"id":%d,"v":0,"pad":"%s"}`, id, strings.Repeat("x", 900_000)))
		deltas = append(deltas, fmt.Sprintf(`={"id":%d,"v":1}`, id))
	}
	first := w.proxy(def)
	first.query(read.Query{Tables: []string{def.Name}, Select: "/v"})
	first.Stop()

	def.Conflate = time.Hour
	second := w.proxy(def)
	w.writeWith(merge, "orders", 0, `={"id":"held","v":1}`, "=oops")
	testkit.Eventually(t, "the window to open", func() bool { return second.metric("penstock_sow_rejected_records_total", "") > 0 })
	list := records("orders", 1, deltas...)
	for _, record := range list {
		record.Headers = []kgo.RecordHeader{{Key: "penstock-op", Value: []byte("merge")}}
	}
	w.begin(list)(kgo.TryCommit) // so that they come in one step
	var offsets []int64
	testkit.Eventually(t, "the window to fill", func() bool {
		offsets = second.progress().Sources[0].Offsets
		return offsets[1] > rows
	})
	if offsets[0] != 2 {
		t.Fatalf("the progress is %v, and should cover the held records", offsets)
	}
	second.Stop()

	third := w.proxy(ordersTable())
	w.write("orders", 0, "=last")
	if changed := third.query(read.Query{Tables: []string{def.Name}, Filter: "/v = 1", Select: "/v"}); len(changed) != rows+1 {
		t.Errorf("%d rows have their delta", len(changed))
	}
	same(t, texts(third.consume("orders.sow.errors").take(2)), "=oops", "=last")
	written := map[string]bool{}
	for _, record := range (consumer{w.client(kgo.ConsumeTopics(def.Name), kgo.FetchIsolationLevel(kgo.ReadCommitted())), t}).take(2*rows + 1) {
		written[fmt.Sprintf("%.20s", record.Value)] = true
	}
	if len(written) != 2*rows+1 {
		t.Errorf("%d rows were written twice", 2*rows+1-len(written))
	}
}
