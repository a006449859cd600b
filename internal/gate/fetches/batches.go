package fetches

import (
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
	"penstock/wire/records"
)

// segmentio/kafka-go fetches with older versions than this.
const firstEmptyBatchVersion = 11

// emptyRecordBytes is the size of a record with no key, value or header.
const emptyRecordBytes = 7

// committedPart is what is left of one partition's records.
type committedPart struct {
	batches []byte
	// gap runs from after the last batch that is left to where the client goes on.
	gap Gap
	// first is the offset at which the broker's batches began, if that is later than was asked.
	first int64
	// transactional is set if the broker sent records of a transaction.
	transactional bool
	// undecided is set if they were cut where only a read_committed reply can tell more.
	undecided bool
}

// keepCommitted leaves, in place, the batches that a read_committed application would
// be given. committed is the level that the broker was asked for, at offset from.
func keepCommitted(p *kmsg.FetchResponseTopicPartition, from int64, committed bool) committedPart {
	data, aborts := p.RecordBatches, records.AbortTracker{Pending: p.AbortedTransactions}
	f := committedPart{gap: Gap{from, from}, first: from}
	var read, kept, lastKept int
	var leaderEpoch int32
	for header, batch := range records.Batches(data) {
		next := records.NextOffset(header)
		if read == 0 {
			f.first = max(from, header.BaseOffset)
		}
		hasRecords := !header.Control() && header.Records > 0
		f.transactional = f.transactional || hasRecords && header.Transactional()
		if !committed && (f.transactional || next > p.LastStableOffset) {
			f.undecided = true
			break
		}
		if !aborts.IsAborted(header) && hasRecords {
			if kept < read {
				copy(data[kept:], batch)
			}
			lastKept, kept, f.gap.From = kept, kept+len(batch), next
		} else {
			leaderEpoch = records.LeaderEpoch(batch)
		}
		read, f.gap.To = read+len(batch), next
	}
	// kafka-go reads the records of a batch that is cut short, so one stays only if it is plain.
	if rest, err := wire.ParseBatchHeader(data[read:]); kept == read && !f.undecided &&
		(err != nil || !rest.Transactional() && rest.BaseOffset < p.LastStableOffset) {
		kept = len(data)
	} else if kept > 0 && !f.gap.empty() {
		records.Extend(data[lastKept:kept], f.gap.To, leaderEpoch)
	}
	f.batches = data[:kept]
	return f
}

// gapBatch moves a client from one offset to another, and gives it no record. It is
// no marker, whose offset librdkafka would commit ahead of records not yet polled.
func gapBatch(from, to int64, version int16) []byte {
	header := kmsg.RecordBatch{FirstOffset: from, FirstTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	var b records.Builder
	if version < firstEmptyBatchVersion && from > 0 {
		// An empty batch alone sends kafka-go back to offset 1. Every client skips
		// a record before the offset that it asked for.
		header.FirstOffset--
		b.Open(header)
		b.Add(header.FirstOffset, -1, string(records.AppendBody(nil, new(kgo.Record))))
	} else {
		// Compaction leaves such batches too. Without the control bit, librdkafka takes
		// the reply for a record that is too large.
		header.Attributes = records.ControlBit
		b.Open(header)
	}
	b.Header.LastOffsetDelta = int32(min(to-1-header.FirstOffset, math.MaxInt32))
	return b.Close()
}

// cut keeps the whole batches that fit in limit bytes, and with atLeastOne the
// first in any case.
func cut(data []byte, limit int, atLeastOne bool) []byte {
	if len(data) <= limit {
		return data
	}
	size := 0
	for _, batch := range records.Batches(data) {
		if size+len(batch) > limit && (size > 0 || !atLeastOne) {
			break
		}
		size += len(batch)
	}
	return data[:size]
}

// hasRecords is false for nothing, and for a gapBatch.
func hasRecords(batches []byte) bool { return len(batches) > records.HeaderBytes+emptyRecordBytes }
