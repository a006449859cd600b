package records

import (
	"math/bits"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/krecord"
)

const headerBytes = 61

// Append adds one uncompressed batch to dst, with the first of the records and as
// many more as fit in limit bytes, and says how many those are. Of header it takes
// the producer, the sequence and the attributes. A record with no time gets the present.
func Append(dst []byte, header kmsg.RecordBatch, records []*kgo.Record, limit int) (_ []byte, count int) {
	start, total := len(dst), headerBytes
	for _, record := range records {
		if record.Timestamp.IsZero() {
			record.Timestamp = time.Now()
		}
		at := record.Timestamp.UnixMilli()
		if count == 0 {
			header.FirstTimestamp, header.MaxTimestamp = at, at
		}
		length := recordLength(record, count, at-header.FirstTimestamp)
		if length += varintSize(int64(length)); count > 0 && total+length > limit {
			break
		}
		header.MaxTimestamp, total, count = max(header.MaxTimestamp, at), total+length, count+1
	}
	header.Magic, header.PartitionLeaderEpoch, header.NumRecords, header.LastOffsetDelta = 2, -1, int32(count), int32(count-1)
	dst = header.AppendTo(slices.Grow(dst, total))
	for i, record := range records[:count] {
		delta := record.Timestamp.UnixMilli() - header.FirstTimestamp
		dst = append(kbin.AppendVarint(dst, int32(recordLength(record, i, delta))), 0)
		dst = kbin.AppendVarint(kbin.AppendVarlong(dst, delta), int32(i))
		dst = kbin.AppendVarintBytes(kbin.AppendVarintBytes(dst, record.Key), record.Value)
		dst = kbin.AppendVarint(dst, int32(len(record.Headers)))
		for _, h := range record.Headers {
			dst = kbin.AppendVarintBytes(kbin.AppendVarintString(dst, h.Key), h.Value)
		}
	}
	krecord.Seal(dst[start:])
	return dst, count
}

// BatchBytes is the size of the batch that Append makes of one record.
func BatchBytes(record *kgo.Record) int {
	return headerBytes + fieldSize(recordLength(record, 0, 0))
}

func recordLength(record *kgo.Record, offsetDelta int, timeDelta int64) int {
	length := 1 + varintSize(timeDelta) + varintSize(int64(offsetDelta)) +
		fieldSize(len(record.Key)) + fieldSize(len(record.Value)) + varintSize(int64(len(record.Headers)))
	for _, h := range record.Headers {
		length += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return length
}

// fieldSize holds for null too, whose length of -1 takes one byte as 0 does.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func varintSize(value int64) int { return (bits.Len64(uint64(value<<1^value>>63)|1) + 6) / 7 }
