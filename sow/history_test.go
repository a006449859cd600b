package sow

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/read"
)

// moment is a time after all that the table has taken, and before all that follows.
func (n *node) moment(table string) time.Time {
	n.w.t.Helper()
	n.rows(table)
	now := time.Now()
	testkit.Eventually(n.w.t, "the next millisecond", func() bool { return time.Now().UnixMilli() > now.UnixMilli() })
	return now
}

func asOf(at time.Time, table string) read.Query { return read.Query{Tables: []string{table}, At: at} }

func (n *node) expectOutside(at time.Time, table, why string) {
	n.w.t.Helper()
	_, err := n.read(testkit.Context(n.w.t), read.Query{Tables: []string{table}, At: at})
	if _, wrong := errors.AsType[*failure.Parameter](err); !wrong {
		n.w.t.Errorf("got %v", err)
	}
	expectError(n.w.t, err, why)
}

func TestAQueryAnswersAsOfATimeInTheWindow(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.History = time.Hour
	n := w.proxy(def)
	empty := n.moment("orders.sow")
	w.write("orders", 0, `={"id":1,"v":1}`, `={"id":2,"v":2}`, `={"id":3,"v":3}`)
	first := n.moment("orders.sow")
	w.write("orders", 1, `={"id":1,"v":4}`, "2")
	second := n.moment("orders.sow")
	w.write("orders", 2, "1")

	same(t, n.query(asOf(empty, "orders.sow")))
	same(t, n.query(asOf(second, "orders.sow")), `1={"id":1,"v":4}`, `3={"id":3,"v":3}`)
	q := asOf(first, "orders.sow")
	q.Filter, q.OrderBy, q.Select = "/v < 3", "/v DESC", "/v"
	same(t, n.query(q), `2={"v":2}`, `1={"v":1}`)
	q = asOf(first, "orders.sow")
	q.Key = new("2")
	same(t, n.query(q), `2={"id":2,"v":2}`)
	n.expectOutside(empty.Add(-time.Minute), "orders.sow", "outside the history")
	n.expectOutside(time.Now().Add(time.Minute), "orders.sow", "outside the history")

	n.rebuild("orders.sow", false)
	rebuilt := n.moment("orders.sow")
	same(t, n.query(asOf(rebuilt, "orders.sow")), `3={"id":3,"v":3}`)
	n.expectOutside(second, "orders.sow", "outside the history")
}

func TestHistoryThatIsTurnedOnLaterKeepsTheRowsAndBeginsThen(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	w.write("orders", 0, `={"id":1,"v":1}`)
	n := w.proxy(def)
	before := n.moment("orders.sow")
	n.expectOutside(before, "orders.sow", "keeps no history")
	w.must(w.DeleteRecords("orders", 0, 1))
	def.History = time.Hour
	n.reload(def)
	var after time.Time
	testkit.Eventually(t, "the history to begin", func() bool {
		after = n.moment("orders.sow")
		_, err := n.read(testkit.Context(t), asOf(after, "orders.sow"))
		return err == nil
	})
	w.write("orders", 0, `={"id":1,"v":2}`)
	same(t, n.query(asOf(after, "orders.sow")), `1={"id":1,"v":1}`)
	n.expectOutside(before, "orders.sow", "outside the history")
}

func TestHistoryInPlaceNeedsTheTopicsSettingsAndHidesOpenTransactions(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("plain", 1, "compact")
	w.must(w.CreateTopic("prices", 1, map[string]string{"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime", "min.compaction.lag.ms": "3600000"}))
	n := w.proxy(define.Definition{Name: "plain", History: time.Hour}, define.Definition{Name: "prices", History: time.Hour})
	_, err := n.read(testkit.Context(t), asOf(n.moment("plain"), "plain"))
	expectError(t, err, "set that to LogAppendTime")

	// The embedded broker stamps only the markers of transactions.
	w.begin(records("prices", 0, "a=1"))(kgo.TryCommit)
	end := w.begin(records("prices", 0, "a=2"))
	open := n.moment("prices")
	end(kgo.TryCommit)
	w.begin(records("prices", 0, "a=3"))(kgo.TryAbort)
	same(t, n.query(asOf(open, "prices")), "a=1")
	same(t, n.query(asOf(n.moment("prices"), "prices")), "a=2")
}
