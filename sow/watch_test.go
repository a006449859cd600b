package sow

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/query"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
	"penstock/sow/internal/watch"
)

type watcher struct {
	*watch.Watcher
	t    *testing.T
	seen []string
}

// watch leaves the snapshot's rows to be expected first.
func (n *node) watch(q read.Query, options watch.Options) *watcher {
	n.w.t.Helper()
	n.query(q)
	q.Consistency = tableset.Current
	watching, err := n.reader.Watch(testkit.Context(n.w.t), q, options)
	n.w.must(err)
	n.w.t.Cleanup(watching.Close)
	w := &watcher{Watcher: watching, t: n.w.t}
	n.w.must(watching.Snapshot(func(record query.Record) error { return w.note(watch.Change{Record: record}) }))
	return w
}

func (w *watcher) note(change watch.Change) error {
	text := change.Row.Key() + "=" + string(change.Value)
	if change.Removed != "" {
		text = change.Row.Key() + " " + change.Removed
	} else if change.Delta {
		text = change.Row.Key() + "+" + string(change.Value)
	}
	w.seen = append(w.seen, text)
	return nil
}

func (w *watcher) expect(want ...string) {
	w.t.Helper()
	for len(w.seen) < len(want) {
		if err := w.Next(nil, w.note); err != nil {
			w.t.Fatalf("after %q: %v", w.seen, err)
		}
	}
	same(w.t, w.seen, want...)
	w.seen = nil
}

func (w *watcher) end() string {
	for {
		if err := w.Next(nil, func(watch.Change) error { return nil }); err != nil {
			return watch.EndReason(err)
		}
	}
}

func watchWorld(t *testing.T) (*world, *node) {
	t.Helper()
	w := newWorld(t, 1)
	w.must(w.CreateTopic("prices", 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "20000000"}))
	return w, w.proxy(define.Definition{Name: "prices"})
}

func TestAWatcherIsToldWhenARowLeavesItsFocus(t *testing.T) {
	w, n := watchWorld(t)
	w.write("prices", 0, `in={"q":6}`, `out={"q":5}`)
	watching := n.watch(read.Query{Tables: []string{"prices"}, Filter: "/q > 5"}, watch.Options{})
	w.write("prices", 0, `k={"q":9}`, `k={"q":2}`, `k={"q":1}`, `k={"q":8}`, "k", "out", `in=text`)
	watching.expect(`in={"q":6}`, `k={"q":9}`, "k match", `k={"q":8}`, "k deleted", "in match")

	_, err := n.reader.Watch(t.Context(), read.Query{Tables: []string{"prices"}, Filter: "/t < NOW()"}, watch.Options{})
	expectError(t, err, "NOW() would change")
}

func TestADeltaWatcherGetsAKeyWholeAtFirstSight(t *testing.T) {
	w, n := watchWorld(t)
	w.write("prices", 0, `k={"q":1,"a":1}`)
	watching := n.watch(read.Query{Tables: []string{"prices"}, Filter: "/q > 5"}, watch.Options{Delta: true})
	w.write("prices", 0, `k={"q":6,"a":1}`, `k={"q":7,"a":1,"b":2}`, `k={"q":7,"b":2}`, `k={"q":7,"b":null}`)
	watching.expect(`k={"q":6,"a":1}`, `k+{"q":7,"b":2}`, `k+{"a":null}`, `k={"q":7,"b":null}`)
}

func TestAConflatedWatcherGetsOnlyTheLastOfAWindow(t *testing.T) {
	w, n := watchWorld(t)
	watching := n.watch(of("prices"), watch.Options{Conflate: time.Second})
	updates := []string{"passing=1", "passing"}
	for v := range 100 {
		updates = append(updates, fmt.Sprint("k=", v))
	}
	w.begin(records("prices", 0, updates...))(kgo.TryCommit)
	watching.expect("k=99")
}

func TestAWatcherThatDoesNotReadIsCutOffOrConflatedAndHoldsUpNobody(t *testing.T) {
	w, n := watchWorld(t)
	w.producer = w.client(kgo.ProducerBatchMaxBytes(20_000_000), kgo.ProducerBatchCompression(kgo.NoCompression()))
	stuck, conflated := n.watch(of("prices"), watch.Options{}), n.watch(of("prices"), watch.Options{Conflate: time.Millisecond})
	keen := n.watch(read.Query{Tables: []string{"prices"}, Select: "KEY() AS k"}, watch.Options{})
	for range 10 {
		w.write("prices", 0, "k="+strings.Repeat("x", 4<<20))
		keen.expect(`k={"k":"k"}`)
	}
	w.write("prices", 0, "k=last")
	keen.expect(`k={"k":"k"}`)
	if held := n.metric("penstock_sow_watch_backlog_bytes", ""); held > 1<<20 {
		t.Errorf("the watchers hold %v bytes", held)
	}
	conflated.expect("k=last")
	if reason := stuck.end(); reason != "slow" {
		t.Errorf("the stuck watcher ended as %s", reason)
	}
}

// slowly means the same as a test of /q, and takes more than a hub will spend on a row.
func slowly(test string) string { return "COALESCE(/q, '') MATCHES '(x?){900}' AND " + test }

func TestACostlyWatcherGetsTheSameChangesAsACheapOne(t *testing.T) {
	w, n := watchWorld(t)
	random, updates := rand.New(rand.NewPCG(3, 4)), []string{}
	for range 300 {
		key := fmt.Sprint("k", random.IntN(5))
		updates = append(updates, []string{key, key + "=text", fmt.Sprintf(`%s={"q":%d,"a":%d}`, key, random.IntN(10), random.IntN(2))}[min(random.IntN(8), 2)])
	}
	var pairs [][2]*watcher
	for _, options := range []watch.Options{{}, {Delta: true}} {
		pairs = append(pairs, [2]*watcher{
			n.watch(read.Query{Tables: []string{"prices"}, Filter: "/q > 4", Select: "/q > 6 AS high, /a"}, options),
			n.watch(read.Query{Tables: []string{"prices"}, Filter: slowly("/q > 4"), Select: slowly("/q > 6") + " AS high, /a"}, options),
		})
	}
	w.write("prices", 0, append(updates, `last={"q":9}`)...)
	for _, pair := range pairs {
		cheap := pair[0]
		for len(cheap.seen) == 0 || !strings.HasPrefix(cheap.seen[len(cheap.seen)-1], "last=") {
			w.must(cheap.Next(nil, cheap.note))
		}
		pair[1].expect(cheap.seen...)
	}
}

func TestACostlyFilterIsConflatedFromTheFirstRowToTheLast(t *testing.T) {
	w, n := watchWorld(t)
	w.write("prices", 0, `leaves={"q":9}`, `stays={"q":9,"a":1}`)
	watching := n.watch(read.Query{Tables: []string{"prices"}, Filter: slowly("/q > 4")}, watch.Options{Delta: true, Conflate: time.Second})
	w.begin(records("prices", 0,
		`passes={"q":9}`, `passes={"q":1}`, `leaves={"q":8}`, `leaves={"q":1}`, `stays={"q":1}`, `stays={"q":8,"a":1}`, `comes={"q":1}`, `comes={"q":7}`))(kgo.TryCommit)
	watching.expect(`leaves={"q":9}`, `stays={"q":9,"a":1}`, "leaves match", `stays+{"q":8}`, `comes={"q":7}`)
}

func TestACostlyWatcherOutlastsABurstOfRowsThatItDoesNotWant(t *testing.T) {
	w, n := watchWorld(t)
	w.producer = w.client(kgo.ProducerBatchMaxBytes(20_000_000), kgo.ProducerBatchCompression(kgo.NoCompression()))
	costly := n.watch(read.Query{Tables: []string{"prices"}, Filter: "/q > 4 OR " + strings.Repeat("/s IS NULL OR ", 20) + "FALSE"}, watch.Options{})
	keen := n.watch(read.Query{Tables: []string{"prices"}, Select: "1 AS k"}, watch.Options{})
	for range 6 {
		w.write("prices", 0, `k={"s":"`+strings.Repeat("x", 4<<20)+`"}`)
		keen.expect(`k={"k":1}`)
	}
	if held := n.metric("penstock_sow_watch_backlog_bytes", ""); held < 32<<20 {
		t.Fatalf("only %v bytes await the costly watcher", held)
	}
	w.write("prices", 0, `last={"q":9}`)
	keen.expect(`last={"k":1}`)
	costly.expect(`last={"q":9}`)
}

func TestARowThatIsTooLargeToTestFailsItsReadersAndIsNotLeftOut(t *testing.T) {
	w, n := watchWorld(t)
	const grown = "LENGTH(REPLACE(/s, 'x', 'xxxxxxxxxxxxxxxxxxxx'))"
	watching := n.watch(read.Query{Tables: []string{"prices"}, Filter: grown + " > 0"}, watch.Options{})
	w.write("prices", 0, `k={"s":"`+strings.Repeat("x", 10_000)+`"}`)
	expectError(t, watching.Next(nil, watching.note), `filter: on the key "k": builds too much text`)
	for parameter, q := range map[string]read.Query{"filter": {Filter: grown + " > 0"}, "order_by": {OrderBy: grown + ", KEY()"}} {
		q.Tables = []string{"prices"}
		expectError(t, n.reader.Query(t.Context(), q, func(query.Record) error { return nil }), parameter+`: on the key "k"`)
	}
}

func TestAWatchOverSeveralTablesEndsWithTheReasonWhenOneChanges(t *testing.T) {
	w, n := watchWorld(t)
	n.reload(define.Definition{Name: "prices"}, ordersTable())
	both, prices := n.watch(of("orders.sow", "prices"), watch.Options{}), n.watch(of("prices"), watch.Options{ChangesOnly: true})
	w.write("prices", 0, "a=1")
	both.expect("a=1")
	w.write("orders", 0, `={"id":1}`)
	both.expect(`1={"id":1}`)
	n.reload(define.Definition{Name: "prices"}, ordersTable("/sku"))
	both.expect("1 deleted")
	n.reload(define.Definition{Name: "prices"}, define.Definition{Name: "orders.sow"})
	if reason := both.end(); reason != "rebuilt" {
		t.Errorf("the watch ended as %s", reason)
	}
	prices.expect("a=1")
	n.reload()
	if reason := prices.end(); reason != "dropped" {
		t.Errorf("the watch ended as %s", reason)
	}
}
