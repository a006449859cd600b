package stamp_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
	"penstock/wire/records"
)

func writer(producerID int64, base int32) stamp.Writer {
	return stamp.Writer{Client: stamp.Client{Principal: "User:ann", ProducerID: producerID, Epoch: 2}, Base: base}
}

func TestSequencesStartAtZeroAndCrossTheWrap(t *testing.T) {
	g := stamp.Unused().Next(writer(7, math.MaxInt32-1), 100, 0).Generation
	for sequence, want := range map[int32]int32{math.MaxInt32 - 1: 0, math.MaxInt32: 1, 0: 2, 1<<30 - 3: 1<<30 - 1} {
		if got := g.Translate(sequence); !g.Covers(7, 2, sequence) || got != (records.Stamp{ProducerID: 100, BaseSequence: want}) {
			t.Errorf("sequence %d is stamped %+v, want %d", sequence, got, want)
		}
	}
	if g.Covers(7, 2, math.MaxInt32-2) || g.Covers(7, 2, 1<<30-2) || g.Covers(7, 2, -1) || g.Covers(7, 3, 0) || g.Covers(8, 2, 0) {
		t.Error("the generation covers a batch before its base, past its span, or of another stream")
	}
}

func TestACountNeverRepeatsASequence(t *testing.T) {
	for _, lie := range []int32{math.MinInt32, -1, 0, 1 << 29, math.MaxInt32 - 1, math.MaxInt32} {
		var count stamp.Count
		last := int32(-1)
		for i := 0; i < 4 && !count.Spent(); i++ {
			sequence := count.Take(stamp.Generation{}, wire.BatchHeader{LastOffsetDelta: lie}).BaseSequence
			if sequence <= last {
				t.Errorf("with an offset delta of %d, %d follows %d", lie, sequence, last)
			}
			last = sequence
		}
	}
}

func TestEpochsRiseUntilOnlyTheMarkersIsLeft(t *testing.T) {
	r := stamp.Unused().Next(writer(0, 0), 100, 0)
	for !r.Exhausted() {
		next := r.Next(writer(int64(r.Epoch), 0), stored.NoID, 0)
		if next.ProducerID != 100 || next.Epoch != r.Epoch+1 || len(next.Formers) > 4 {
			t.Fatalf("%+v follows %+v", next, r)
		}
		r = next
	}
	if marked := r.Transact("tx", 9, 1, 0); marked.Epoch != math.MaxInt16 || !marked.Exhausted() || marked.Transact("other", 9, 1, 0).Epoch != math.MaxInt16 {
		t.Errorf("a transactional successor leaves %+v", marked)
	}
	if next := r.Next(writer(1, 0), 101, 0); next.ProducerID != 101 || next.Epoch != 0 {
		t.Errorf("got %+v", next)
	}
}

func TestTooManyConnectionsNeverCountAsAllClosed(t *testing.T) {
	r := stamp.Unused()
	for connection := range uint64(200) {
		r = r.Transact("tx", 9, connection+1, 0)
	}
	if len(r.Transaction.Connections) > 64 || !r.Lists(200) {
		t.Errorf("got %v", r.Transaction.Connections)
	}
	for connection := range uint64(200) {
		r = r.Release(connection + 1)
	}
	if len(r.Transaction.Connections) == 0 {
		t.Error("the dropped connections were forgotten")
	}
}

const sample = `{"v":1,"producer_id":100,"epoch":1,"counter":5,"formers":[{"producer_id":100,"epoch":0,` +
	`"client":{"principal":"User:ann","producer_id":7,"epoch":2},"base":40,"end":12}]}`

func TestTheStoredFormatIsPinned(t *testing.T) {
	want := stamp.Unused().Next(writer(7, 40), 100, 0).Next(stamp.Writer{Counter: 5}, stored.NoID, 12)
	got, err := stamp.Decode(sample)
	if want.Version = 1; err != nil || !reflect.DeepEqual(got, want) || want.Encode() != sample {
		t.Errorf("got %+v, %v; it encodes as %s", got, err, want.Encode())
	}
	for value, complaint := range map[string]string{`{"v":2,"epoch":"x"}`: "upgrade", `{}`: "damaged", `[`: "damaged", `{"v":1,"epoch":32767,"counter":1}`: "damaged"} {
		if _, err := stamp.Decode(value); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, value string) {
		if r, err := stamp.Decode(value); err == nil {
			if _, err := stamp.Decode(r.Transact("tx", 1, 1, 0).Encode()); err != nil {
				t.Errorf("its successor is unreadable: %v", err)
			}
		}
	})
}

func threeRecords(offset int64, epoch int16, sequence int32, payload string) []byte {
	return (&kmsg.RecordBatch{
		FirstOffset: offset, Length: int32(49 + len(payload)), Magic: 2, LastOffsetDelta: 2, NumRecords: 3,
		ProducerID: 100, ProducerEpoch: epoch, FirstSequence: sequence, Records: []byte(payload),
	}).AppendTo(nil)
}

func summary(payload string) stamp.Contents {
	batch := threeRecords(0, 0, 0, payload)
	header, _ := wire.ParseBatchHeader(batch)
	return stamp.Summarize(header, batch)
}

func TestATraceFindsABatchOnlyIfItIsThere(t *testing.T) {
	// Epoch 1 has the ten batches from offset 30, between epochs 0 and 2.
	var log [][]byte
	for i := range int32(30) {
		log = append(log, threeRecords(int64(3*i), int16(i/10), 3*(i%10), "data"))
	}
	read := func(offset int64) ([]byte, error) {
		whole := slices.Concat(log[min(offset/3, 30):]...)
		return whole[:min(len(whole), 150)], nil // two batches and a piece
	}
	// Batches may land after the end was noted.
	for _, end := range []int64{30, 45, 60} {
		former := stamp.Former{Generation: stamp.Generation{ProducerID: 100, Epoch: 1, Writer: writer(7, 500)}, End: end}
		for sequence := int32(500); sequence < 540; sequence++ {
			got, err := former.Trace(sequence, summary("data"), read)
			landed := sequence < 530 && (sequence-500)%3 == 0
			if err != nil || got.Landed != landed || landed && got.Offset != int64(sequence-470) || !landed && got.Follows && sequence != 530 {
				t.Errorf("end %d, sequence %d: got %+v, %v", end, sequence, got, err)
			}
		}
		if got, _ := former.Trace(503, summary("else"), read); got.Landed {
			t.Errorf("end %d: other records under the same sequences count as landed", end)
		}
		if got, _ := former.Trace(530, summary("data"), read); end == 60 && !got.Follows {
			t.Error("the next batch does not follow the last")
		}
		if _, err := former.Trace(500, summary("data"), func(int64) ([]byte, error) { return nil, errors.ErrUnsupported }); err == nil {
			t.Error("a failed read counts as an answer")
		}
	}
}
