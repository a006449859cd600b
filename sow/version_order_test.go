package sow

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/query"
	"penstock/sow/internal/rowheader"
)

// readOrders gives every order in which the records can be read. Those of a partition keep theirs.
func readOrders(list []*kgo.Record) (orders [][]*kgo.Record) {
	if len(list) == 0 {
		return [][]*kgo.Record{nil}
	}
	for i, first := range list {
		if slices.ContainsFunc(list[:i], func(r *kgo.Record) bool { return r.Partition == first.Partition }) {
			continue
		}
		for _, rest := range readOrders(slices.Delete(slices.Clone(list), i, i+1)) {
			orders = append(orders, append([]*kgo.Record{first}, rest...))
		}
	}
	return orders
}

func TestADeleteKeepsLowerVersionsOutInWhateverOrderPartitionsAreRead(t *testing.T) {
	w, epoch := ordersWorld(t), time.Now().Add(-time.Minute).UnixMilli()
	def := define.Definition{Name: "orders.sow", Source: "orders", Version: "/seq"}
	n := w.proxy(def)
	update := func(partition int32, at int64, seq int, op ...string) *kgo.Record {
		return timed("orders", partition, epoch+at, fmt.Sprintf(`k={"seq":%d}`, seq), op...)
	}
	null := func(partition int32, at int64) *kgo.Record { return timed("orders", partition, epoch+at, "k") }

	// The proxy's own delete of that row fits the same record under any key.
	w.must(w.producer.ProduceSync(testkit.Context(t), update(0, 10, 7)).FirstErr())
	same(t, n.rows(def.Name), `k={"seq":7}`)
	own := null(1, 20)
	w.must(n.reader.Query(t.Context(), locally(def.Name), func(found query.Record) error {
		condition := rowheader.ConditionFor(found.Row.Record())
		own.Headers = []kgo.RecordHeader{{Key: rowheader.IfRow, Value: condition}}
		return nil
	}))

	want, orders := []string{`k={"seq":7}`}, map[string][]*kgo.Record{}
	for name, c := range map[string]struct {
		records []*kgo.Record
		row     string
	}{
		"null":            {[]*kgo.Record{update(0, 10, 7), null(1, 20)}, ""},
		"null, lower":     {[]*kgo.Record{update(0, 8, 6), update(0, 10, 7), null(1, 20), update(2, 30, 3)}, ""},
		"null, higher":    {[]*kgo.Record{update(0, 10, 7), null(1, 20), update(2, 30, 8)}, `{"seq":8}`},
		"null, before":    {[]*kgo.Record{update(0, 25, 7), null(1, 20), update(2, 30, 3)}, `{"seq":7}`},
		"null, sample":    {[]*kgo.Record{update(0, 10, 7), null(1, 20), update(2, 30, 5, "delete")}, ""},
		"sample, null":    {[]*kgo.Record{update(0, 10, 7, "delete"), null(1, 20), update(2, 30, 3)}, ""},
		"own":             {[]*kgo.Record{update(0, 10, 7), own}, ""},
		"own, lower":      {[]*kgo.Record{update(0, 10, 7), own, update(2, 30, 3)}, ""},
		"own, on its way": {[]*kgo.Record{update(0, 10, 7), own, update(2, 5, 8)}, `{"seq":8}`},
	} {
		for i, order := range readOrders(c.records) {
			key := fmt.Sprintf("%s %02d", name, i)
			if orders[key] = order; c.row != "" {
				want = append(want, key+"="+c.row)
			}
		}
	}
	slices.Sort(want)
	writeEach := func(pick func(order []*kgo.Record) []*kgo.Record) {
		var list []*kgo.Record
		for _, key := range slices.Sorted(maps.Keys(orders)) {
			for _, r := range pick(orders[key]) {
				list = append(list, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: []byte(key), Value: r.Value, Headers: r.Headers})
			}
		}
		w.must(w.producer.ProduceSync(testkit.Context(t), list...).FirstErr())
	}
	for step := range 4 {
		writeEach(func(order []*kgo.Record) []*kgo.Record { return order[min(step, len(order)):min(step+1, len(order))] })
		n.rows(def.Name)
	}
	same(t, n.rows(def.Name), want...)

	n.Stop()
	n = w.proxy(def)
	writeEach(func([]*kgo.Record) []*kgo.Record { return []*kgo.Record{update(2, 40, 6)} })
	same(t, n.rows(def.Name), want...)
	same(t, n.rebuild(def.Name, false), want...)
}
