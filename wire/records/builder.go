package records

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Builder appends uncompressed batches to Bytes.
type Builder struct {
	Bytes []byte
	// Header is that of the open batch. It may be changed until Close.
	Header kmsg.RecordBatch

	start int
	open  bool
}

// Open closes the open batch and starts another. Of header it takes the first
// offset, the first timestamp, the attributes, the producer and the sequence.
func (b *Builder) Open(header kmsg.RecordBatch) {
	b.Close()
	// A leader epoch that is stale makes franz-go read everything again.
	header.Magic, header.PartitionLeaderEpoch, header.MaxTimestamp = 2, -1, header.FirstTimestamp
	b.Header, b.start, b.open = header, len(b.Bytes), true
	b.Bytes = append(b.Bytes, make([]byte, HeaderBytes)...)
}

// Joins reports whether the open batch can hold a later record. A batch has one append
// time for all its records, and its deltas are 32 bits wide in some clients.
func (b *Builder) Joins(offset, timestamp int64, appendTime bool) bool {
	h := &b.Header
	if !b.open || offset-h.FirstOffset >= math.MaxInt32 || appendTime != (h.Attributes == AppendTimeBit) {
		return false
	}
	delta := timestamp - h.FirstTimestamp
	return delta == 0 || !appendTime && delta > -math.MaxInt32/2 && delta < math.MaxInt32/2
}

// Put is Add for a record of a log. It opens a batch, of no producer, unless the record Joins the open one.
func (b *Builder) Put(offset, timestamp int64, appendTime bool, body string) {
	if !b.Joins(offset, timestamp, appendTime) {
		b.Open(kmsg.RecordBatch{FirstOffset: offset, FirstTimestamp: timestamp, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1})
		if appendTime {
			b.Header.Attributes = AppendTimeBit
		}
	}
	b.Add(offset, timestamp, body)
}

// Add appends a record to the open batch. Its body is as AppendBody encodes it.
func (b *Builder) Add(offset, timestamp int64, body string) {
	b.addPrefix(offset, timestamp, len(body))
	b.Bytes = append(b.Bytes, body...)
}

func (b *Builder) addPrefix(offset, timestamp int64, bodyBytes int) {
	h := &b.Header
	p := prefix{timestamp - h.FirstTimestamp, int32(offset - h.FirstOffset)}
	b.Bytes = p.appendTo(b.Bytes, bodyBytes)
	h.LastOffsetDelta, h.MaxTimestamp, h.NumRecords = p.offsetDelta, max(h.MaxTimestamp, timestamp), h.NumRecords+1
}

// Close seals the open batch, if there is one, and gives Bytes.
func (b *Builder) Close() []byte {
	if b.open {
		batch := b.Bytes[b.start:]
		b.Header.AppendTo(batch[:0])
		Seal(batch)
		b.open = false
	}
	return b.Bytes
}

// RecordBytes is what a record adds to a batch, at these distances from the batch's first offset and timestamp.
func RecordBytes(offsetDelta, timeDelta int64, bodyBytes int) int {
	return fieldSize(prefix{timeDelta, int32(offsetDelta)}.size() + bodyBytes)
}

// BatchBytes is the size of the batch that Append makes of one record.
func BatchBytes(record *kgo.Record) int { return HeaderBytes + RecordBytes(0, 0, bodySize(record)) }

// Append adds one uncompressed batch to dst, with the first of the records and as
// many more as fit in limit bytes, and says how many those are. Of header it takes
// the producer, the sequence and the attributes. A record with no time gets the present.
func Append(dst []byte, header kmsg.RecordBatch, records []*kgo.Record, limit int) (_ []byte, count int) {
	total := HeaderBytes
	for _, record := range records {
		if record.Timestamp.IsZero() {
			record.Timestamp = time.Now()
		}
		if count == 0 {
			header.FirstTimestamp = record.Timestamp.UnixMilli()
		}
		size := RecordBytes(int64(count), record.Timestamp.UnixMilli()-header.FirstTimestamp, bodySize(record))
		if count > 0 && total+size > limit {
			break
		}
		total, count = total+size, count+1
	}
	b := Builder{Bytes: slices.Grow(dst, total)}
	b.Open(header)
	for i, record := range records[:count] {
		b.addPrefix(header.FirstOffset+int64(i), record.Timestamp.UnixMilli(), bodySize(record))
		b.Bytes = AppendBody(b.Bytes, record)
	}
	return b.Close(), count
}
