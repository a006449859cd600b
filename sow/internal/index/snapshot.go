package index

import (
	"iter"

	"github.com/tidwall/btree"

	"penstock/sow/internal/keys"
)

// Snapshot is every row at one moment: a prefix of each partition.
type Snapshot struct {
	rows *btree.BTreeG[entry]
	seq  uint64
	ends []int64
}

// Snapshot costs the same whatever the number of rows.
func (x *Index) Snapshot() Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.snapshot()
}

func (x *Index) snapshot() Snapshot { return Snapshot{rows: x.rows.Copy(), seq: x.seq, ends: x.Ends()} }

// Ends gives the offset below which each partition has been applied. It is for reading only.
func (s Snapshot) Ends() []int64 { return s.ends }

// Err says why the rows that were read so far may be too few.
func (s Snapshot) Err() error { return nil }

// Seq places the snapshot in the feeds of its index: it includes exactly the
// change sets whose Seq is no higher.
func (s Snapshot) Seq() uint64 { return s.seq }

// Rows yields the rows in the order of their keys, after skipping some.
func (s Snapshot) Rows(skip int) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		if first, ok := s.rows.GetAt(skip); ok {
			s.rows.Ascend(first, func(e entry) bool { return yield(e.row) })
		}
	}
}

// ResolveKey gives the key that a reader means by some text, in a table whose keys are decoded.
func (s Snapshot) ResolveKey(text string) string {
	if first, some := s.rows.Min(); some {
		for _, key := range keys.Spellings(text, first.row.Key()) {
			for range s.OfKey(key) {
				return key
			}
		}
	}
	return text
}

// OfKey yields a key's row, if it has one.
func (s Snapshot) OfKey(key string) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		s.rows.Ascend(keyed(keyProbe(key)), func(e entry) bool { return e.row.Key() == key && yield(e.row) })
	}
}

// Log is one partition at one moment, as if it had just been compacted.
type Log struct {
	// Start and End bound the offsets that the rows stand for.
	Start, End int64
	rows       *btree.BTreeG[entry]
	tombstone  Row
}

// Log returns nil for a partition that the index lacks.
func (x *Index) Log(number int32) *Log {
	x.mu.Lock()
	defer x.mu.Unlock()
	partitions := *x.partitions.Load()
	if number < 0 || int(number) >= len(partitions) {
		return nil
	}
	p := partitions[number]
	return &Log{Start: p.start.Load(), End: p.end.Load(), rows: p.rows.Copy(), tombstone: p.tombstone}
}

// From yields the rows from an offset on. If the partition's last data record is
// a tombstone, that comes too: franz-go and sarama commit only past records that
// they were given, and would otherwise show lag for ever.
func (l *Log) From(offset int64) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		more := true
		l.rows.Ascend(atOffset(offset, ""), func(e entry) bool {
			more = yield(e.row)
			return more
		})
		if more && l.tombstone != "" && l.tombstone.Offset() >= offset {
			yield(l.tombstone)
		}
	}
}
