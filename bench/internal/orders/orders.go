// Package orders makes the JSON records that rules and filters are measured on, and has the bare loop that they are
// measured against. A BareLoop is for one goroutine.
package orders

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/batch"
)

const (
	valueBytes = 200
	// distinct is too many for a processor's caches or its branch predictor to learn.
	distinct = 64_000
	// Quantities is how many there are, from 1 up, and each is as likely as any other.
	Quantities = 100
)

// Order is a record, and some of what its value says.
type Order struct {
	Key, Value      []byte
	Side, Region    string
	Cents, Quantity int
}

// New gives JSON objects of ten fields and valueBytes bytes, the same in every run.
func New() []Order {
	random, orders := rand.New(rand.NewPCG(1, 0)), make([]Order, distinct)
	for i := range orders {
		side, region := []string{"buy", "sell"}[random.IntN(2)], []string{"eu", "eu", "us", "ca", "jp", "br", "in", "au"}[random.IntN(8)]
		cents, quantity, account := 1+random.IntN(100_000), 1+random.IntN(Quantities), random.IntN(1000)
		key := fmt.Appendf(nil, "k%07d", i)
		value := fmt.Appendf(nil, `{"id":%q,"seq":%d,"account":%d,"desk":"desk-%03[3]d-main","side":%q,"region":%q,"price":%d.%02d,"tags":["limit","day"],"qty":%d,"note":"`,
			key, i, account, side, region, cents/100, cents%100, quantity)
		for len(value) < valueBytes-len(`"}`) {
			value = append(value, byte('a'+random.IntN(26)))
		}
		orders[i] = Order{key, append(value, `"}`...), side, region, cents, quantity}
	}
	return orders
}

// Batches puts so many orders in each.
func Batches(orders []Order, codec kgo.CompressionCodec, records int) (batches []kmsg.RecordBatch, _ error) {
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(orders, records) {
		b := kmsg.RecordBatch{Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, LastOffsetDelta: int32(len(some) - 1), NumRecords: int32(len(some))}
		for i, o := range some {
			b.Records = batch.AppendRecord(b.Records, kmsg.Record{OffsetDelta: int32(i), Key: o.Key, Value: o.Value})
		}
		if compressor != nil {
			compressed, kind := compressor.Compress(new(bytes.Buffer), b.Records)
			b.Records, b.Attributes = compressed, int16(kind)
		}
		batches = append(batches, b)
	}
	return batches, nil
}
