package index

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func BenchmarkReplacingRows(b *testing.B) {
	const rows, batch, partitions = 500_000, 2000, 3
	x, random, value := New(nil, 1<<40), rand.New(rand.NewPCG(1, 2)), make([]byte, 200)
	x.Grow(partitions)
	var keys [partitions][][]byte
	for _, n := range random.Perm(rows) {
		keys[n%partitions] = append(keys[n%partitions], fmt.Appendf(nil, "order-%09d", n))
	}
	records, applied := make([]*kgo.Record, batch), 0
	for i := range records {
		records[i] = &kgo.Record{Value: value}
	}
	step := func() {
		partition := applied % partitions
		for i, r := range records {
			r.Partition, r.Offset, r.Key = int32(partition), int64(applied*batch+i), keys[partition][(applied/partitions*batch+i)%len(keys[partition])]
			if applied >= rows/batch {
				r.Key = keys[partition][random.IntN(len(keys[partition]))]
			}
		}
		if applied++; x.Apply(b.Context(), int32(partition), records, nil, 0, int64(applied*batch)) != nil {
			b.Fatal("the index is full")
		}
	}
	for range rows / batch {
		step()
	}
	for b.Loop() {
		step()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batch), "ns/row")
}
