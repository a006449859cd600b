// Package records is the codec for Kafka's record batches. A Reader decodes those
// of a Fetch reply, an Editor rewrites one of a Produce, a Builder makes new ones,
// and a Stamper changes a batch's producer. It does no I/O, and each value belongs
// to one goroutine at a time unless it says otherwise.
package records

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire"
)

// The bits of a batch's attributes.
const (
	codecBits        = 7
	AppendTimeBit    = 1 << 3
	TransactionalBit = 1 << 4
	ControlBit       = 1 << 5
)

// The layout of a batch's header in format 2 (KIP-98). The length and the
// checksum each cover all of the batch that follows them.
const (
	lengthAt, lengthEnd     = 8, 12
	leaderEpochAt           = 12
	crcAt, crcEnd           = 17, 21
	attributesAt            = 21
	lastOffsetDeltaAt       = 23
	firstTimestampAt        = 27
	maxTimestampAt          = 35
	producerAt, producerEnd = 43, 57 // the producer id, its epoch and the base sequence

	// HeaderBytes is the size of a batch with no records.
	HeaderBytes = 61
)

var (
	// ErrCorrupt means that a batch was damaged. A producer sends such a batch again.
	ErrCorrupt = errors.New("the batch does not match its checksum")
	// ErrTooLarge means that something which cannot be read in pieces is over the limit once decompressed.
	ErrTooLarge = errors.New("the records are too large")

	errMalformed = errors.New("a record is malformed")
)

// Batches yields each batch in data, and stops at one that is cut short or has no valid header.
func Batches(data []byte) iter.Seq2[wire.BatchHeader, []byte] {
	return func(yield func(wire.BatchHeader, []byte) bool) {
		for rest := data; ; {
			header, err := wire.ParseBatchHeader(rest)
			if err != nil || header.Size > len(rest) || !yield(header, rest[:header.Size]) {
				return
			}
			rest = rest[header.Size:]
		}
	}
}

// NextOffset is the offset after a batch, whose last records compaction may have removed.
func NextOffset(header wire.BatchHeader) int64 {
	return header.BaseOffset + int64(header.LastOffsetDelta) + 1
}

// End gives the offset after the last whole batch in data, or -1 if there is none.
func End(data []byte) int64 {
	end := int64(-1)
	for header := range Batches(data) {
		end = NextOffset(header)
	}
	return end
}

// Codec is how a batch's records are compressed.
func Codec(header wire.BatchHeader) kgo.CompressionCodecType {
	return kgo.CompressionCodecType(header.Attributes & codecBits)
}

// LeaderEpoch is that of the leader which stored a batch of format 2.
func LeaderEpoch(batch []byte) int32 { return int32(binary.BigEndian.Uint32(batch[leaderEpochAt:])) }

func timestampAt(batch []byte, at int) int64 { return int64(binary.BigEndian.Uint64(batch[at:])) }

// Extend makes one whole batch cover the offsets below next, as if compaction had
// removed their records. leaderEpoch is that of the last of them, since a position past
// the end of its epoch would look like a truncation (KIP-320). A batch is left as it is
// if it is corrupt, has an older format, or cannot span so many offsets.
func Extend(batch []byte, next int64, leaderEpoch int32) {
	header, _ := wire.ParseBatchHeader(batch)
	delta := next - 1 - header.BaseOffset
	if header.Magic < 2 || delta > math.MaxInt32 || !Intact(batch) {
		return
	}
	binary.BigEndian.PutUint32(batch[leaderEpochAt:], uint32(leaderEpoch))
	binary.BigEndian.PutUint32(batch[lastOffsetDeltaAt:], uint32(delta))
	Seal(batch)
}

// Seal fills in the length and the checksum of one whole batch.
func Seal(batch []byte) {
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	binary.BigEndian.PutUint32(batch[crcAt:], checksum(batch))
}

// Intact reports whether one whole batch matches its checksum.
func Intact(batch []byte) bool { return checksum(batch) == Checksum(batch) }

// Checksum is the one that a batch of format 2 states.
func Checksum(batch []byte) uint32 { return binary.BigEndian.Uint32(batch[crcAt:]) }

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[crcEnd:], crc32.MakeTable(crc32.Castagnoli))
}
