package sow

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/deletion"
	"penstock/sow/internal/read"
	"penstock/sow/internal/tableset"
)

const merge, remove = "penstock-op=merge", "penstock-op=delete"

func TestADeltaIsMergedIntoItsRowByAnyOwner(t *testing.T) {
	w := ordersWorld(t)
	first := w.proxy(ordersTable())
	w.write("orders", 0, `={"id":1,"p":3,"l":[1,2],"o":{"a":1}}`)
	w.writeWith(merge, "orders", 0, `={"id":1,"l":[7],"o":{"b":2},"p":null}`, `={"id":2,"p":1}`)
	same(t, first.rows("orders.sow"), `1={"id":1,"l":[7],"o":{"a":1,"b":2}}`, `2={"id":2,"p":1}`)
	first.Stop()
	second := w.proxy(ordersTable())
	w.writeWith("penstock-op= Merge", "orders", 1, `={"id":1,"l":null}`)
	w.writeWith(remove, "orders", 2, `={"id":2,"anything":true}`)
	w.writeWith("penstock-op=upsert", "orders", 2, `={"id":3}`)
	same(t, second.rows("orders.sow"), `1={"id":1,"o":{"a":1,"b":2}}`)
	second.consume("orders.sow.errors").reasons(`the header penstock-op is "upsert"`)
}

func TestAProducerCannotSpeakForTheMaintainer(t *testing.T) {
	w := newWorld(t, 1)
	n := w.proxy(ordersTable())
	n.rows("orders.sow")
	w.write("orders", 0, `={"id":1}`)
	c := n.consume("orders.sow")
	c.take(1)
	w.writeWith("penstock-reason=rebuild", "orders", 0, "1")
	same(t, c.events(1), "1 deleted")
}

func TestTheHigherVersionWinsOnAnyPartitionAndUnderAnyOwner(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.Version = "/v"
	first := w.proxy(def)
	w.write("orders", 0, `={"id":1,"v":10}`, `={"id":2,"v":"10"}`, `={"id":3,"v":1}`, `={"id":3,"v":1,"again":1}`, `={"id":4}`)
	w.write("orders", 1, `={"id":1,"v":9}`, `={"id":2,"v":"9"}`)
	want := []string{`1={"id":1,"v":10}`, `2={"id":2,"v":"10"}`, `3={"id":3,"v":1,"again":1}`}
	same(t, first.rows("orders.sow"), want...)
	first.Stop()
	second := w.proxy(def)
	w.write("orders", 2, `={"id":1,"v":8}`)
	w.writeWith(merge, "orders", 2, `={"id":2,"v":3,"late":true}`)
	w.writeWith(remove, "orders", 2, `={"id":1,"v":9}`, `={"id":3,"v":2}`)
	same(t, second.rows("orders.sow"), want[:2]...)
	if got := second.metric("penstock_sow_outdated_records_total", ""); got < 3 {
		t.Errorf("%v records were counted as outdated", got)
	}
	second.consume("orders.sow.errors").reasons("the version /v is missing")
}

func (w *world) writeAt(at time.Time, ttl string, texts ...string) {
	w.t.Helper()
	list := records("orders", 0, texts...)
	for _, record := range list {
		if record.Timestamp = at; ttl != "" {
			record.Headers = []kgo.RecordHeader{{Key: "penstock-ttl", Value: []byte(ttl)}}
		}
	}
	w.must(w.producer.ProduceSync(testkit.Context(w.t), list...).FirstErr())
}

func TestARowLivesForItsLifetimeFromItsLastUpdate(t *testing.T) {
	w, def := newWorld(t, 1), ordersTable()
	w.topic("orders", 1, "delete")
	def.TTL = time.Hour
	ago := func(minutes int) time.Time { return time.Now().Add(-time.Duration(minutes) * time.Minute) }
	w.writeAt(ago(90), "", `={"id":"old"}`, `={"id":"renewed"}`)
	w.writeAt(ago(90), "0", `={"id":"forever"}`)
	w.writeAt(ago(50), "", `={"id":"renewed","v":2}`)
	w.writeAt(ago(1), "30s", `={"id":"brief"}`)
	w.writeAt(ago(1), "soon", `={"id":"bad"}`)
	n := w.proxy(def)
	same(t, n.rows("orders.sow"), `forever={"id":"forever"}`, `renewed={"id":"renewed","v":2}`)
	n.consume("orders.sow.errors").reasons(`the header penstock-ttl is "soon"`)

	// Another ttl is no rebuild: the rows stay, and those that are now too old go.
	c := n.consume("orders.sow", kgo.ConsumeResetOffset(kgo.NewOffset().At(1)))
	def.TTL = 40 * time.Minute
	n.reload(def)
	n.awaitRows("orders.sow", `forever={"id":"forever"}`)
	same(t, c.events(7)[4:], "old expired", "brief expired", "renewed expired")
}

func TestARecordsOwnDeadlineSurvivesTheMaintainer(t *testing.T) {
	w := ordersWorld(t)
	first := w.proxy(ordersTable())
	first.rows("orders.sow")
	w.writeAt(time.Now(), "3s", `={"id":1}`)
	w.write("orders", 0, `={"id":2}`)
	w.writeWith(merge, "orders", 0, `={"id":1,"v":2}`)
	first.rows("orders.sow")
	first.Stop()
	w.proxy(ordersTable()).awaitRows("orders.sow", `2={"id":2}`)
}

func TestConflationWritesOnlyTheLastUpdateOfAWindow(t *testing.T) {
	w, def := newWorld(t, 1), ordersTable()
	w.topic("orders", 1, "delete")
	def.Conflate = time.Second
	n := w.proxy(def, define.Definition{Name: "plain", Source: "orders", Key: []string{"/id"}}, define.Definition{Name: "calm", Source: "plain", Conflate: time.Second})
	n.rows("calm")
	var updates []string
	for v := range 100 {
		updates = append(updates, fmt.Sprintf(`={"id":1,"v":%d}`, v))
	}
	// One transaction, so that they fall in one window however slow the machine is.
	w.begin(records("orders", 0, updates...))(kgo.TryCommit)
	for _, table := range []string{"orders.sow", "calm"} {
		n.awaitRows(table, `1={"id":1,"v":99}`)
		if end := w.PartitionInfo(table, 0).HighWatermark; end != 1 {
			t.Errorf("%s ends at %d, and not after one record", table, end)
		}
	}
}

func TestAGlobTakesInNewTopicsButNoTable(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders.eu", 2, "delete")
	w.write("orders.eu", 1, `={"id":1}`)
	n := w.proxy(define.Definition{Name: "orders.all", Source: "orders.*", Key: []string{"TOPIC()", "/id"}})
	same(t, n.rows("orders.all"), `["orders.eu",1]={"id":1}`)
	w.topic("orders.us", 1, "delete")
	w.write("orders.us", 0, `={"id":1}`, "=oops")
	same(t, n.rows("orders.all"), `["orders.eu",1]={"id":1}`, `["orders.us",1]={"id":1}`)
}

// useRegistry has the registry down until the flag is set.
func (w *world) useRegistry(server *srfake.Registry) *atomic.Bool {
	var up atomic.Bool
	server.Intercept(func(reply http.ResponseWriter, _ *http.Request) bool {
		down := !up.Load()
		if down {
			reply.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	})
	config := &format.RegistryConfig{URL: server.URL()}
	w.must(config.Load(nil))
	w.registry = new(format.Registry)
	w.registry.Configure(config)
	return &up
}

func TestARegistryThatIsDownDelaysATableAndDropsNothing(t *testing.T) {
	w, server := ordersWorld(t), srfake.New()
	t.Cleanup(server.Close)
	server.SeedSchema("orders", 1, 1, sr.Schema{Schema: `{"type":"record","name":"O","fields":[{"name":"id","type":"int"},{"name":"q","type":"int"}]}`})
	up := w.useRegistry(server)
	const frame = "\x00\x00\x00\x00\x01"
	w.write("orders", 0, "="+frame+"\x02\x12", "="+frame+"\x04\x02", `={"id":3}`)
	w.writeWith(merge, "orders", 0, "="+frame+"\x02\x02")

	def := ordersTable()
	def.Format = format.Avro
	n := w.proxy(def, define.Definition{Name: "orders.wide", Source: "orders.sow", Filter: "/q > 5"})
	n.awaitState("blocked", "the schema registry is unavailable")
	up.Store(true)
	same(t, n.rows("orders.sow"), `1={"id":1,"q":9}`, `2={"id":2,"q":1}`)
	same(t, n.query(read.Query{Tables: []string{"orders.sow"}, Filter: "/q < 5", Select: "/q"}), `2={"q":1}`)
	n.consume("orders.wide").expect("1=" + frame + "\x02\x12")
	n.consume("orders.sow.errors").reasons("the value is not avro", "a delta needs a table in JSON")
}

func TestAMaintainerPastItsLimitStopsUntilTheLimitIsRaised(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.MaxMemoryBytes = 2000
	w.writeWith(merge, "orders", 0, `={"id":1,"pad":"`+strings.Repeat("x", 3000)+`"}`)
	n := w.proxy(def)
	n.awaitState("stopped", "its maintainer needs more than max_memory_bytes (2000)")
	n.expectRefusal(t.Context(), "orders.sow", tableset.Local, "max_memory_bytes (2000)")
	n.reload(ordersTable())
	if rows := n.rows("orders.sow"); len(rows) != 1 {
		t.Errorf("got %d rows", len(rows))
	}
}

func TestTheTableThatPassesTheLimitOfAllStopsAlone(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("large", 1, "compact")
	w.topic("small", 1, "compact")
	w.limits.MaxMemoryBytes = 5000
	defs := []define.Definition{{Name: "large"}, {Name: "small"}}
	n := w.proxy(defs...)
	small := w.versions("small", 0, 5, 1)
	same(t, n.rows("small"), small...)
	large := w.versions("large", 0, 50, 1)
	n.awaitState("stopped", "sow_limits.max_memory_bytes (5000)")
	same(t, n.rows("small"), small...)
	w.limits.MaxMemoryBytes = 1 << 20
	n.reload(defs...)
	same(t, n.rows("large"), large...)
	n.reload()
	testkit.Eventually(t, "the memory to be given back", func() bool { return n.metric("penstock_sow_total_memory_bytes", "") == 0 })
}

func TestABacklogOfDeltasToALargeRowIsWrittenOnceInSeveralBatches(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.write("orders", 0, `={"id":1,"v":0,"pad":"`+strings.Repeat("x", 900_000)+`"}`)
	var deltas []string
	for v := range 20 {
		deltas = append(deltas, fmt.Sprintf(`={"id":1,"v":%d}`, v+1))
	}
	w.writeWith(merge, "orders", 0, deltas...)
	w.proxy(ordersTable()).rows("orders.sow")
	log := consumer{w.client(kgo.ConsumeTopics("orders.sow"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), t}.take(21)
	for v, record := range log {
		if !strings.HasPrefix(string(record.Value), fmt.Sprintf(`{"id":1,"v":%d,"pad"`, v)) {
			t.Fatalf("record %d is %.30s", v, record.Value)
		}
	}
	// Each batch ends in a row with the header.
	for v, record := range log {
		if _, ends := headers.Last(record.Headers, headers.Progress); !ends || record.Offset != int64(v) {
			t.Errorf("record %d has the offset %d, or shares its batch with the next", v, record.Offset)
		}
	}
}

func TestADeleteSparesAnotherTableOnTheSameSource(t *testing.T) {
	w := ordersWorld(t)
	w.write("orders", 0, `={"id":7,"customer":1}`, `={"id":1,"customer":7}`)
	n := w.proxy(ordersTable(), define.Definition{Name: "customers", Source: "orders", Key: []string{"/customer"}})
	n.rows("orders.sow")
	n.delete(deletion.Request{Table: "orders.sow", Key: new("7")}, func() {})
	same(t, n.rows("orders.sow"), `1={"id":1,"customer":7}`)
	same(t, n.rows("customers"), `1={"id":7,"customer":1}`, `7={"id":1,"customer":7}`)
}

func TestATableFitsItsBatchesAndRowsToItsTopic(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.must(w.CreateTopic("orders.sow", 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "100000"}))
	for id, size := range []int{40_000, 40_000, 99_000, 40_000, 40_000} {
		w.write("orders", 0, fmt.Sprintf(`={"id":%d,"pad":"%s"}`, id, strings.Repeat("x", size)))
	}
	n := w.proxy(ordersTable())
	same(t, n.query(read.Query{Tables: []string{"orders.sow"}, Select: "/id"}), `0={"id":0}`, `1={"id":1}`, `3={"id":3}`, `4={"id":4}`)
	n.consume("orders.sow.errors").reasons("the row has 99018 bytes, and the most is 87500")
}
