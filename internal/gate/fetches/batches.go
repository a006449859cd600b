package fetches

import (
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/krecord"
	"penstock/wire"
)

const (
	leaderEpochAt     = 12
	lastOffsetDeltaAt = 23
	controlBit        = 0x20

	// segmentio/kafka-go fetches with older versions than this.
	firstEmptyBatchVersion = 11
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// whole yields each batch, and stops at one that the broker cut short.
func whole(records []byte) iter.Seq2[wire.BatchHeader, []byte] {
	return func(yield func(wire.BatchHeader, []byte) bool) {
		for rest := records; len(rest) > 0; {
			header, err := wire.ParseBatchHeader(rest)
			size := header.Size
			if err != nil || size > len(rest) || !yield(header, rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// filtered is what is left of one partition's records.
type filtered struct {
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

// filter leaves, in place, the batches that a read_committed application would
// be given. committed is the level that the broker was asked for, at offset from.
func filter(p *kmsg.FetchResponseTopicPartition, from int64, committed bool) filtered {
	records, aborted, aborting := p.RecordBatches, p.AbortedTransactions, map[int64]bool{}
	slices.SortFunc(aborted, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	f := filtered{gap: Gap{from, from}, first: from}
	var read, kept, lastKept int
	var leaderEpoch [4]byte
	for header, batch := range whole(records) {
		next := header.BaseOffset + int64(header.LastOffsetDelta) + 1
		if read == 0 {
			f.first = max(from, header.BaseOffset)
		}
		data := !header.Control() && header.Records > 0
		f.transactional = f.transactional || data && header.Transactional()
		if !committed && (f.transactional || next > p.LastStableOffset) {
			f.undecided = true
			break
		}
		for len(aborted) > 0 && aborted[0].FirstOffset < next {
			aborting[aborted[0].ProducerID], aborted = true, aborted[1:]
		}
		if header.Control() {
			delete(aborting, header.ProducerID)
		}
		if data && (!header.Transactional() || !aborting[header.ProducerID]) {
			if kept < read {
				copy(records[kept:], batch)
			}
			lastKept, kept, f.gap.From = kept, kept+len(batch), next
		} else {
			leaderEpoch = [4]byte(batch[leaderEpochAt:])
		}
		read, f.gap.To = read+len(batch), next
	}
	// kafka-go reads the records of a batch that is cut short, so one stays only if it is plain.
	if rest, err := wire.ParseBatchHeader(records[read:]); kept == read && !f.undecided &&
		(err != nil || !rest.Transactional() && rest.BaseOffset < p.LastStableOffset) {
		kept = len(records)
	} else if kept > 0 && !f.gap.empty() {
		extend(records[lastKept:kept], f.gap.To, leaderEpoch)
	}
	f.batches = records[:kept]
	return f
}

// extend has a batch cover the offsets below next, as if compaction had removed
// their records. A batch that cannot is left, and the client fetches once more.
func extend(batch []byte, next int64, leaderEpoch [4]byte) {
	header, _ := wire.ParseBatchHeader(batch)
	delta := next - 1 - header.BaseOffset
	if header.Magic < 2 || delta > math.MaxInt32 || !krecord.Intact(batch) {
		return
	}
	// A position past the end of its epoch would look like a truncation.
	copy(batch[leaderEpochAt:], leaderEpoch[:])
	binary.BigEndian.PutUint32(batch[lastOffsetDeltaAt:], uint32(delta))
	krecord.Seal(batch)
}

// filler moves a client from one offset to another, and gives it no record. It is
// no marker, whose offset librdkafka would commit ahead of records not yet polled.
func filler(from, to int64, version int16) []byte {
	// Compaction leaves such batches too. Without the control bit, librdkafka takes
	// the reply for a record that is too large.
	batch := kmsg.RecordBatch{
		FirstOffset: from, Attributes: controlBit, PartitionLeaderEpoch: -1, Magic: 2,
		FirstTimestamp: -1, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	if version < firstEmptyBatchVersion && from > 0 {
		// An empty batch alone sends kafka-go back to offset 1. Every client skips
		// a record before the offset that it asked for.
		const emptyRecord = "\x0c\x00\x00\x00\x01\x01\x00"
		batch.FirstOffset, batch.Attributes, batch.NumRecords, batch.Records = from-1, 0, 1, []byte(emptyRecord)
	}
	batch.LastOffsetDelta = int32(min(to-1-batch.FirstOffset, math.MaxInt32))
	encoded := batch.AppendTo(nil)
	krecord.Seal(encoded)
	return encoded
}

// cut keeps the whole batches that fit in limit bytes, and with atLeastOne the
// first in any case.
func cut(records []byte, limit int, atLeastOne bool) []byte {
	if len(records) <= limit {
		return records
	}
	size := 0
	for _, batch := range whole(records) {
		if size+len(batch) > limit && (size > 0 || !atLeastOne) {
			break
		}
		size += len(batch)
	}
	return records[:size]
}
