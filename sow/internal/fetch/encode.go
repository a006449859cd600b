package fetch

import (
	"iter"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate/fetches"
	"penstock/sow/internal/index"
	"penstock/wire/records"
)

const smallChunk = 32 << 10

// encodeChunk takes the rows of the offsets from one up to end, as many as fit in limit
// bytes. Like a broker, it goes past the limit rather than return nothing. into is empty.
func encodeChunk(into []byte, rows iter.Seq[index.Row], from, end int64, limit int) fetches.Chunk {
	b := records.Builder{Bytes: into}
	h, gap := &b.Header, fetches.Gap{From: from, To: end}
	for row := range rows {
		offset, timestamp, body := row.Offset(), row.Timestamp(), row.Body()
		joins, size := joinsBatch(row, h), records.HeaderBytes+records.RecordBytes(0, 0, len(body))
		if joins {
			size = records.RecordBytes(offset-h.FirstOffset, timestamp-h.FirstTimestamp, len(body))
		}
		if len(b.Bytes) > 0 && len(b.Bytes)+size > limit {
			gap.To = gap.From
			break
		}
		if !joins {
			b.Open(kmsg.RecordBatch{FirstOffset: offset, FirstTimestamp: timestamp, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1})
			if row.HasAppendTime() {
				h.Attributes = records.AppendTimeBit
			}
		}
		// Growing step by step would copy a full chunk five times over.
		if b.Add(offset, timestamp, body); len(b.Bytes) > smallChunk && cap(b.Bytes) < limit {
			b.Bytes = slices.Grow(b.Bytes, limit-len(b.Bytes))
		}
		gap.From = offset + 1
	}
	h.LastOffsetDelta = int32(min(gap.To-1-h.FirstOffset, math.MaxInt32))
	return fetches.Chunk{Batches: b.Close(), Gap: gap}
}

// joinsBatch reports whether the batch with header h can hold row. A batch has one append
// time for all its records, and its deltas are 32 bits wide in some clients.
func joinsBatch(row index.Row, h *kmsg.RecordBatch) bool {
	if h.NumRecords == 0 || row.Offset()-h.FirstOffset >= math.MaxInt32 || row.HasAppendTime() != (h.Attributes == records.AppendTimeBit) {
		return false
	}
	delta := row.Timestamp() - h.FirstTimestamp
	return delta == 0 || !row.HasAppendTime() && delta > -math.MaxInt32/2 && delta < math.MaxInt32/2
}
