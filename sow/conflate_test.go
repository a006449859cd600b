package sow

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/job"
	"penstock/internal/testkit"
)

func TestOpenWindowsKeepNoTableLoading(t *testing.T) {
	w, rule := newWorld(t, 1), ordersTable()
	w.topic("orders", 1, "delete")
	rule.Conflate = time.Hour
	rules := []Rule{rule, {Name: "view", Source: "orders.sow", Conflate: time.Hour}}
	w.write("orders", 0, `={"id":1}`)
	first := w.proxy(rules...)
	same(t, first.query(locally("view")), `1={"id":1}`)

	w.write("orders", 0, `={"id":2}`)
	first.Stop()
	second := w.proxy(append(rules, Rule{Name: "view.of.view", Source: "view", Filter: "/id > 0"})...)
	for _, table := range []string{"orders.sow", "view", "view.of.view"} {
		same(t, second.query(locally(table)), `1={"id":1}`)
	}
}

func TestARebuiltTableIsLoadingUntilTheNewBuildHasCaughtUp(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.write("orders", 0, `={"id":1,"sku":"a"}`)
	n := w.proxy(ordersTable())
	testkit.Eventually(t, "the first build", func() bool { return n.progress().Notes["built"] != "" })
	first, source := n.progress().Build, w.TopicInfo("orders").TopicID
	var withheld atomic.Bool
	withheld.Store(true)
	w.answer(kmsg.Fetch, func(request kmsg.Request) kmsg.Response {
		if topics := request.(*kmsg.FetchRequest).Topics; len(topics) == 0 || topics[0].TopicID != source || !withheld.Load() {
			return nil
		}
		return new(kmsg.FetchResponse)
	})
	n.reload(ordersTable("/sku"))
	testkit.Eventually(t, "the second build", func() bool { return !slices.Contains([]string{"", first}, n.progress().Build) })
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	expectError(t, n.current()["orders.sow"].maintainer.AwaitBuilt(brief), "offsets behind")
	n.expectRefusal(t.Context(), "orders.sow", Local, "loading")
	withheld.Store(false)
	same(t, n.query(locally("orders.sow")), `a={"id":1,"sku":"a"}`)
}

func (n *node) progress() job.Progress {
	n.w.t.Helper()
	progress, err := n.jobs.Progress(testkit.Context(n.w.t), "sow/orders.sow")
	n.w.must(err)
	return progress
}
