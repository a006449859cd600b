package sow

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain"
)

func TestStoredRowsAndNotesKeepTheirMeaning(t *testing.T) {
	samples, w := testkit.ReadSamples(t, "rows1.txt"), newWorld(t, 1)
	w.topic("orders-eu", 3, "delete")
	def := define.Definition{Name: "orders.sow", Source: "orders-*", Key: []string{"/id"}, Version: "/v", TTL: time.Hour, History: time.Hour}
	first := w.proxy(def)
	first.rows("orders.sow")
	first.Stop()
	row, tombstone := samples.Record("row"), samples.Record("tombstone")
	row.Topic, tombstone.Topic = def.Name, def.Name
	w.must(w.producer.ProduceSync(testkit.Context(t), row, tombstone).FirstErr())

	// The stored row has outlived the table's lifetime but not its own, and outranks a lower version.
	n := w.proxy(def)
	w.write("orders-eu", 0, `={"id":7,"v":9}`)
	same(t, n.rows(def.Name), `7={"id":7,"v":10}`)

	// The same writes are stored in the same way, and in the same partitions.
	reader := consumer{w.client(kgo.ConsumeTopics(def.Name)), t}
	reader.take(2)
	w.must(w.producer.ProduceSync(testkit.Context(t), &kgo.Record{
		Topic: "orders-eu", Value: row.Value, Headers: row.Headers[:2], Timestamp: time.UnixMilli(1_700_000_000_000),
	}).FirstErr())
	withoutProgress := func(record *kgo.Record) *kgo.Record {
		record.Headers = slices.DeleteFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == "penstock-progress" })
		return record
	}
	samples.ExpectRecord("row", withoutProgress(reader.take(1)[0]))
	w.write("orders-eu", 0, "8")
	samples.ExpectRecord("tombstone", withoutProgress(reader.take(1)[0]))

	var notes map[string]string
	w.must(json.Unmarshal([]byte(samples.Value("notes")), &notes))
	since, _ := maintain.HistorySince(job.Progress{Notes: notes})
	progress, err := n.jobs.Progress(testkit.Context(t), "sow/"+def.Name)
	w.must(err)
	progress.Notes["history_since"] = strconv.FormatInt(since.UnixMilli(), 10)
	text, err := json.Marshal(progress.Notes)
	samples.ExpectWhole("notes", string(text), err)
}

func TestAStoredDefinitionRunsOnWhileAChangeIsHeld(t *testing.T) {
	samples, w := testkit.ReadSamples(t, "change1.txt"), newWorld(t, 1)
	running, found := maintain.RunningOf(job.Progress{Build: "B", Notes: map[string]string{"built": "B", "definition": samples.Value("definition")}})
	if !found {
		t.Fatal("the sample cannot be read")
	}
	def := running.Rule.WithSettingsOf(define.Definition{Name: "orders.sow"})
	w.topic("orders-eu", 1, "delete")
	w.write("orders-eu", 0, `={"id":7,"v":2}`, `={"id":7,"v":1}`)
	n := w.proxy(def)
	same(t, n.rows(def.Name), `7={"id":7,"v":2}`)
	samples.ExpectWhole("definition", n.progress().Notes["definition"], nil)
	w.trim("orders-eu", 0)
	def.Version = "/seq"
	n.reload(def)
	n.awaitChange(def.Name, "held")
	samples.ExpectWhole("change", n.jobs.Known("sow/" + def.Name).Notes["change"], nil)
}
