package records

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// crcError is how far a batch's CRC is from the right one. Zero is a sound batch.
func crcError(batch []byte) uint32 {
	return binary.BigEndian.Uint32(batch[17:]) ^ crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli))
}

func soundBatch(stamp Stamp, payload []byte) []byte {
	batch := (&kmsg.RecordBatch{
		Length: int32(49 + len(payload)), Magic: 2, NumRecords: 1, Records: payload,
		ProducerID: stamp.ProducerID, ProducerEpoch: stamp.ProducerEpoch, FirstSequence: stamp.BaseSequence,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[17:], crcError(batch))
	return batch
}

func TestStampingAHeaderEqualsEncodingTheBatchAnew(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random, stamper := rand.New(source), NewStamper()
	draw := func() Stamp {
		return Stamp{ProducerID: int64(random.Uint64()), ProducerEpoch: int16(random.Uint32()), BaseSequence: int32(random.Uint32())}
	}
	// Each byte of the length has its own table.
	sizes := []int{0, 251, 252, 65531, 65532, 1<<24 + 70_000}
	for range 500 {
		sizes = append(sizes, random.IntN(1<<random.IntN(18)))
	}
	for _, size := range sizes {
		payload, stamp := make([]byte, size), draw()
		_, _ = source.Read(payload)
		batch := soundBatch(draw(), payload)
		if !stamper.Stamp(batch[:61], stamp) || !bytes.Equal(batch, soundBatch(stamp, payload)) {
			t.Fatalf("%d bytes with %+v: the header is %x", size, stamp, batch[:61])
		}
		batch[17+random.IntN(len(batch)-17)] ^= 1 << random.IntN(8)
		if stamper.Stamp(batch, draw()); crcError(batch) == 0 {
			t.Fatalf("%d bytes: stamping mended a corrupt batch", size)
		}
	}
}

func FuzzStamp(f *testing.F) {
	f.Add(soundBatch(Stamp{ProducerID: -1}, []byte("value")), int64(7), int16(3), int32(11))
	f.Add(make([]byte, 61), int64(0), int16(0), int32(0))
	stamper := NewStamper()
	f.Fuzz(func(t *testing.T, before []byte, id int64, epoch int16, sequence int32) {
		after := slices.Clone(before)
		if !stamper.Stamp(after, Stamp{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence}) {
			if !bytes.Equal(after, before) {
				t.Fatal("a batch that was declined has changed")
			}
			return
		}
		h, err := wire.ParseBatchHeader(after)
		if err != nil || h.ProducerID != id || h.ProducerEpoch != epoch || h.BaseSequence != sequence {
			t.Fatalf("got %+v, %v", h, err)
		}
		if h.Size <= len(after) && crcError(after[:h.Size]) != crcError(before[:h.Size]) {
			t.Fatal("the batch is not exactly as sound as it was")
		}
		copy(after[17:21], before[17:])
		if copy(after[43:57], before[43:]); !bytes.Equal(after, before) {
			t.Fatal("something else has changed")
		}
	})
}

func BenchmarkStamp(b *testing.B) {
	stamper, batch := NewStamper(), soundBatch(Stamp{}, make([]byte, 1000))
	for sequence := int32(0); b.Loop(); sequence++ {
		stamper.Stamp(batch, Stamp{ProducerID: 7, BaseSequence: sequence})
	}
}
