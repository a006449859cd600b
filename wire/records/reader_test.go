package records_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"penstock/wire/records"
)

const transactional, control = 0x10, 0x20

var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

// encode makes a batch as a broker stores it. codec is Kafka's number.
func encode(offset int64, header kmsg.RecordBatch, codec int, list ...*kgo.Record) []byte {
	header.Attributes |= int16(codec)
	batch, _ := records.Append(nil, header, list, math.MaxInt)
	binary.BigEndian.PutUint64(batch, uint64(offset))
	if compressor, _ := kgo.DefaultCompressor(codecs[codec]); codec != 0 {
		body, _ := compressor.Compress(new(bytes.Buffer), batch[61:])
		batch = slices.Concat(batch[:61], body)
		records.Seal(batch)
	}
	return batch
}

func spell(list []*kgo.Record) (texts []string) {
	for _, r := range list {
		texts = append(texts, fmt.Sprintf("%d %#v %#v %q %d %v %d", r.Offset, r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli(), r.Attrs, r.ProducerID))
	}
	return texts
}

func TestPiecesOfAnySizeEqualWhatFranzGoReads(t *testing.T) {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 20), rapid.Just(make([]byte, 70_000)))
	rapid.Check(t, func(t *rapid.T) {
		reply, end, open := kmsg.FetchResponseTopicPartition{}, int64(0), map[int64]int64{}
		for range rapid.IntRange(1, 6).Draw(t, "batches") {
			producer := rapid.Int64Range(0, 2).Draw(t, "producer")
			header, codec := kmsg.RecordBatch{ProducerID: producer}, rapid.IntRange(0, 4).Draw(t, "codec")
			var list []*kgo.Record
			if first, isOpen := open[producer]; isOpen && rapid.Bool().Draw(t, "ends") {
				key := []byte{0, 0, 0, 1}
				if rapid.Bool().Draw(t, "aborts") {
					key[3], reply.AbortedTransactions = 0, append(reply.AbortedTransactions, records.Aborted{ProducerID: producer, FirstOffset: first})
				}
				header.Attributes, codec, list = transactional|control, 0, []*kgo.Record{{Key: key}}
				delete(open, producer)
			} else {
				if producer > 0 {
					if header.Attributes = transactional; !isOpen {
						open[producer] = end
					}
				}
				for range rapid.IntRange(1, 4).Draw(t, "records") {
					record := &kgo.Record{Key: field.Draw(t, "key"), Value: field.Draw(t, "value"), Timestamp: time.UnixMilli(rapid.Int64Range(1, 1<<41).Draw(t, "time"))}
					if rapid.Bool().Draw(t, "header") {
						record.Headers = []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}
					}
					list = append(list, record)
				}
			}
			reply.RecordBatches, end = append(reply.RecordBatches, encode(end, header, codec, list...)...), end+int64(len(list))
		}
		reply.RecordBatches = append(reply.RecordBatches, reply.RecordBatches[:rapid.IntRange(0, 60).Draw(t, "cut batch")]...)
		from := rapid.Int64Range(0, end-1).Draw(t, "from")
		reader := records.Reader{Next: from, Batches: reply.RecordBatches, Aborted: reply.AbortedTransactions, MaxRecord: 1 << 20}
		var got []*kgo.Record
		for !reader.Done() {
			found, _, err := reader.Read(rapid.IntRange(1, 200_000).Draw(t, "limit"))
			if got = append(got, found...); err != nil {
				t.Fatal(err)
			} else if rapid.Bool().Draw(t, "suspends") {
				reader.Suspend()
			}
		}
		options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted()}
		want, _ := kgo.ProcessFetchPartition(options, &reply, kgo.DefaultDecompressor(), nil)
		want.Records = slices.DeleteFunc(want.Records, func(r *kgo.Record) bool { return r.Offset < from })
		if want.Err != nil || !slices.Equal(spell(got), spell(want.Records)) || reader.Next != end || records.End(reply.RecordBatches) != end {
			t.Fatalf("got %.200q up to %d, want %.200q up to %d (%v)", spell(got), reader.Next, spell(want.Records), end, want.Err)
		}
	})
}

func TestAHugeBatchIsReadInLittleMemory(t *testing.T) {
	const count, size = 200, 500_000
	batch := encode(0, kmsg.RecordBatch{}, 4, slices.Repeat([]*kgo.Record{{Value: make([]byte, size)}}, count)...)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	reader, before := records.Reader{Batches: batch, MaxRecord: 1 << 20}, heap()
	for read := 0; read < count; {
		found, _, err := reader.Read(1 << 20)
		if read += len(found); err != nil || len(found) == 0 {
			t.Fatalf("after %d records: %v", read, err)
		} else if read%60 == 0 && heap()-before > count*size/5 {
			t.Fatalf("reading %d MB takes %d MB", count*size>>20, (heap()-before)>>20)
		}
	}
	for codec := range codecs {
		reader := records.Reader{Batches: encode(0, kmsg.RecordBatch{}, codec, &kgo.Record{Value: make([]byte, size)}), MaxRecord: size / 2}
		if _, _, err := reader.Read(1); !errors.Is(err, records.ErrTooLarge) {
			t.Errorf("with codec %d, a record over the limit gave %v", codec, err)
		}
	}
}

func TestAppendStopsAtTheLimitButTakesOneRecord(t *testing.T) {
	list := slices.Repeat([]*kgo.Record{{Value: make([]byte, 100)}}, 10)
	for limit, want := range map[int]int{1: 1, 61 + 3*109: 3, 61 + 3*109 - 1: 2} {
		if batch, count := records.Append(nil, kmsg.RecordBatch{}, list, limit); count != want || len(batch) != 61+109*want {
			t.Errorf("a limit of %d gave %d records in %d bytes, want %d", limit, count, len(batch), want)
		}
	}
}

func FuzzReader(f *testing.F) {
	for codec := range codecs {
		f.Add(encode(5, kmsg.RecordBatch{}, codec, &kgo.Record{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}}}, &kgo.Record{Value: []byte("v")}))
	}
	f.Fuzz(func(t *testing.T, batch []byte) {
		if batch = slices.Clone(batch); len(batch) >= 61 {
			records.Seal(batch)
		}
		for reader := (records.Reader{Batches: batch, MaxRecord: 1 << 16}); !reader.Done(); {
			found, _, err := reader.Read(100)
			if err != nil {
				return
			} else if !slices.IsSortedFunc(found, func(a, b *kgo.Record) int { return int(min(max(a.Offset-b.Offset, -1), 1)) }) {
				t.Fatalf("the offsets go back: %q", spell(found))
			}
		}
	})
}
