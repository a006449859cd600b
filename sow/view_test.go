package sow

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
)

func wide(filter string) define.Definition {
	return define.Definition{Name: "wide", Source: "orders.sow", Filter: filter}
}

func TestAViewSaysWhyARowLeft(t *testing.T) {
	w := newWorld(t, 1)
	n := w.proxy(ordersTable(), wide("/q > 5"))
	n.rows("wide")
	c := n.consume("wide")
	for _, step := range [][2]string{
		{`={"id":1,"q":9}`, `1={"id":1,"q":9}`}, {`={"id":1,"q":2}`, "1 match"}, {`={"id":1,"q":1}`}, {`={"id":1,"q":8}`, `1={"id":1,"q":8}`}, {"1", "1 deleted"},
	} {
		if w.write("orders", 0, step[0]); step[1] != "" {
			same(t, c.events(1), step[1])
		}
	}
	w.writeAt(time.Now(), "2s", `={"id":2,"q":9}`)
	n.rows("wide")
	n.awaitRows("wide")
	if events := c.events(2); events[1] != "2 expired" {
		t.Errorf("got %q", events)
	}
}

func TestViewsBuildOnAJoinAndANewOwnerWritesOnlyTheDifferences(t *testing.T) {
	w := ordersWorld(t)
	w.topic("shops", 1, "compact")
	defs := []define.Definition{
		ordersTable(), {Name: "shops"},
		{Name: "placed", Source: "orders.sow", Joins: define.JoinDefinitions{{Table: "shops", Key: []string{"/shop"}, As: "at"}}, Select: columns("q", "/q", "city", "/at/city")},
		{Name: "cities", Source: "placed", GroupBy: []string{"/city"}, Select: columns("n", "COUNT(*)", "q", "SUM(/q)")},
	}
	first := w.proxy(defs...)
	w.write("orders", 0, `={"id":1,"shop":"a","q":0.1}`, `={"id":2,"shop":"a","q":0.2}`, `={"id":3,"shop":"b","q":5}`)
	same(t, first.rows("cities"), `null={"n":3,"q":5.3}`)
	w.write("shops", 0, `a={"city":"Oslo"}`, `b={"city":"Rome"}`)
	same(t, first.rows("cities"), `Oslo={"n":2,"q":0.3}`, `Rome={"n":1,"q":5}`)
	first.Stop()

	var ends []int64
	for partition := range int32(3) {
		ends = append(ends, w.PartitionInfo("placed", partition).HighWatermark)
	}
	w.write("shops", 0, "b")
	second := w.proxy(defs...)
	same(t, second.rows("cities"), `Oslo={"n":2,"q":0.3}`, `null={"n":1,"q":5}`)
	var written int64
	for partition, end := range ends {
		written += w.PartitionInfo("placed", int32(partition)).HighWatermark - end
	}
	if written != 1 {
		t.Errorf("the new owner wrote %d offsets, and not one row", written)
	}
	w.write("orders", 1, "3")
	same(t, second.rows("cities"), `Oslo={"n":2,"q":0.3}`)
}

func TestAViewDropsWhatTheBrokerHasDeletedFromItsSource(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("prices", 1, "compact")
	w.write("prices", 0, `a={"p":1}`, `b={"p":2}`, "c=oops")
	n := w.proxy(define.Definition{Name: "prices"}, define.Definition{Name: "total", Source: "prices", Select: columns("p", "SUM(/p)")})
	same(t, n.rows("total"), `total={"p":3}`)
	n.consume("total.errors").reasons("the value is not JSON")
	w.must(w.DeleteRecords("prices", 0, 1))
	n.awaitRows("total", `total={"p":2}`)
}

func TestAChangedViewWritesOnlyTheDifferences(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.write("orders", 0, `={"id":1,"q":9}`, `={"id":2,"q":1}`, `={"id":3,"q":6}`)
	n := w.proxy(ordersTable(), wide("/q > 5"))
	same(t, n.rows("wide"), `1={"id":1,"q":9}`, `3={"id":3,"q":6}`)
	c := n.consume("wide")
	c.take(2)
	w.must(w.DeleteRecords("orders", 0, 2)) // a view needs only its table
	n.reload(ordersTable(), wide("/q < 7"))
	same(t, n.rows("wide"), `2={"id":2,"q":1}`, `3={"id":3,"q":6}`)
	w.write("orders", 0, "2")
	same(t, c.events(3), "1 rebuild", `2={"id":2,"q":1}`, "2 deleted")
}

func TestAViewWhoseTopicHasGrownStillHasOneRowForEachKey(t *testing.T) {
	w := oneOrdersPartition(t)
	var in, out []string
	for id := range 10 {
		in, out = append(in, fmt.Sprintf(`={"id":%d,"q":9}`, id)), append(out, fmt.Sprint(id))
	}
	w.write("orders", 0, in...)
	n := w.proxy(ordersTable(), wide("/q > 5"))
	rows := n.rows("wide")
	_, err := kadm.NewClient(w.producer).CreatePartitions(testkit.Context(t), 2, "wide")
	w.must(err)
	same(t, n.rows("wide"), rows...)
	w.write("orders", 0, out...)
	same(t, n.rows("wide"))
}

func TestAViewDoesNotEmptyWhileItsTableIsRebuiltForMorePartitions(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.write("orders", 0, `={"id":1,"q":9}`)
	n := w.proxy(ordersTable(), wide("/q > 5"))
	n.rows("wide")
	c := n.consume("wide")
	c.take(1)
	_, err := kadm.NewClient(w.producer).CreatePartitions(testkit.Context(t), 2, "orders.sow")
	w.must(err)
	n.rows("orders.sow")
	w.write("orders", 0, `={"id":2,"q":9}`)
	same(t, c.events(1), `2={"id":2,"q":9}`)
}

func TestAViewWithALifetimeLoadsFromATableThatWouldNotFitInIt(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	var old []string
	for id := range 500 {
		old = append(old, fmt.Sprintf(`={"id":%d}`, id))
	}
	w.writeAt(time.Now().Add(-2*time.Hour), "", old...)
	w.write("orders", 0, `={"id":"new"}`)
	same(t, w.proxy(ordersTable(), define.Definition{Name: "recent", Source: "orders.sow", TTL: time.Hour, MaxMemoryBytes: 5000}).rows("recent"), `new={"id":"new"}`)
}
