package fetch

import (
	"iter"
	"math"
	"slices"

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
		size := records.HeaderBytes + records.RecordBytes(0, 0, len(body))
		if b.Joins(offset, timestamp, row.HasAppendTime()) {
			size = records.RecordBytes(offset-h.FirstOffset, timestamp-h.FirstTimestamp, len(body))
		}
		if len(b.Bytes) > 0 && len(b.Bytes)+size > limit {
			gap.To = gap.From
			break
		}
		// Growing step by step would copy a full chunk five times over.
		if b.Put(offset, timestamp, row.HasAppendTime(), body); len(b.Bytes) > smallChunk && cap(b.Bytes) < limit {
			b.Bytes = slices.Grow(b.Bytes, limit-len(b.Bytes))
		}
		gap.From = offset + 1
	}
	h.LastOffsetDelta = int32(min(gap.To-1-h.FirstOffset, math.MaxInt32))
	return fetches.Chunk{Batches: b.Close(), Gap: gap}
}
