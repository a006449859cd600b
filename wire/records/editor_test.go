package records

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func seal(codec kgo.CompressionCodecType, count int, records []byte) []byte {
	batch := (&kmsg.RecordBatch{
		Magic: 2, Attributes: int16(codec) | 1<<4, LastOffsetDelta: int32(count - 1), FirstTimestamp: 1000, MaxTimestamp: 1000 + int64(count),
		ProducerID: 7, ProducerEpoch: 2, FirstSequence: 40, NumRecords: int32(count), Records: records,
	}).AppendTo(nil)
	Seal(batch)
	return batch
}

func encode(values ...[]byte) (records []byte) {
	for i, value := range values {
		record := kmsg.Record{TimestampDelta64: int64(i), OffsetDelta: int32(i), Value: value, Headers: []kmsg.Header{{Key: "h"}}}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		records = record.AppendTo(records)
	}
	return records
}

// inEveryCodec includes both of the framings that clients give snappy.
func inEveryCodec(t testing.TB, values ...[]byte) map[string][]byte {
	batches := map[string][]byte{"xerial": seal(kgo.CodecSnappy, len(values), xerial.Encode(nil, encode(values...)))}
	for codec := range kgo.CodecZstd + 1 {
		records, err := new(Compressor).compress(codec, encode(values...))
		if err != nil {
			t.Fatal(err)
		}
		batches[fmt.Sprint("codec ", codec)] = seal(codec, len(values), records)
	}
	return batches
}

func TestARecordIsReplacedAndAllElseIsKept(t *testing.T) {
	var r Editor
	for name, batch := range inEveryCodec(t, []byte("a"), nil, []byte{}) {
		if err := r.Open(batch, 1000); err != nil {
			t.Fatal(name, err)
		}
		for r.Next() {
			if r.Index == 1 {
				r.Replace(&kgo.Record{Key: []byte("k"), Value: []byte("new")})
			}
		}
		changed, err := r.Close()
		if err != nil || !bytes.Equal(changed[attributesAt:HeaderBytes], batch[attributesAt:HeaderBytes]) {
			t.Fatalf("%s: the header changed, or %v", name, err)
		}
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: changed}, kgo.DefaultDecompressor(), nil)
		var got string
		for _, record := range read.Records {
			got += fmt.Sprintf("%d@%d %s=%s/%t/%d ", record.Offset, record.Timestamp.UnixMilli(), record.Key, record.Value, record.Value == nil, len(record.Headers))
		}
		if want := "0@1000 =a/false/1 1@1001 k=new/false/0 2@1002 =/false/1 "; got != want || read.Err != nil {
			t.Errorf("%s: a consumer reads %s(%v), want %s", name, got, read.Err, want)
		}
	}
}

func TestABatchIsRefusedBeforeItIsDecompressedPastTheLimit(t *testing.T) {
	for name, batch := range inEveryCodec(t, make([]byte, 16<<20)) {
		var r Editor
		if err := r.Open(batch, 1000); !errors.Is(err, ErrTooLarge) || r.plain.Cap() > 1<<20 {
			t.Errorf("%s: got %v, after taking %d bytes", name, err, r.plain.Cap())
		}
	}
}

func TestNoRecordCanHideFromAnEditor(t *testing.T) {
	two, damaged := encode([]byte("a"), []byte("b")), seal(0, 1, encode([]byte("a")))
	damaged[len(damaged)-1]++
	for name, batch := range map[string][]byte{
		"a low count": seal(0, 1, two), "a high count": seal(0, 3, two), "a cut record": seal(0, 2, two[:len(two)-1]),
		"a second batch": append(seal(0, 2, two), seal(0, 2, two)...), "a wrong checksum": damaged, "an unknown codec": seal(7, 2, two),
	} {
		if _, err := readAll(new(Editor), batch); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

// readAll replaces each record with itself.
func readAll(r *Editor, batch []byte) ([]byte, error) {
	if err := r.Open(batch, 1<<16); err != nil {
		return nil, err
	}
	for r.Next() {
		r.Replace(&r.Record)
	}
	return r.Close()
}

func FuzzWhatIsAcceptedCanBeWrittenAndReadAgain(f *testing.F) {
	for _, batch := range inEveryCodec(f, []byte("a"), nil) {
		f.Add(batch[attributesAt+1], uint8(2), batch[HeaderBytes:])
	}
	var r Editor
	f.Fuzz(func(t *testing.T, codec, count uint8, records []byte) {
		if once, err := readAll(&r, seal(kgo.CompressionCodecType(codec&codecBits), int(count), records)); once != nil && err == nil {
			if _, err := readAll(&r, once); err != nil {
				t.Error(err)
			}
		}
	})
}
