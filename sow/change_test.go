package sow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/format"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/deletion"
	"penstock/sow/internal/maintain/draft"
	"penstock/sow/internal/tableset"
	"penstock/sow/internal/watch"
)

// changed gives a table's rows once they follow its definition.
func (n *node) changed(table string) []string {
	n.w.t.Helper()
	n.awaitChange(table, "")
	return n.rows(table)
}

// awaitChange takes "" for none.
func (n *node) awaitChange(table, state string) (status tableset.Status) {
	n.w.t.Helper()
	defer func() {
		if n.w.t.Failed() {
			n.w.t.Logf("%s is %s: %s", table, status.State, status.Reason)
		}
	}()
	testkit.Eventually(n.w.t, fmt.Sprintf("the change of %s to be %q", table, state), func() bool {
		status, _ = n.tables.Status(table)
		return status.State == "ready" && (status.Change == nil && state == "" || status.Change != nil && status.Change.State == state)
	})
	return status
}

func (n *node) rebuild(table string, acceptLoss bool) []string {
	n.w.t.Helper()
	n.w.must(n.edit(allowAll).Rebuild(testkit.Context(n.w.t), table, acceptLoss))
	return n.changed(table)
}

func (n *node) expectPreview(def define.Definition, want string) {
	n.w.t.Helper()
	var counts draft.Counts
	var err error
	if def.Source == "" {
		counts, err = n.edit(allowAll).PreviewRebuild(testkit.Context(n.w.t), def.Name)
	} else {
		counts, err = n.edit(allowAll).PreviewDefine(testkit.Context(n.w.t), def)
	}
	n.w.must(err)
	if got := fmt.Sprintf("%d rows +%d ~%d -%d, %d lost", counts.Rows, counts.Added, counts.Changed, counts.Removed, counts.Lost); got != want {
		n.w.t.Errorf("the dry run gives %s, want %s", got, want)
	}
}

func (w *world) end(topic string, partition int32) int64 {
	return w.PartitionInfo(topic, partition).HighWatermark
}

func (w *world) trim(topic string, partition int32) {
	w.t.Helper()
	w.must(w.DeleteRecords(topic, partition, w.end(topic, partition)))
}

func oneOrdersPartition(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	return w
}

func versionedOrders(version string) define.Definition {
	def := ordersTable()
	def.Version = version
	return def
}

func TestAddingAVersionKeepsTheRowsThatTheSourceHasLost(t *testing.T) {
	for _, storage := range []define.Storage{define.Memory, define.Disk} {
		t.Run(string(storage), func(t *testing.T) {
			w, before, after := oneOrdersPartition(t), ordersTable(), versionedOrders("/v")
			before.Storage, after.Storage = storage, storage
			w.write("orders", 0, `={"id":1,"v":5}`, `={"id":2,"v":5}`, `={"id":3,"v":1,"a":1}`, `={"id":9,"v":1}`)
			n := w.proxy()
			w.must(n.define(before))
			n.rows("orders.sow")
			w.trim("orders", 0)
			w.writeWith("penstock-op=merge", "orders", 0, `={"id":3,"v":2}`)
			w.write("orders", 0, `={"id":4,"v":7}`, `={"id":4,"v":6}`, "9")
			watcher := n.watch(of("orders.sow"), watch.Options{ChangesOnly: true})

			n.expectPreview(after, "4 rows +0 ~4 -0, 0 lost")
			w.must(n.define(after))
			want := []string{`1={"id":1,"v":5}`, `2={"id":2,"v":5}`, `3={"id":3,"v":2,"a":1}`, `4={"id":4,"v":7}`}
			same(t, n.changed("orders.sow"), want...)
			watcher.expect(want...)
			w.write("orders", 0, `={"id":1,"v":4}`, `={"id":2,"v":6}`)
			want[1] = `2={"id":2,"v":6}`
			watcher.expect(want[1])

			// The transaction's marker is all that a rebuild may add.
			c := n.consume("orders.sow")
			c.expect(want...)
			same(t, n.rebuild("orders.sow", false), want...)
			w.write("orders", 0, `={"id":5,"v":1}`)
			c.expect(`5={"id":5,"v":1}`)
		})
	}
}

func TestADryRunOfANewTTLCountsOnlyTheRowsThatWouldExpire(t *testing.T) {
	w, def := oneOrdersPartition(t), ordersTable()
	w.writeTimed("orders", 0, time.Now().Add(-2*time.Hour).UnixMilli(), `={"id":1}`)
	w.write("orders", 0, `={"id":2}`, `={"id":3}`)
	n := w.proxy()
	w.must(n.define(def))
	n.rows("orders.sow")
	def.TTL = time.Hour
	n.expectPreview(def, "3 rows +0 ~0 -1, 0 lost")

	w.must(n.define(def))
	testkit.Eventually(t, "the old row to expire", func() bool { return len(n.rows("orders.sow")) == 2 })
	def.TTL = 3 * time.Hour
	n.expectPreview(def, "2 rows +0 ~0 -0, 0 lost")
}

func TestAChangeThatWouldLoseRowsLeavesTheOldDefinitionRunningOnAnyProxy(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"id":1,"sku":"a","q":9}`, `={"id":2,"q":9}`, `={"id":3,"sku":"a","q":9}`, `={"id":4,"sku":"b","q":9}`)
	first := w.proxy(ordersTable(), wide("/q > 5"))
	rows := first.rows("wide")
	first.Stop()
	w.must(w.DeleteRecords("orders", 0, 3))

	// One row has no sku, and another gives way to a later one with the same.
	defs := []define.Definition{ordersTable("/sku"), wide("/q > 5 AND KEY() = /sku")}
	var findings []string
	(&settings{Tables: defs[:1], Limits: w.limits}).checkChanges(t.Context(), testkit.NewNode(t, w.Cluster).Cluster, new(format.Registry), func(ok bool, finding string) {
		findings = append(findings, fmt.Sprintf("%v %.57s", ok, finding))
	})
	same(t, findings, "false the table orders.sow: the change would lose 2 of 4 rows, ")
	reader, n := w.proxyWith(nodeOptions{noJobs: true}, defs...), w.proxy(defs...)
	if status := reader.awaitChange("orders.sow", tableset.Held); status.Change.Lost != 2 || !strings.Contains(status.Reason, "--accept-loss") {
		t.Errorf("the status is %+v, for %+v", status, status.Change)
	}
	reader.awaitChange("wide", tableset.Waiting)
	w.write("orders", 0, `={"id":5,"sku":"c","q":9}`)
	same(t, reader.rows("wide"), append(rows, `5={"id":5,"sku":"c","q":9}`)...)
	reader.expectPreview(define.Definition{Name: "orders.sow"}, "5 rows +3 ~0 -5, 2 lost")
	expectError(t, reader.edit(allowAll).Rebuild(t.Context(), "orders.sow", false), "would lose 2 of 5 rows")

	want := []string{`a={"id":3,"sku":"a","q":9}`, `b={"id":4,"sku":"b","q":9}`, `c={"id":5,"sku":"c","q":9}`}
	same(t, reader.rebuild("orders.sow", true), want...)
	same(t, reader.changed("wide"), want...)
	same(t, texts(n.consume("orders.sow.errors").take(1)), `2={"id":2,"q":9}`)

	// The consent was for that definition alone.
	n.reload(ordersTable("/q"))
	n.awaitChange("orders.sow", tableset.Held)
	n.reload(defs[0])
	same(t, n.changed("orders.sow"), want...)
}

func TestAViewThatGainsAColumnGivesUpdatesOnlyAndTheViewsOnItWriteNothing(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"id":1,"q":2}`, `={"id":2,"q":3}`)
	slim, total := define.Definition{Name: "slim", Source: "orders.sow", Select: columns("q", "/q")}, define.Definition{Name: "total", Source: "slim", Select: columns("q", "SUM(/q)")}
	n := w.proxy(ordersTable())
	w.must(n.define(slim))
	w.must(n.define(total))
	n.rows("total")
	watcher, end := n.watch(of("slim"), watch.Options{ChangesOnly: true}), w.end("total", 0)

	slim.Select = columns("q", "/q", "id", "/id")
	n.expectPreview(slim, "2 rows +0 ~2 -0, 0 lost")
	w.must(n.define(slim))
	same(t, n.changed("total"), `total={"q":5}`)
	watcher.expect(`1={"q":2,"id":1}`, `2={"q":3,"id":2}`)
	if written := w.end("total", 0) - end; written != 0 {
		t.Errorf("the view on it wrote %d offsets", written)
	}
}

func TestADeletedRowDoesNotComeBackWhenTheSourceHasLostItsDelete(t *testing.T) {
	w := ordersWorld(t)
	w.must(w.CreateTopic("orders.sow", 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0"}))
	began := time.Now().Add(-time.Minute).UnixMilli()
	w.writeTimed("orders", 0, began, `={"id":1,"sku":"a"}`)
	w.writeTimed("orders", 1, began+1, "1")
	w.write("orders", 2, `={"id":2,"sku":"b"}`, `={"sku":"c"}`)
	n := w.proxy(ordersTable())
	rows := n.rows("orders.sow")
	w.trim("orders", 1)
	w.write("orders", 2, `={"id":2,"sku":"b"}`)
	n.rows("orders.sow")
	w.Compact()
	same(t, n.rebuild("orders.sow", false), rows...)
	n.reload(ordersTable("/sku"))
	same(t, n.changed("orders.sow"), `b={"id":2,"sku":"b"}`, `c={"sku":"c"}`)
}

func TestARebuildKeepsTheRowsWhoseRecordsCompactionHasRemoved(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 1, "compact")
	for _, text := range []string{`a={"id":1,"v":1}`, `b={"id":1,"v":2}`, `b={"id":2,"v":1}`, `c={"id":3,"v":1}`} {
		w.write("orders", 0, text)
	}
	n := w.proxy(ordersTable())
	rows := n.rows("orders.sow")
	w.Compact()
	same(t, n.rebuild("orders.sow", false), rows...)
	n.reload(versionedOrders("/v"))
	same(t, n.changed("orders.sow"), rows...)
}

func TestARowThatNamesNoSourceRecordOutlastsAnOlderOneThatTheSourceStillHas(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 2, "delete")
	w.topic("orders.sow", 1, "compact")
	w.write("orders", 0, `={"id":1,"v":1}`)
	w.write("orders", 1, `={"id":2,"v":1}`)
	first := w.proxy(ordersTable())
	first.rows("orders.sow")
	first.Stop()
	w.trim("orders", 1)
	w.write("orders.sow", 0, `1={"id":1,"v":1,"later":true}`) // as an earlier release wrote rows
	n := w.proxy(ordersTable())
	n.rows("orders.sow")
	n.reload(versionedOrders("/v"))
	same(t, n.changed("orders.sow"), `1={"id":1,"v":1,"later":true}`, `2={"id":2,"v":1}`)
}

func TestALateRecordGoesBeforeTheDeltaOfARowThatStandsForItsRecords(t *testing.T) {
	w, began := ordersWorld(t), time.Now().Add(-time.Minute).UnixMilli()
	w.writeTimed("orders", 2, began, `={"id":2,"v":1}`)
	w.writeTimed("orders", 0, began+2, `={"id":1,"v":2}`, "merge")
	first := w.proxy(ordersTable())
	first.rows("orders.sow")
	first.Stop()
	w.trim("orders", 2)
	w.writeTimed("orders", 1, began+1, `={"id":1,"a":1,"v":1}`)

	// No maintainer runs, so the dry run finds the row as the delta left it.
	n := w.proxyWith(nodeOptions{noJobs: true}, ordersTable())
	n.expectPreview(define.Definition{Name: "orders.sow"}, "2 rows +0 ~1 -0, 0 lost")
	same(t, w.proxy(versionedOrders("/v")).changed("orders.sow"), `1={"id":1,"a":1,"v":2}`, `2={"id":2,"v":1}`)
}

func TestDeletesAndDeltasByTheOldKeyStillCountUnderEveryLaterOne(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"id":0,"u":"a","q":1}`, `={"id":1,"u":"b"}`, `={"id":1,"u":"c"}`, `={"id":2,"u":"d"}`, `={"id":3,"u":"1"}`, "1")
	w.writeWith("penstock-op=merge", "orders", 0, `={"id":0,"q":2}`)
	n := w.proxy(ordersTable())
	n.delete(deletion.Request{Table: "orders.sow", Key: new("2")}, func() {})
	want := []string{`1={"id":3,"u":"1"}`, `a={"id":0,"u":"a","q":2}`}
	n.reload(ordersTable("/u"))
	same(t, n.changed("orders.sow"), want...)
	same(t, n.rebuild("orders.sow", false), want...)
	n.reload(ordersTable("LOWER(/u)"))
	same(t, n.changed("orders.sow"), want...)
}

func TestAFinerKeyKeepsTheRowsThatATombstoneDoesNotName(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"site":1,"sku":1}`, `={"site":1,"sku":2}`, `{"site":1,"sku":2}`)
	n := w.proxy(ordersTable("/site"))
	same(t, n.rows("orders.sow"))
	n.reload(ordersTable("/site", "/sku"))
	same(t, n.changed("orders.sow"), `[1,1]={"site":1,"sku":1}`)
}

func TestARowThatAVersionOutdatedComesBackWithTheOldDefinition(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"id":1,"v":1}`, `={"id":2,"v":9}`, "2", `={"id":2,"v":1}`)
	n := w.proxy(ordersTable())
	rows := n.rows("orders.sow")
	w.must(w.DeleteRecords("orders", 0, 1))
	n.reload(versionedOrders("/v"))
	same(t, n.changed("orders.sow"), rows[0])
	n.reload(ordersTable())
	same(t, n.changed("orders.sow"), rows...)
}

func TestATableLeavesASourceThatIsGoneOnlyWithConsent(t *testing.T) {
	w, def := oneOrdersPartition(t), ordersTable()
	w.topic("sales", 1, "delete")
	w.write("orders", 0, `={"id":1}`)
	w.write("sales", 0, `={"id":2}`)
	n := w.proxy(def)
	n.rows("orders.sow")
	w.must(w.DeleteTopic("orders"))
	def.Source = "sales"
	n.reload(def)
	n.awaitState("ready", "would lose 1 of 1 rows")
	same(t, n.rebuild("orders.sow", true), `2={"id":2}`)
}

func TestATableBecomesAViewAndATableAgain(t *testing.T) {
	w := oneOrdersPartition(t)
	w.write("orders", 0, `={"id":1,"q":9}`, `={"id":2,"q":1}`)
	table := define.Definition{Name: "wide", Source: "orders", Key: []string{"/q"}}
	n := w.proxy(ordersTable(), table)
	rows := n.rows("wide")
	n.reload(ordersTable(), wide("/q > 5"))
	same(t, n.changed("wide"), `1={"id":1,"q":9}`)
	n.reload(ordersTable(), table)
	same(t, n.changed("wide"), rows...)
}

func TestAChangeWithNoRoomIsHeldAndStopsNoTable(t *testing.T) {
	w := oneOrdersPartition(t)
	var in []string
	for id := range 2000 {
		in = append(in, fmt.Sprintf(`={"id":%d,"sku":"%0500d"}`, id, id))
	}
	w.write("orders", 0, in...)
	n := w.proxy(ordersTable())
	n.rows("orders.sow")
	w.limits.MaxMemoryBytes = n.tables.Budget.Used() * 3 / 2
	n.reload(ordersTable("/sku"))
	if status := n.awaitChange("orders.sow", tableset.Held); !strings.Contains(status.Reason, "sow_limits.max_memory_bytes") || status.Rows != len(in) {
		t.Errorf("the status is %+v", status)
	}
	w.limits.MaxMemoryBytes = defaultTotalMemoryBytes
	n.reload(ordersTable("/sku"))
	if rows := n.changed("orders.sow"); len(rows) != len(in) || !strings.HasPrefix(rows[1], fmt.Sprintf("%0500d=", 1)) {
		t.Errorf("there are %d rows, such as %.600s", len(rows), rows[1])
	}
}

// Each row's new key is another row's old one, and the source has neither. So half of the differences would lose rows for good.
func TestAnOwnerThatDiesWhileItWritesTheDifferencesLeavesNoneOfThem(t *testing.T) {
	const rows = 60
	w := newWorld(t, 1)
	w.topic("orders", 1, "delete")
	w.must(w.CreateTopic("orders.sow", 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "4000"}))
	var in, want []string
	for id := 100; id < 100+rows; id++ {
		next := 100 + (id+1)%rows
		value := fmt.Sprintf(`={"id":%d,"next":%d,"pad":"%0100d"}`, id, next, 0)
		in, want = append(in, value), append(want, fmt.Sprint(next, value))
	}
	slices.Sort(want)
	w.write("orders", 0, in...)
	dying := w.proxy(ordersTable())
	before := dying.rows("orders.sow")
	w.trim("orders", 0)
	var batches atomic.Int32
	dead := make(chan struct{})
	w.answer(kmsg.Produce, func(request kmsg.Request) kmsg.Response {
		if request.(*kmsg.ProduceRequest).TransactionID != nil && batches.Add(1) == 3 {
			dying.Cut()
			close(dead)
		}
		return nil
	})
	dying.reload(ordersTable("/next"))
	select {
	case <-dead:
	case <-testkit.Context(t).Done():
		t.Fatal("no differences were written")
	}

	n := w.proxy(ordersTable())
	same(t, n.changed("orders.sow"), before...)
	n.reload(ordersTable("/next"))
	same(t, n.changed("orders.sow"), want...)
}

// refuseTransactions fails some of the writes of differences.
func (w *world) refuseTransactions(seed uint64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	w.answer(kmsg.Produce, func(request kmsg.Request) kmsg.Response {
		mu.Lock()
		defer mu.Unlock()
		produce, reply := request.(*kmsg.ProduceRequest), new(kmsg.ProduceResponse)
		if produce.TransactionID == nil || random.IntN(5) > 0 {
			return nil
		}
		for _, topic := range produce.Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownServerError.Code})
			}
			reply.Topics = append(reply.Topics, answer)
		}
		return reply
	})
}

// The key of each row stays the same text, and its version rises, so every definition gives the same rows.
func TestNoUpdateIsLostWhileDefinitionsChangeAndTheSourceIsTrimmed(t *testing.T) {
	rekeyed := ordersTable("/id + 0")
	rekeyed.Version, rekeyed.Conflate = "/v + 1", 5*time.Millisecond
	defs := []define.Definition{ordersTable(), versionedOrders("/v"), rekeyed}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, random := ordersWorld(t), rand.New(rand.NewPCG(seed, 0))
			w.refuseTransactions(seed)
			model, clock, began := map[int][2]int{}, 0, time.Now().Add(-time.Minute)
			write := func(count int) {
				var list []*kgo.Record
				for range count {
					id, op := 10+random.IntN(25), ""
					clock++
					value := fmt.Sprintf(`{"id":%d,"a":%d,"v":%[2]d}`, id, clock)
					switch row, live := model[id]; {
					case live && random.IntN(3) == 0:
						op, value, model[id] = "merge", fmt.Sprintf(`{"id":%d,"v":%d}`, id, clock), [2]int{row[0], clock}
					case live && random.IntN(4) == 0:
						op = "delete"
						delete(model, id)
					default:
						model[id] = [2]int{clock, clock}
					}
					list = append(list, &kgo.Record{
						Topic: "orders", Partition: random.Int32N(3), Value: []byte(value), Timestamp: began.Add(time.Duration(clock) * time.Millisecond),
						Headers: []kgo.RecordHeader{{Key: "penstock-op", Value: []byte(op)}},
					})
				}
				w.must(w.producer.ProduceSync(testkit.Context(t), list...).FirstErr())
			}
			expect := func(got []string) {
				t.Helper()
				var want []string
				for _, id := range slices.Sorted(maps.Keys(model)) {
					want = append(want, fmt.Sprintf(`%d={"id":%[1]d,"a":%d,"v":%d}`, id, model[id][0], model[id][1]))
				}
				same(t, got, want...)
			}
			n := w.proxy(defs[0])
			for range 8 {
				write(40)
				expect(n.rows("orders.sow"))
				w.trim("orders", random.Int32N(3))
				def := defs[random.IntN(len(defs))]
				switch n.reload(def); random.IntN(3) {
				case 0:
					n.Stop()
					n = w.proxy(def)
				case 1:
					w.must(n.edit(allowAll).Rebuild(t.Context(), def.Name, false))
				}
				write(10)
				expect(n.rows("orders.sow"))
				write(10)
				expect(n.changed("orders.sow"))
			}
		})
	}
}
