package stored

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCommitMetadataIsReadAsPeopleAndClientsWriteIt(t *testing.T) {
	for metadata, want := range map[string]string{
		"nack": "nack|", "reject:no: never": "reject|no: never", " NACK : later\n": "nack|later", "nack\x00": "nack|", "reject:why\x00": "reject|why",
		"nack:\xff": "nack|?", "": "", "ack": "", "nacked": "", "host:nack": "",
	} {
		got := ""
		if ack, found := ReadMetadata(metadata); found {
			got = string(ack.Type) + "|" + ack.Reason
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", metadata, got, want)
		}
	}
}

func TestAJobKeepsItsRecordInEveryForm(t *testing.T) {
	source := &kgo.Record{Topic: "jobs", Partition: 3, Offset: 9, Key: []byte{}, Timestamp: time.UnixMilli(5), Headers: []kgo.RecordHeader{
		{Key: "a", Value: []byte("1")}, {Key: "a"}, {Key: envelopeHeader, Value: []byte("a producer's own")},
	}}
	item := NewItem(source)
	item.Attempt = 4
	for name, back := range map[string]func() (Item, error){
		"delivery": func() (Item, error) { return ReadDelivery(item.Delivery("q", 1)) },
		"entry":    func() (Item, error) { return ReadEntry(item.Entry("log", Moved)) },
		"letter":   func() (Item, error) { return ReadDeadLetter(item.DeadLetter("dead", "g", "why")) },
	} {
		got, err := back()
		if diff := cmp.Diff(source, got.Record, cmpopts.IgnoreFields(kgo.Record{}, "Attrs"), cmpopts.IgnoreUnexported(kgo.Record{})); err != nil || diff != "" || got.Attempt != 4 {
			t.Errorf("%s: attempt %d, %v\n%s", name, got.Attempt, err, diff)
		}
	}
	if again := NewItem(item.Delivery("q", 1)); len(again.Headers) != len(source.Headers) {
		t.Errorf("a record that is put in again has the headers %v", again.Headers)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := Decode[State]([]byte(`{"format":3,"read":"otherwise"}`)); err == nil || !strings.Contains(err.Error(), "upgrade this proxy") {
		t.Errorf("got %v", err)
	}
}

func FuzzARecordIsReadOrRefused(f *testing.F) {
	f.Add("jobs:0:7", "2", `{"format":1,"due":5}`)
	f.Fuzz(func(t *testing.T, id, attempt, envelope string) {
		item, err := ReadEntry(&kgo.Record{Headers: []kgo.RecordHeader{
			{Key: idHeader, Value: []byte(id)}, {Key: attemptHeader, Value: []byte(attempt)}, {Key: envelopeHeader, Value: []byte(envelope)},
		}})
		if err != nil {
			return
		}
		if again, err := ReadEntry(item.Entry("log", Moved)); err != nil || again.Offset != item.Offset || again.Attempt != item.Attempt || again.Due != item.Due {
			t.Errorf("%+v came back as %+v, %v", item, again, err)
		}
	})
}
