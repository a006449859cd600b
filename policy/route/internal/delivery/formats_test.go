package delivery

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/stream"
)

func TestARolledBackRecordIsStoredAsItAlwaysWas(t *testing.T) {
	samples, r := testkit.ReadSamples(t, "errors1.txt"), &run{copyLimit: copyLimit(kafka.MaxCopyBytes), route: &routing.Route{Config: routing.Config{Name: "split"}}}
	for key, value := range map[string][]byte{"copy": []byte("v"), "too_large": make([]byte, 8<<20)} {
		source := &kgo.Record{
			Topic: "payments", Partition: 3, Offset: 9, Timestamp: time.UnixMilli(1_700_000_000_000),
			Key: []byte("k"), Value: value, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t-1")}},
		}
		stored := r.appendErrorRecords(nil, &stream.Stream{First: 7}, []*kgo.Record{source}, errors.New("why"))[0]
		if samples.ExpectRecord(key, stored); stored.Topic != "split.errors" {
			t.Errorf("the errors topic is now %s", stored.Topic)
		}
	}
}
