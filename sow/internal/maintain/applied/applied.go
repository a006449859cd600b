// Package applied knows which source records have had their effect on a table, so that each has it
// once although the job goes back to its checkpoint. It owns the header that stores this on the
// rows, headers.Progress. A Tracker belongs to its job's goroutine.
package applied

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
)

// maxRejected bounds the rejected records that are known to be in the errors topic. Further ones go there again.
const maxRejected = 1 << 20

// Tracker accounts for each partition of the table by itself, since a key lives in only one.
type Tracker struct {
	session *job.Session
	// These give a source's index among the session's.
	byName, byTag map[string]int
	tags          []string
	// By partition of the table, unwritten has the records taken since its last batch, and written the marks of that.
	unwritten []map[Partition]int64
	written   []marks
	// next has, by source and partition, the offset after the last record that the maintainer is done with.
	next [][]int64
	// earlier and rejected are what earlier runs wrote after their checkpoint.
	earlier  map[earlierKey][]earlierMark
	rejected map[Position]bool

	lastTopic  string
	lastSource int32
	// text and headers are what the next origins are cut from.
	text    []byte
	headers []kgo.RecordHeader
}

// Partition is one of a source, which is given by its index among the session's.
type Partition struct{ Source, Number int32 }

func (p Partition) compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Source, other.Source), cmp.Compare(p.Number, other.Number))
}

// Position is that of a source record.
type Position struct {
	Partition
	Offset int64
}

// ByPosition orders by source, partition and offset.
func ByPosition(a, b Position) int {
	return cmp.Or(a.compare(b.Partition), cmp.Compare(a.Offset, b.Offset))
}

type earlierKey struct {
	Partition
	tablePartition int32
}

type earlierMark struct {
	next int64
	upTo uint64
}

// New starts from the session's checkpoint, or in a rebuild from nothing.
func New(session *job.Session, rebuilds bool) *Tracker {
	partitions := len(session.Output.Leaders)
	t := &Tracker{
		session: session, byName: map[string]int{}, byTag: map[string]int{},
		unwritten: make([]map[Partition]int64, partitions), written: make([]marks, partitions),
	}
	for i, source := range session.Sources {
		t.tags = append(t.tags, Tag(source.ID))
		t.byName[source.Name], t.byTag[t.tags[i]] = i, i
		if t.next = append(t.next, make([]int64, len(source.Leaders))); !rebuilds {
			copy(t.next[i], session.Previous.Offsets(source))
		}
	}
	for partition := range partitions {
		t.unwritten[partition], t.written[partition] = map[Partition]int64{}, marks{}
	}
	return t
}

func (t *Tracker) partitionOf(record *kgo.Record) Partition {
	if record.Topic != t.lastTopic {
		t.lastTopic, t.lastSource = record.Topic, int32(t.byName[record.Topic])
	}
	return Partition{t.lastSource, record.Partition}
}

// PositionOf is for a source record.
func (t *Tracker) PositionOf(record *kgo.Record) Position {
	return Position{t.partitionOf(record), record.Offset}
}

// Take notes a source record whose key lives in that partition of the table, whether or not it gave a row.
func (t *Tracker) Take(record *kgo.Record, tablePartition int32) {
	t.unwritten[tablePartition][t.partitionOf(record)] = record.Offset + 1
}

// Pass notes that the maintainer is done with a source record, whatever came of it.
func (t *Tracker) Pass(record *kgo.Record) {
	t.next[t.partitionOf(record).Source][record.Partition] = record.Offset + 1
}

// Includes reports whether this run or an earlier one is done with a source record, whose key lives in that partition of the table.
func (t *Tracker) Includes(record *kgo.Record, key []byte, tablePartition int32) bool {
	return record.Offset < t.next[t.partitionOf(record).Source][record.Partition] || t.AppliedEarlier(record, key, tablePartition)
}

// RejectedEarlier reports whether an earlier run has put a source record in the errors topic.
func (t *Tracker) RejectedEarlier(at Position) bool { return t.rejected[at] }

// Ends gives the offsets that Includes cannot pass while the maintainer works on some records.
func (t *Tracker) Ends(records []*kgo.Record) map[Partition]int64 {
	ends := map[Partition]int64{}
	for source, partitions := range t.next {
		for number, next := range partitions {
			ends[Partition{int32(source), int32(number)}] = next
		}
	}
	for _, record := range records {
		ends[t.partitionOf(record)] = record.Offset + 1
	}
	for k, marks := range t.earlier {
		for _, m := range marks {
			ends[k.Partition] = max(ends[k.Partition], m.next)
		}
	}
	return ends
}

// AppliedEarlier reports whether an earlier run has applied a source record with that key.
func (t *Tracker) AppliedEarlier(record *kgo.Record, key []byte, tablePartition int32) bool {
	if t.earlier == nil {
		return false
	}
	for _, m := range t.earlier[earlierKey{t.partitionOf(record), tablePartition}] {
		if record.Offset < m.next && (m.upTo == AllKeys || KeyHash(key) <= m.upTo) {
			return true
		}
	}
	return false
}

// AppendMarks is for the last row of a batch, with which its partition has every row so far of the keys up to a hash.
func (t *Tracker) AppendMarks(row *kgo.Record, upTo uint64) {
	written := t.written[row.Partition]
	for from, next := range t.unwritten[row.Partition] {
		k := mark{t.tags[from.Source], from.Number, upTo}
		written[k] = max(written[k], next)
	}
	if upTo == AllKeys {
		clear(t.unwritten[row.Partition])
	}
	for k, next := range written {
		source, present := t.byTag[k.source]
		if !present {
			source = -1
		}
		if next <= t.session.Stored(source, k.partition) || k.upTo != AllKeys && next <= written[mark{k.source, k.partition, AllKeys}] {
			delete(written, k)
		}
	}
	header := &row.Headers[len(row.Headers)-1].Value
	*header = append(*header, written.header()[len(marksFormat):]...)
}
