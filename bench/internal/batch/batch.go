// Package batch encodes a record batch once and restamps copies of it at a cost that does not grow with its size.
//
// A Template never changes, so any goroutine may use it.
package batch

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

// Where a version 2 batch holds its fields.
const (
	checksumAt       = 17
	afterChecksum    = 21
	firstTimestampAt = 27
	maxTimestampAt   = 35
	producerIDAt     = 43
	producerEpochAt  = 51
	sequenceAt       = 53
)

// Stamp is what differs between two sendings of one batch. A producer that is not idempotent has -1 in all but the time.
type Stamp struct {
	UnixMilli     int64
	ProducerID    int64
	ProducerEpoch int16
	Sequence      int32
}

// Template is an uncompressed batch of records with no keys and random values.
type Template struct {
	encoded []byte
	table   *crc32.Table

	// A CRC is affine in its starting value. So the checksum of header and records is that of the records alone,
	// flipped by one fixed word for each bit that is set in the header's checksum.
	recordsChecksum uint32
	flips           [32]uint32
}

// New encodes a batch. The same arguments give the same bytes.
func New(count, valueBytes int) *Template {
	random := rand.NewChaCha8([32]byte{})
	value := make([]byte, valueBytes)
	var body []byte
	for i := range count {
		_, _ = random.Read(value) // never fails
		body = AppendRecord(body, kmsg.Record{OffsetDelta: int32(i), Value: value})
	}
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1,
		Magic:                2,
		LastOffsetDelta:      int32(count - 1),
		NumRecords:           int32(count),
		Records:              body,
	}
	t := &Template{encoded: Seal(&header), table: crc32.MakeTable(crc32.Castagnoli)}
	t.recordsChecksum = crc32.Update(0, t.table, body)
	for bit := range t.flips {
		t.flips[bit] = crc32.Update(1<<bit, t.table, body) ^ t.recordsChecksum
	}
	t.Restamp(t.encoded, Stamp{ProducerID: -1, ProducerEpoch: -1, Sequence: -1})
	return t
}

// AppendRecord appends a record whose length is not yet set.
func AppendRecord(body []byte, record kmsg.Record) []byte {
	record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte that a length of zero took
	return record.AppendTo(body)
}

// Seal encodes a batch with its length and checksum.
func Seal(batch *kmsg.RecordBatch) []byte {
	encoded := batch.AppendTo(nil)
	records.Seal(encoded)
	return encoded
}

// ProducerID reads a batch's producer id. It is false for bytes that are too few to be a batch.
func ProducerID(batch []byte) (int64, bool) {
	if len(batch) < records.HeaderBytes {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(batch[producerIDAt:])), true
}

// Bytes is a valid batch at offset 0. The caller must not change it.
func (t *Template) Bytes() []byte { return t.encoded }

// Restamp writes the stamp and a matching checksum into a copy of Bytes.
func (t *Template) Restamp(batch []byte, stamp Stamp) {
	binary.BigEndian.PutUint64(batch[firstTimestampAt:], uint64(stamp.UnixMilli))
	binary.BigEndian.PutUint64(batch[maxTimestampAt:], uint64(stamp.UnixMilli))
	binary.BigEndian.PutUint64(batch[producerIDAt:], uint64(stamp.ProducerID))
	binary.BigEndian.PutUint16(batch[producerEpochAt:], uint16(stamp.ProducerEpoch))
	binary.BigEndian.PutUint32(batch[sequenceAt:], uint32(stamp.Sequence))

	checksum := t.recordsChecksum
	for set := crc32.Checksum(batch[afterChecksum:records.HeaderBytes], t.table); set != 0; set &= set - 1 {
		checksum ^= t.flips[bits.TrailingZeros32(set)]
	}
	binary.BigEndian.PutUint32(batch[checksumAt:], checksum)
}
