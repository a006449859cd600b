package sow

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/feature/api/apitest"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
)

func (n *node) expectRefusal(ctx context.Context, table string, consistency tableset.Consistency, reason string) {
	n.w.t.Helper()
	if _, err := n.read(ctx, read.Query{Tables: []string{table}, Consistency: consistency}); err == nil || !strings.Contains(err.Error(), reason) {
		n.w.t.Fatalf("got %v, want %q", err, reason)
	}
}

func TestAReadIncludesTheWriteBeforeIt(t *testing.T) {
	w := ordersWorld(t)
	w.topic("prices", 3, "compact")
	w.proxy(ordersTable(), define.Definition{Name: "prices"})
	n := w.proxyWith(nodeOptions{noJobs: true}, ordersTable(), define.Definition{Name: "prices"})
	for i := range 30 {
		value := fmt.Sprintf(`{"id":1,"v":%d}`, i)
		w.write("orders", int32(i%3), "="+value)
		same(t, n.rows("orders.sow"), "1="+value)
		w.write("prices", 0, "a="+value)
		same(t, n.rows("prices"), "a="+value)
	}
}

func TestATopicThatDoesNotFitSaysWhyAndIsTakenUpOnceItDoes(t *testing.T) {
	w := newWorld(t, 1)
	n := w.proxy(define.Definition{Name: "prices"})
	n.awaitState("blocked", "does not exist")
	n.expectRefusal(t.Context(), "prices", tableset.Current, "does not exist")
	if _, err := n.read(t.Context(), of("other")); !errors.Is(err, failure.ErrUnknownTable) {
		t.Errorf("got %v for an unknown table", err)
	}

	w.topic("prices", 1, "delete")
	w.write("prices", 0, "a=1", "a=2")
	n.expectRefusal(t.Context(), "prices", tableset.Current, "not compacted")
	n.consume("prices").expect("a=1", "a=2")
	n.awaitState("blocked", "not compacted")

	_, err := kadm.NewClient(w.producer).AlterTopicConfigs(testkit.Context(t), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, "prices")
	w.must(err)
	n.consume("prices").expect("a=2")
	n.awaitState("ready", "")
}

func TestATablePastItsLimitStopsUntilTheLimitIsRaised(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	n := w.proxy(define.Definition{Name: "prices", MaxMemoryBytes: 3000})
	w.versions("prices", 0, 5, 2)
	if rows := n.rows("prices"); len(rows) != 5 || n.metric("penstock_sow_rows", "prices") != 5 {
		t.Fatalf("got %v", rows)
	}
	rows := w.versions("prices", 0, 50, 2)
	n.expectRefusal(t.Context(), "prices", tableset.Current, "max_memory_bytes (3000)")
	n.expectRefusal(t.Context(), "prices", tableset.Local, "max_memory_bytes (3000)")
	if n.metric("penstock_sow_state", "stopped") != 1 || n.metric("penstock_sow_memory_bytes", "") != 0 {
		t.Errorf("the metrics disagree with %+v", n.tables.List())
	}
	if got := n.consume("prices").take(110); got[109].Offset != 109 {
		t.Errorf("a consumer did not get the real topic: it ended at %d", got[109].Offset)
	}
	n.reload(define.Definition{Name: "prices", MaxMemoryBytes: 1 << 20})
	same(t, n.rows("prices"), rows...)
}

func TestWithNoMaintainerOnlyLocalReadsAndConsumersAreServed(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxyWith(nodeOptions{noJobs: true, limits: fetch.Limits{Pins: 9, PinAge: time.Hour, SyncWait: 50 * time.Millisecond}}, ordersTable())
	n.expectRefusal(t.Context(), "orders.sow", tableset.Local, "still loading")

	worker := w.proxyWith(nodeOptions{noTables: true}, ordersTable())
	worker.expectRefusal(t.Context(), "orders.sow", tableset.Current, "cluster.roles")
	w.write("orders", 0, `={"id":1,"v":1}`, `={"id":1,"v":2}`)
	same(t, n.rows("orders.sow"), `1={"id":1,"v":2}`)
	worker.Stop()

	w.write("orders", 0, `={"id":1,"v":3}`)
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	n.expectRefusal(brief, "orders.sow", tableset.Current, "did not catch up")
	same(t, n.query(locally("orders.sow")), `1={"id":1,"v":2}`)
	n.consume("orders.sow").expect(`1={"id":1,"v":2}`)
}

func TestAKeyInTwoPartitionsHasTheLaterRow(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 2, "compact")
	list := append(records("prices", 0, "k=newer"), records("prices", 1, "k=older")...)
	list[0].Timestamp, list[1].Timestamp = time.UnixMilli(9), time.UnixMilli(5)
	w.must(w.producer.ProduceSync(testkit.Context(t), list...).FirstErr())
	n := w.proxy(define.Definition{Name: "prices"})
	same(t, n.rows("prices"), "k=newer")
	apitest.As(t, n.routes(), "viewer").Expect(200, `"value":"newer"`, "GET /v1/sow/prices/keys/k?consistency=local")
}
