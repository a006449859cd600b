package sow

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/query"
)

func ordersTable(key ...string) define.Definition {
	if key == nil {
		key = []string{"/id"}
	}
	return define.Definition{Name: "orders.sow", Source: "orders", Key: key}
}

func ordersWorld(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, 3)
	w.topic("orders", 3, "delete")
	return w
}

func TestATableHoldsTheLastCommittedRecordOfEachContentKey(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `a={"id":1,"v":1}`, `={"id":2}`, `b={"id":1.0,"v":2}`, `={"id":""}`, `={"id":3}`, "3")
	n := w.proxy(ordersTable())
	w.begin(records("orders", 1, `={"id":9}`, `={"id":1,"v":"aborted"}`))(kgo.TryAbort)
	w.begin(records("orders", 2, `={"id":"x"}`))(kgo.TryCommit)
	same(t, n.rows("orders.sow"), `={"id":""}`, `1={"id":1.0,"v":2}`, `2={"id":2}`, `x={"id":"x"}`)

	w.write("orders", 1, `={"id":2,"v":2}`, `={"id":3,"v":2}`)
	c := n.consume("orders.sow")
	c.expect(`={"id":""}`, `1={"id":1.0,"v":2}`, `2={"id":2,"v":2}`, `3={"id":3,"v":2}`, `x={"id":"x"}`)
	w.write("orders", 2, "x")
	c.expect("x")

	err := testkit.Client(t, []string{n.addr}).ProduceSync(testkit.Context(t), records("orders.sow", 0, "1=forged")...).FirstErr()
	if !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a client's write to the table gave %v", err)
	}
}

func TestUnusableRecordsGoToTheErrorsTopicWithTheReason(t *testing.T) {
	w := newWorld(t, 1)
	w.must(w.CreateTopic("orders", 1, map[string]string{"max.message.bytes": "20000000"}))
	w.producer = w.client(kgo.ProducerBatchMaxBytes(20_000_000))
	n := w.proxy(ordersTable(), define.Definition{Name: "own", Source: "orders"})
	huge := `k={"id":"k","pad":"` + strings.Repeat("x", 8<<20) + `"}`
	w.write("orders", 0, "k=oops", `k={"name":1}`, "", `={"id":1}`, huge)
	same(t, n.rows("orders.sow"), `1={"id":1}`)
	same(t, n.rows("own"), `k={"name":1}`)

	for table, wants := range map[string][]string{
		"orders.sow": {"k=oops orders 0 0 the value is not JSON", `k={"name":1} orders 0 1 the key /id is missing`, " orders 0 2 a null value", " orders 0 4 the row has 8388"},
		"own":        {"k=oops orders 0 0 the value is not JSON", " orders 0 2 a null value", `={"id":1} orders 0 3 the record has no key`, " orders 0 4 the row has"},
	} {
		for i, record := range n.consume(table + ".errors").take(len(wants)) {
			got := texts([]*kgo.Record{record})[0]
			for _, header := range record.Headers {
				got += " " + string(header.Value)
			}
			if !strings.HasPrefix(got, wants[i]) {
				t.Errorf("%s: got %.200s, want %s", table, got, wants[i])
			}
		}
		if got := n.metric("penstock_sow_rejected_records_total", table); got < 4 {
			t.Errorf("%s counts %v rejected records", table, got)
		}
	}
}

func TestAChangedKeyReplacesEveryRow(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":1,"sku":"a"}`, `={"id":2,"sku":"b"}`)
	n := w.proxy(ordersTable())
	c := n.consume("orders.sow")
	c.expect(`1={"id":1,"sku":"a"}`, `2={"id":2,"sku":"b"}`)

	n.reload(ordersTable(` /"id"`))
	if _, err := n.read(t.Context(), locally("orders.sow")); err != nil {
		t.Fatalf("another spelling of the same key disturbed the table: %v", err)
	}
	watcher := w.proxyWith(nodeOptions{noJobs: true}, ordersTable())
	watcher.awaitState("ready", "")

	n.reload(ordersTable("/sku", "/id"))
	want := []string{`["a",1]={"id":1,"sku":"a"}`, `["b",2]={"id":2,"sku":"b"}`}
	same(t, n.changed("orders.sow"), want...)
	c.expect(append(want, "1", "2")...)
	// A proxy that still has the old definition serves the new rows, and says that they are not of its definition.
	watcher.awaitChange("orders.sow", "catching_up")
	same(t, watcher.rows("orders.sow"), want...)
	watcher.reload(ordersTable("/sku", "/id"))
	same(t, watcher.changed("orders.sow"), want...)
}

func TestAChangeThatIsHeldIsMadeOnceTheTablesTopicIsDeleted(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":1}`, `={"id":2,"sku":"b"}`)
	n := w.proxy(ordersTable())
	rows := n.rows("orders.sow")
	w.must(w.DeleteRecords("orders", 0, 1))

	n.reload(ordersTable("/sku"))
	n.awaitState("ready", "the change would lose 1 of 2 rows")
	same(t, n.rows("orders.sow"), rows...)
	w.must(w.DeleteTopic("orders.sow"))
	same(t, n.changed("orders.sow"), `b={"id":2,"sku":"b"}`)
}

func TestRowsOutliveTheirSourceTopic(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":1}`)
	n := w.proxy(ordersTable())
	same(t, n.rows("orders.sow"), `1={"id":1}`)
	w.must(w.DeleteTopic("orders"))
	n.awaitState("ready", "the source orders was deleted; create it again")
	n.Stop()
	n = w.proxy(ordersTable())
	n.awaitState("ready", "the source orders was deleted; create it again")
	w.topic("orders", 5, "delete") // which fails if the proxy has made it
	w.producer = w.client()
	w.write("orders", 0, `={"id":2}`)
	same(t, n.rows("orders.sow"), `1={"id":1}`, `2={"id":2}`)
}

func TestAGrownTableTopicStillHasOneRowForEachKey(t *testing.T) {
	w := ordersWorld(t)
	var in, want []string
	for id := range 10 {
		in, want = append(in, fmt.Sprintf(`={"id":%d}`, id)), append(want, fmt.Sprintf(`%d={"id":%[1]d}`, id))
	}
	w.write("orders", 0, in...)
	n := w.proxy(ordersTable())
	same(t, n.rows("orders.sow"), want...)
	before := map[string]int32{}
	for _, record := range n.consume("orders.sow").take(10) {
		before[string(record.Key)] = record.Partition
	}
	_, err := kadm.NewClient(w.producer).CreatePartitions(testkit.Context(t), 2, "orders.sow")
	w.must(err)
	same(t, n.rows("orders.sow"), want...)
	// Beside its first record, a row that has moved has a tombstone and two more.
	byKey, moved := map[string]int{}, 0
	c := consumer{w.client(kgo.ConsumeTopics("orders.sow"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), t}
	w.must(n.reader.Query(t.Context(), of("orders.sow"), func(record query.Record) error {
		if record.Row.Partition() != before[record.Row.Key()] {
			moved++
		}
		return nil
	}))
	for _, record := range c.take(10 + 3*moved) {
		byKey[string(record.Key)]++
	}
	if counts := slices.Compact(slices.Sorted(maps.Values(byKey))); !slices.Equal(counts, []int{1, 4}) {
		t.Errorf("the keys have %v records", byKey)
	}
	w.write("orders", 0, in...)
	same(t, n.rows("orders.sow"), want...)
}

func TestAMaintainerNeverTakesOverAnotherTopic(t *testing.T) {
	for policy, reason := range map[string]string{"compact": "did not write", "delete": "must be compact"} {
		t.Run(policy, func(t *testing.T) {
			w := ordersWorld(t)
			w.topic("orders.sow", 1, policy)
			w.write("orders.sow", 0, "mine=1")
			w.write("orders", 0, `={"id":1}`)
			w.proxy(ordersTable()).awaitState("blocked", reason)
			if end := w.PartitionInfo("orders.sow", 0).HighWatermark; end != 1 {
				t.Errorf("the topic now ends at %d", end)
			}
		})
	}
}

func TestEveryUpdateIsWrittenOnceWhileMaintainersDieAndLeave(t *testing.T) {
	w := ordersWorld(t)
	reader := w.proxyWith(nodeOptions{noJobs: true}, ordersTable())
	workers := []*node{w.proxy(ordersTable()), w.proxy(ordersTable())}
	owner := func() (found *node) {
		testkit.Eventually(t, "a maintainer", func() bool {
			at := slices.IndexFunc(workers, func(n *node) bool { return n.jobs.Status()[0].Local })
			found = workers[max(at, 0)]
			return at >= 0
		})
		return found
	}
	reader.awaitState("ready", "")
	// Started on an empty table, this consumer is owed every update.
	live := reader.consume("orders.sow")
	random := rand.New(rand.NewPCG(7, 8))
	model, owed := map[string]string{}, map[string][]string{}
	update := func(id int, version int) {
		key, value := fmt.Sprint(id), fmt.Sprintf(`{"id":%d,"v":%d}`, id, version)
		w.write("orders", int32(id%3), "="+value)
		model[key], owed[key] = key+"="+value, append(owed[key], key+"="+value)
	}
	for id := range 20 {
		update(id, 0)
	}
	got := live.take(20)

	for round, end := range []func(*node){(*node).Cut, (*node).Cut, (*node).Stop} {
		dying := owner()
		for i := range 100 {
			if update(random.IntN(20), 1+round*100+i); i == 50 {
				end(dying)
			}
		}
		want := slices.SortedFunc(maps.Values(model), func(a, b string) int { return strings.Compare(strings.Split(a, "=")[0], strings.Split(b, "=")[0]) })
		same(t, reader.rows("orders.sow"), want...)
		reader.consume("orders.sow").expect(want...)
		dying.Mend()
	}
	update(0, 1000)
	got = append(got, live.take(301)...)
	for key, want := range owed {
		same(t, texts(slices.DeleteFunc(slices.Clone(got), func(r *kgo.Record) bool { return string(r.Key) != key })), want...)
	}
}
