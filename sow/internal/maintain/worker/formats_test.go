package worker

import (
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
)

func TestARejectedRecordIsStoredAsItAlwaysWas(t *testing.T) {
	samples := testkit.ReadSamples(t, "errors1.txt")
	for key, value := range map[string][]byte{"copy": []byte("v"), "too_large": make([]byte, maxRowBytes)} {
		r := &Writer{table: &define.Table{}, rejected: prometheus.NewCounter(prometheus.CounterOpts{}), maxError: maxRowBytes}
		rejection := r.Rejection(&kgo.Record{
			Topic: "orders", Partition: 3, Offset: 9, Key: []byte("k"), Value: value, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t-1")}},
		}, errors.New("why"))
		samples.ExpectRecord(key, rejection)
	}
}
