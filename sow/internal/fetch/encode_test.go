package fetch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/sow/internal/index"
)

// read decodes as franz-go's consumer does.
func read(t *testing.T, records []byte, from int64, level kgo.IsolationLevel) ([]*kgo.Record, int64) {
	t.Helper()
	partition := kmsg.FetchResponseTopicPartition{RecordBatches: records}
	found, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: level}, &partition, kgo.DefaultDecompressor(), nil)
	if found.Err != nil {
		t.Fatal(found.Err)
	}
	return found.Records, next
}

func describe(records []*kgo.Record) []string {
	var described []string
	for _, r := range records {
		described = append(described, fmt.Sprintf("%d %s %s %t %#v %d %d", r.Offset, r.Key, r.Value, r.Value == nil, r.Headers, r.Timestamp.UnixMilli(), r.Attrs.TimestampType()))
	}
	return described
}

func randomRecords(random *rand.Rand) []*kgo.Record {
	var records []*kgo.Record
	offset := random.Int64N(5)
	for i := range random.IntN(40) {
		r := &kgo.Record{Offset: offset, Key: fmt.Append(nil, i), Value: make([]byte, random.IntN(200)), Headers: []kgo.RecordHeader{}}
		r.Timestamp = time.UnixMilli([]int64{-1, 5000, 5001, 4000, 1 << 41}[random.IntN(5)])
		if random.IntN(3) == 0 {
			r.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{TimestampType: 1})
			r.Headers = []kgo.RecordHeader{{Key: "null"}, {Key: "", Value: []byte{}}, {Key: "h", Value: []byte("v")}}
		}
		records = append(records, r)
		offset += []int64{1, 1, 1, 70, 1 << 31}[random.IntN(5)]
	}
	if len(records) > 0 && random.IntN(2) == 0 {
		records[len(records)-1].Value = nil
	}
	return records
}

func TestChunksGiveAConsumerEveryRowAndBringItToTheEnd(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		want, end := randomRecords(random), int64(1)
		if len(want) > 0 {
			end = want[len(want)-1].Offset + 1 + random.Int64N(2)
		}
		x := index.New(nil, 1<<30)
		x.Grow(1)
		if err := x.Apply(t.Context(), 0, want, nil, 0, end); err != nil {
			t.Fatal(err)
		}
		var got []*kgo.Record
		for offset := int64(0); offset < end; {
			limit := random.IntN(1500)
			chunk := encodeChunk(nil, x.Log(0).From(offset), offset, x.Log(0).End, limit)
			records, next := read(t, chunk.Batches, offset, []kgo.IsolationLevel{kgo.ReadCommitted(), kgo.ReadUncommitted()}[seed%2])
			if len(chunk.Batches) == 0 {
				next = chunk.Gap.To
			}
			if next != chunk.Gap.To || next <= offset || next > end || len(chunk.Batches) > limit && len(records) > 1 ||
				len(records) > 0 && records[len(records)-1].Offset+1 != chunk.Gap.From {
				t.Fatalf("seed %d: %d records in %d bytes of %d lead from %d to %d, and the chunk says %v",
					seed, len(records), len(chunk.Batches), limit, offset, next, chunk.Gap)
			}
			got, offset = append(got, records...), next
		}
		for _, r := range got {
			r.Headers = append([]kgo.RecordHeader{}, r.Headers...)
		}
		if !slices.Equal(describe(got), describe(want)) {
			t.Fatalf("seed %d:\n got %v\nwant %v", seed, describe(got), describe(want))
		}
	}
}
