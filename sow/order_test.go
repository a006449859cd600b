package sow

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/mergepatch"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/deletion"
	"penstock/sow/internal/read"
)

// writeTimed takes milliseconds since 1970, and perhaps a value of penstock-op.
func (w *world) writeTimed(topic string, partition int32, at int64, text string, op ...string) {
	w.t.Helper()
	w.must(w.producer.ProduceSync(testkit.Context(w.t), timed(topic, partition, at, text, op...)).FirstErr())
}

func timed(topic string, partition int32, at int64, text string, op ...string) *kgo.Record {
	record := records(topic, partition, text)[0]
	record.Timestamp = time.UnixMilli(at)
	for _, name := range op {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: "penstock-op", Value: []byte(name)})
	}
	return record
}

// modelRows applies records by time, then partition, then offset. A record is no older than its key's last in the partition.
func modelRows(t *testing.T, log []*kgo.Record) (rows []string) {
	values, times, latest := map[string][]byte{}, map[*kgo.Record]int64{}, map[string]int64{}
	for _, record := range log {
		place := fmt.Sprintf("%d %s", record.Partition, record.Key)
		times[record] = max(record.Timestamp.UnixMilli(), latest[place])
		latest[place] = times[record]
	}
	for _, record := range slices.SortedStableFunc(slices.Values(log), func(a, b *kgo.Record) int {
		return cmp.Or(cmp.Compare(times[a], times[b]), cmp.Compare(a.Partition, b.Partition))
	}) {
		key := string(record.Key)
		switch {
		case record.Value == nil:
			delete(values, key)
		case len(record.Headers) == 0:
			values[key] = record.Value
		default:
			merged, err := mergepatch.Apply(nil, values[key], record.Value)
			if values[key] = merged; err != nil {
				t.Fatal(err)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		rows = append(rows, key+"="+string(values[key]))
	}
	return rows
}

func TestRowsFollowTimestampsInWhateverOrderPartitionsAreRead(t *testing.T) {
	for _, seed := range []uint64{0, 1, 2, 3, 4, 7} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, random := ordersWorld(t), rand.New(rand.NewPCG(seed, 1))
			def := define.Definition{Name: "orders.sow", Source: "orders", Conflate: time.Duration(seed%2) * time.Millisecond}
			if seed == 1 || seed == 2 {
				def.Storage = define.Disk
			}
			n, fields := w.proxy(def), read.Query{Tables: []string{def.Name}}
			// Old timestamps are forgotten at once, and recent ones are not.
			clocks := slices.Repeat([]int64{1000 + int64(seed/2%2)*time.Now().Add(-time.Second).UnixMilli()}, 3)
			stepsBack := int64(seed / 4 * 2)
			dataDirs := []string{"", n.dataDir}
			var log []*kgo.Record
			for round := range 30 {
				partition, from := random.Int32N(3), len(log)
				for range 6 {
					clocks[partition] += random.Int64N(3+2*stepsBack) - stepsBack
					text, op := fmt.Sprint("k", random.IntN(8)), []string(nil)
					if luck := random.IntN(10); luck > 0 {
						if text += fmt.Sprintf(`={"%c":%d}`, 'a'+random.IntN(3), len(log)); luck > 4 && round > 5 {
							op = []string{"merge"}
						}
					}
					log = append(log, timed("orders", partition, clocks[partition], text, op...))
				}
				w.must(w.producer.ProduceSync(testkit.Context(t), log[from:]...).FirstErr())
				same(t, sortedFields(t, n.query(fields)), sortedFields(t, modelRows(t, log))...)
				if round%10 == 4 {
					n.Stop()
					// On disk, the first proxy's files come back after another has written.
					n = w.proxyWith(nodeOptions{dataDir: dataDirs[round/10%2]}, def)
				}
			}
			ties := n.tables.List()[0].Ties
			if end := w.PartitionInfo("orders.sow.errors", 0).HighWatermark; ties == 0 || ties != end {
				t.Errorf("%d ties were counted, and the errors topic has %d records", ties, end)
			}
			n.rebuild(def.Name, false)
			same(t, sortedFields(t, n.query(fields)), sortedFields(t, modelRows(t, log))...)
		})
	}
}

// sortedFields spells each row's fields in the order of their names.
func sortedFields(t *testing.T, rows []string) (sorted []string) {
	for _, row := range rows {
		key, value, _ := strings.Cut(row, "=")
		var fields map[string]any
		if err := json.Unmarshal([]byte(value), &fields); err != nil {
			t.Fatal(err)
		}
		sorted = append(sorted, fmt.Sprint(key, fields))
	}
	return sorted
}

func TestAMaintainerForgetsOldKeysAndReadsThemBackForALateRecord(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(ordersTable())
	for id := range int64(100) {
		w.writeTimed("orders", 0, 2000+id, fmt.Sprintf(`={"id":%d,"v":"filled"}`, id))
	}
	before := n.rows("orders.sow")
	testkit.Eventually(t, "the maintainer to hold nothing", func() bool {
		return n.metric("penstock_sow_total_memory_bytes", "") == n.metric("penstock_sow_memory_bytes", "")
	})
	w.writeTimed("orders", 1, 1000, `={"id":7,"v":"new"}`)
	same(t, n.rows("orders.sow"), before...)
}

func TestARecordTooLateForItsDeltasIsKept(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(ordersTable())
	w.writeTimed("orders", 0, 2000, `={"id":1,"b":2}`, "merge")
	n.rows("orders.sow")
	w.must(w.DeleteRecords("orders", 0, 1))
	w.writeTimed("orders", 1, 1000, `={"id":1,"a":1}`)
	same(t, n.rows("orders.sow"), `1={"id":1,"b":2}`)
	n.consume("orders.sow.errors").reasons("deltas with later timestamps")
}

func TestANewOwnerPutsALateValueBeforeTheDeltasOfTheLast(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(ordersTable())
	w.writeTimed("orders", 0, 2000, `={"id":1,"b":2}`, "merge")
	w.writeTimed("orders", 0, 3000, `={"id":1,"c":3}`, "merge")
	n.rows("orders.sow")
	n.Stop()
	w.writeTimed("orders", 1, 1000, `={"id":1,"a":1}`)
	same(t, w.proxy(ordersTable()).rows("orders.sow"), `1={"id":1,"a":1,"b":2,"c":3}`)
}

func TestAVersionedRowTakesAValueThatIsReadAfterItsDelta(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.Version = "/v"
	n := w.proxy(def)
	w.writeTimed("orders", 0, 2000, `={"id":1,"v":2,"b":2}`, "merge")
	n.rows("orders.sow")
	w.writeTimed("orders", 1, 1000, `={"id":1,"v":1,"a":1}`)
	same(t, n.rows("orders.sow"), `1={"id":1,"v":2,"a":1,"b":2}`)
}

func TestAnExpiredRowOutranksLowerVersionsUnderAnyOwner(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.Version, def.TTL = "/v", time.Minute
	n := w.proxy(def)
	w.writeAt(time.Now().Add(-time.Hour), "", `={"id":1,"v":7}`, `={"id":2,"v":7}`)
	n.awaitRows("orders.sow")
	n.Stop()
	w.write("orders", 0, `={"id":1,"v":3}`, `={"id":2,"v":8}`)
	same(t, w.proxy(def).rows("orders.sow"), `2={"id":2,"v":8}`)
}

func TestTheDeletesOfAnEarlierDefinitionOutrankNothing(t *testing.T) {
	w, def := ordersWorld(t), ordersTable()
	def.Version = "/v"
	n := w.proxy(def)
	w.write("orders", 0, `={"id":1,"v":1,"w":1}`)
	w.writeWith(remove, "orders", 0, `={"id":1,"v":7,"w":0}`)
	same(t, n.rows("orders.sow"))
	def.Version, def.Key = "/w", []string{"/id + IF(/w = 2, 0, 5)"}
	n.reload(def)
	n.changed("orders.sow")
	n.Stop()
	w.write("orders", 0, `={"id":1,"w":2}`)
	same(t, w.proxy(def).rows("orders.sow"), `1={"id":1,"w":2}`, `6={"id":1,"v":1,"w":1}`)
}

func TestATombstoneFindsAKeyThatWasMadeOfMetadata(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(define.Definition{Name: "all", Source: "orders*", Key: []string{"TOPIC()", "KEY()"}})
	w.write("orders", 0, "a={}", "b={}", "a")
	same(t, n.rows("all"), `["orders","b"]={}`)
}

func TestATableWithLostProgressAndACompactedTopicAppliesNothingAgain(t *testing.T) {
	w := newWorld(t, 1)
	w.topic("orders", 2, "delete")
	w.topic("orders.sow", 1, "compact")
	w.write("orders", 0, `={"id":0}`, `={"id":1,"v":1}`, `={"id":1,"v":2}`, `={"id":2}`)
	n := w.proxy(ordersTable())
	n.rows("orders.sow")
	n.Stop()
	// The row that ended the first partition's batch is replaced, by an owner whose marks need not repeat it.
	n = w.proxy(ordersTable())
	w.write("orders", 1, `={"id":2,"v":2}`)
	want := n.rows("orders.sow")
	testkit.Eventually(t, "the job to be known", func() bool {
		_, noted := n.Control.State().Get("job/begun/sow/orders.sow")
		return noted
	})
	n.Stop()
	w.Compact()
	w.must(w.DeleteRecords("orders", 0, 1))
	w.must(w.DeleteTopic("_penstock.jobs"))
	same(t, w.proxy(ordersTable()).rows("orders.sow"), want...)
	const written, fence = 5, 1
	if end := w.PartitionInfo("orders.sow", 0).HighWatermark; end != written+fence {
		t.Errorf("the table ends at %d", end)
	}
}

func TestADeleteKeepsUpdatesFromAnyPartition(t *testing.T) {
	for _, def := range []define.Definition{{Name: "prices"}, {Name: "latest", Source: "prices"}} {
		t.Run(def.Name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.topic("prices", 3, "compact")
			n := w.proxy(def)
			w.writeTimed("prices", 1, 1000, `a={"p":1}`)
			w.writeTimed("prices", 1, 1000, `b={"p":1}`)
			w.writeTimed("prices", 1, 1000, `c={"p":1}`)
			w.writeTimed("prices", 1, 1000, `d={"p":1}`)
			writes := 0
			deleted := n.delete(deletion.Request{Table: def.Name, Filter: "/p < 5"}, func() {
				if writes++; writes == 1 {
					w.writeTimed("prices", 1, 2000, `a={"p":7}`)
					w.writeTimed("prices", 2, 2000, `b={"p":7}`)
					w.writeTimed("prices", 2, 2000, `c={"p":2}`)
				} else if writes == 2 {
					w.writeTimed("prices", 1, 3000, `a={"p":8}`)
				}
			})
			if same(t, n.rows(def.Name), `a={"p":8}`, `b={"p":7}`); deleted != 2 {
				t.Errorf("%d rows were counted as deleted", deleted)
			}
		})
	}
}

func TestADeletedRowStaysSoInARebuildThatComesToItLate(t *testing.T) {
	w := ordersWorld(t)
	n := w.proxy(ordersTable())
	w.writeTimed("orders", 1, time.Now().Add(time.Hour).UnixMilli(), `={"id":1}`)
	w.write("orders", 1, `={"id":2}`)
	n.delete(deletion.Request{Table: "orders.sow", Key: new("2")}, func() {})
	same(t, n.rebuild("orders.sow", false), `1={"id":1}`)
}
