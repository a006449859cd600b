package index

import (
	"bytes"
	"encoding/binary"
	"iter"

	"penstock/internal/expr"
)

// Snapshot is every row and every index at one moment: a prefix of each partition. A row that
// it gives may keep its neighbours in memory too, so Clone one that is to outlast the snapshot.
type Snapshot struct{ *moment }

type moment struct {
	view         view
	indexes      map[string]treeNumber
	rows         int
	seq          uint64
	starts, ends []int64
	inPlace      bool
	onDisk       bool
}

// Snapshot costs the same whatever the number of rows.
func (x *Index) Snapshot() Snapshot {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.snapshot()
}

func (x *Index) snapshot() Snapshot {
	if x.current != nil {
		return Snapshot{x.current}
	}
	x.current = &moment{view: x.store.view(), indexes: map[string]treeNumber{}, rows: x.rows, seq: x.seq, ends: x.Ends(), inPlace: x.superseded != nil, onDisk: x.db != nil}
	for _, p := range *x.partitions.Load() {
		x.current.starts = append(x.current.starts, p.start.Load())
	}
	for _, index := range x.indexList() {
		if index.ready {
			x.current.indexes[index.expr.String()] = index.tree
		}
	}
	return Snapshot{x.current}
}

// Seq places the snapshot in the feeds of its index: it includes exactly the
// change sets whose Seq is no higher.
func (s Snapshot) Seq() uint64 { return s.seq }

// Starts gives each partition's log start. It is for reading only.
func (s Snapshot) Starts() []int64 { return s.starts }

// Ends gives the offset below which each partition has been applied. It is for reading only.
func (s Snapshot) Ends() []int64 { return s.ends }

// Len counts the rows.
func (s Snapshot) Len() int { return s.rows }

// OnDisk says that each row that is read is a copy.
func (s Snapshot) OnDisk() bool { return s.onDisk }

// Err says why the rows that were read so far may be too few.
func (s Snapshot) Err() error { return s.view.err() }

// Rows yields the rows in the order of their keys.
func (s Snapshot) Rows() iter.Seq[Row] { return s.ByKey().Rows(nil, nil) }

// OfKey yields a key's row, if it has one.
func (s Snapshot) OfKey(key string) iter.Seq[Row] {
	from := KeyEntry(key)
	return s.ByKey().Rows(from, expr.PrefixEnd(from))
}

// KeyEntry is what the entries of a key begin with, in ByKey.
func KeyEntry(key string) []byte { return expr.AppendSortText([]byte(idPrefix), key) }

// Tree has an entry for each index key of each row, in the order of those and then of the rows' keys.
// Its methods take a range of entries, whose end is nil for none.
type Tree struct {
	view   view
	number treeNumber
}

// ByKey has an entry for each row. It is an index on KEY(), but only in the section expr.Own.
func (s Snapshot) ByKey() Tree { return Tree{s.view, byKey} }

// Index gives the one on an expression, if it is ready.
func (s Snapshot) Index(on *expr.Expr) (_ Tree, found bool) {
	number, found := s.indexes[on.String()]
	return Tree{s.view, number}, found
}

// Entry is good until the next.
type Entry struct {
	// Whole is Key, and then the row's key as by expr.AppendSortText, unless Key is that already.
	Whole, Key []byte
	tree       Tree
	reference  []byte
}

func (t Tree) entry(whole, value []byte) Entry {
	if t.number == byKey {
		length := bytes.Index(whole, []byte(expr.SortTextEnd)) + len(expr.SortTextEnd)
		return Entry{whole, whole[:length:length], t, value}
	}
	length, width := binary.Uvarint(value)
	return Entry{whole, whole[:length:length], t, value[width:]}
}

// Row is empty if the snapshot has failed.
func (e Entry) Row() Row { return e.tree.view.row(e.tree.number, e.Whole[len(e.Key):], e.reference) }

// Entries yields a range, without reading its rows.
func (t Tree) Entries(from, to []byte, backward bool) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for whole, value := range t.view.entries(t.number, from, to, backward) {
			if !yield(t.entry(whole, value)) {
				return
			}
		}
	}
}

// Rows yields the row of each entry.
func (t Tree) Rows(from, to []byte) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for e := range t.Entries(from, to, false) {
			if row := e.Row(); row == "" || !yield(row) {
				return
			}
		}
	}
}

// Count counts entries. It may stop at most, and in memory costs the same however many there are.
func (t Tree) Count(from, to []byte, most int) int { return t.view.count(t.number, from, to, most) }

// Skip gives the entry that follows so many, to keep.
func (t Tree) Skip(from, to []byte, backward bool, count int) (_ Entry, found bool) {
	whole, value := t.view.skip(t.number, from, to, backward, count)
	if whole == nil {
		return Entry{}, false
	}
	return t.entry(bytes.Clone(whole), value), true
}

// Log is one partition at one moment, as if it had just been compacted.
type Log struct {
	// Start and End bound the offsets that the rows stand for.
	Start, End int64
	// OnDisk says that reading it may wait.
	OnDisk      bool
	MemoryBytes int
	rows        logView
	tombstone   Row
	candidates  func() (offsets []int64, found bool)
}

// Log returns nil for a partition that the index lacks. It may leave out the rows that one of the look-ups does not find.
func (x *Index) Log(number int32, lookups ...expr.Lookup) *Log {
	x.mu.Lock()
	defer x.mu.Unlock()
	if number < 0 || int(number) >= x.Partitions() {
		return nil
	}
	p := x.partition(number)
	rows := x.store.log(number)
	log := &Log{Start: p.start.Load(), End: p.end.Load(), OnDisk: x.db != nil, MemoryBytes: rows.bytes, rows: rows, tombstone: p.tombstone}
	if len(lookups) > 0 {
		x.narrow(log, number, lookups)
	}
	return log
}

// Err says why the rows that were read so far may be too few.
func (l *Log) Err() error { return l.rows.err() }

// From yields the rows from an offset on. If the partition's last data record is
// a tombstone, that comes too: franz-go and sarama commit only past records that
// they were given, and would otherwise show lag for ever.
func (l *Log) From(offset int64) iter.Seq[Row] {
	if l.Narrowed() {
		return l.candidatesFrom(offset)
	}
	return func(yield func(Row) bool) {
		for row := range l.rows.from(offset) {
			if !yield(row) {
				return
			}
		}
		if l.tombstone != "" && l.tombstone.Offset() >= offset {
			yield(l.tombstone)
		}
	}
}
