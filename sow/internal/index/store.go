package index

import (
	"encoding/binary"
	"iter"

	"penstock/internal/expr"
)

// treeNumber names one ordered map of a store.
type treeNumber uint32

// byKey has an entry for each row: its id, after idPrefix. Every other tree is an index, in which
// an index key and then the id of a row make an entry. Its value begins with the index key's length.
const byKey treeNumber = 0

// reference gives what leads to the row, of an entry's value.
func (t treeNumber) reference(value []byte) []byte {
	if t == byKey {
		return value
	}
	_, width := binary.Uvarint(value)
	return value[width:]
}

// idPrefix makes the entries of byKey the index keys of KEY().
const idPrefix = string(expr.Own) + string(expr.String)

// store is where an index keeps its rows: in memory, or on disk. It has each partition's log, and trees that lead to its rows.
type store interface {
	grow(partitions int)
	// add and remove are for the logs. A row stays readable until the next commit.
	add(Row)
	remove(Row)
	// swap makes a row of a log that of a key in byKey, or with an empty one takes the key out.
	swap(key []byte, row Row) (old Row)
	find(key []byte) Row
	// first is find for any key with a prefix.
	first(prefix []byte) Row
	// prefetch is for keys that are about to be swapped.
	prefetch(keys [][]byte)

	addEntry(tree treeNumber, entry []byte, keyLength int, row Row)
	removeEntry(tree treeNumber, entry []byte)
	hasEntry(tree treeNumber, entry []byte) bool
	dropTree(treeNumber)

	// bytes is the memory that all of the store takes, and treeBytes that of one tree.
	bytes() int64
	treeBytes(treeNumber) int64
	commit() error
	// view and log are of the last commit.
	view() view
	log(partition int32) logView
}

// view is a store's trees at one moment. to is nil for no end.
type view interface {
	entries(tree treeNumber, from, to []byte, backward bool) iter.Seq2[[]byte, []byte]
	// count may stop at most.
	count(tree treeNumber, from, to []byte, most int) int
	// skip gives the entry that follows so many, or nil.
	skip(tree treeNumber, from, to []byte, backward bool, count int) (entry, value []byte)
	// row takes what an entry's value has after any length.
	row(tree treeNumber, id, reference []byte) Row
	err() error
}

type logView struct {
	from  func(offset int64) iter.Seq[Row]
	err   func() error
	bytes int
}

// appendID adds what orders rows, and tells them apart. A maintained table may have a key in two
// partitions for a moment, while it moves.
func appendID(dst []byte, row Row, inPlace bool) []byte {
	switch dst = expr.AppendSortText(dst, row.Key()); {
	case inPlace:
		return dst
	case row.Partition() < 0xff:
		return append(dst, byte(row.Partition()))
	}
	return binary.BigEndian.AppendUint32(append(dst, 0xff), uint32(row.Partition()))
}
