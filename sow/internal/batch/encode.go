// Package batch encodes the chunks of a table's snapshot as record batches. It
// keeps no state, so any goroutine may use it.
package batch

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate/fetches"
	"penstock/internal/krecord"
	"penstock/sow/internal/index"
)

const (
	headerSize = 61
	smallChunk = 32 << 10

	appendTimeBit = 0x08
)

// Encode takes rows from an offset below log.End on, as many as fit in limit
// bytes. Like a broker, it goes past the limit rather than return nothing.
func Encode(log *index.Log, from int64, limit int) fetches.Chunk {
	var w writer
	gap := fetches.Gap{From: from, To: log.End}
	for row := range log.From(from) {
		if len(w.out) > 0 && len(w.out)+w.cost(row) > limit {
			gap.To = gap.From
			break
		}
		// Growing step by step would copy a full chunk five times over.
		if w.add(row); len(w.out) > smallChunk && cap(w.out) < limit {
			w.out = slices.Grow(w.out, limit-len(w.out))
		}
		gap.From = row.Offset() + 1
	}
	w.header.LastOffsetDelta = int32(min(gap.To-1-w.header.FirstOffset, math.MaxInt32))
	w.seal()
	return fetches.Chunk{Batches: w.out, Gap: gap}
}

// writer appends batches to out. The last is open while it has records.
type writer struct {
	out    []byte
	start  int
	header kmsg.RecordBatch
}

func (w *writer) add(row index.Row) {
	if !w.joins(row) {
		w.seal()
		var attributes int16
		if row.HasAppendTime() {
			attributes = appendTimeBit
		}
		w.open(row.Offset(), row.Timestamp(), attributes)
	}
	w.record(row.Offset(), row.Timestamp(), row.Body())
}

// joins reports whether the open batch can hold row. A batch has one append
// time for all its records, and its deltas are 32 bits wide in some clients.
func (w *writer) joins(row index.Row) bool {
	h := &w.header
	if h.NumRecords == 0 || row.Offset()-h.FirstOffset >= math.MaxInt32 || row.HasAppendTime() != (h.Attributes == appendTimeBit) {
		return false
	}
	delta := row.Timestamp() - h.FirstTimestamp
	return delta == 0 || !row.HasAppendTime() && delta > -math.MaxInt32/2 && delta < math.MaxInt32/2
}

// cost is the bytes that add would append.
func (w *writer) cost(row index.Row) int {
	if !w.joins(row) {
		length := recordLength(0, 0, row.Body())
		return headerSize + varintSize(int64(length)) + length
	}
	length := recordLength(row.Offset()-w.header.FirstOffset, row.Timestamp()-w.header.FirstTimestamp, row.Body())
	return varintSize(int64(length)) + length
}

func (w *writer) open(offset, timestamp int64, attributes int16) {
	w.start = len(w.out)
	w.out = append(w.out, make([]byte, headerSize)...)
	// A leader epoch that is stale makes franz-go read everything again.
	w.header = kmsg.RecordBatch{
		FirstOffset: offset, PartitionLeaderEpoch: -1, Magic: 2, Attributes: attributes,
		FirstTimestamp: timestamp, MaxTimestamp: timestamp, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
}

func (w *writer) record(offset, timestamp int64, body string) {
	h := &w.header
	offsetDelta, timeDelta := offset-h.FirstOffset, timestamp-h.FirstTimestamp
	w.out = append(binary.AppendVarint(w.out, int64(recordLength(offsetDelta, timeDelta, body))), 0)
	w.out = append(binary.AppendVarint(binary.AppendVarint(w.out, timeDelta), offsetDelta), body...)
	h.LastOffsetDelta, h.MaxTimestamp = int32(offsetDelta), max(h.MaxTimestamp, timestamp)
	h.NumRecords++
}

func (w *writer) seal() {
	if w.header.NumRecords == 0 {
		return
	}
	batch := w.out[w.start:]
	w.header.AppendTo(batch[:0])
	krecord.Seal(batch)
	w.header.NumRecords = 0
}

func recordLength(offsetDelta, timeDelta int64, body string) int {
	return 1 + varintSize(timeDelta) + varintSize(offsetDelta) + len(body)
}

func varintSize(value int64) int { return (bits.Len64(uint64(value<<1^value>>63)|1) + 6) / 7 }
