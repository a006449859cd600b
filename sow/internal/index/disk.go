package index

import (
	"encoding/binary"
	"iter"

	"penstock/internal/expr"
	"penstock/internal/rawjson"
	"penstock/sow/internal/disk"
)

// Each key on disk begins with one of these. A change to any of them, to Row or to index keys needs another diskFormat.
const (
	logSpace        = 'l' // partition, offset: a row
	treeSpace       = 't' // tree, entry: a row in byKey, and otherwise the index key's length
	supersededSpace = 'o' // a row's key: its other records
	partitionSpace  = 'p' // partition: a savedPartition
	tableSpace      = 's' // a savedTable

	diskFormat = "rows 1"
)

// diskStore keeps each row twice, so that both consumers and queries read the disk in order.
type diskStore struct {
	db  *disk.Store
	key []byte
}

func appendDiskKey(dst []byte, space byte, number uint32, rest []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(dst, space), number), rest...)
}

const diskPrefixBytes = 5

func logKey(dst []byte, partition int32, offset int64) []byte {
	return binary.BigEndian.AppendUint64(appendDiskKey(dst, logSpace, uint32(partition), nil), uint64(offset))
}

func (d *diskStore) treeKey(tree treeNumber, entry []byte) []byte {
	d.key = appendDiskKey(d.key[:0], treeSpace, uint32(tree), entry)
	return d.key
}

func (d *diskStore) logKey(row Row) []byte {
	d.key = logKey(d.key[:0], row.Partition(), row.Offset())
	return d.key
}

// rowOf takes bytes that nothing will change.
func rowOf(stored []byte, _ bool) Row { return Row(rawjson.View(stored)) }

func (d *diskStore) grow(int)            {}
func (d *diskStore) add(row Row)         { d.db.Set(d.logKey(row), row.bytes()) }
func (d *diskStore) remove(row Row)      { d.db.Delete(d.logKey(row)) }
func (d *diskStore) find(key []byte) Row { return rowOf(d.db.Get(d.treeKey(byKey, key))) }

func (d *diskStore) first(prefix []byte) Row {
	for _, row := range d.db.Range(treeBounds(byKey, prefix, expr.PrefixEnd(prefix))) {
		return rowOf(row, true)
	}
	return ""
}

func (d *diskStore) swap(key []byte, row Row) Row {
	old := d.find(key)
	if row != "" {
		d.db.Set(d.treeKey(byKey, key), row.bytes())
	} else if old != "" {
		d.removeEntry(byKey, key)
	}
	return old
}

func (d *diskStore) addEntry(tree treeNumber, entry []byte, keyLength int, _ Row) {
	var length [binary.MaxVarintLen64]byte
	d.db.Set(d.treeKey(tree, entry), binary.AppendUvarint(length[:0], uint64(keyLength)))
}

func (d *diskStore) removeEntry(tree treeNumber, entry []byte) { d.db.Delete(d.treeKey(tree, entry)) }

func (d *diskStore) hasEntry(tree treeNumber, entry []byte) bool {
	_, found := d.db.Get(d.treeKey(tree, entry))
	return found
}

func (d *diskStore) dropTree(tree treeNumber) { d.db.DeleteRange(treeBounds(tree, nil, nil)) }

func (d *diskStore) bytes() int64               { return 0 }
func (d *diskStore) treeBytes(treeNumber) int64 { return 0 }
func (d *diskStore) commit() error              { return d.db.Commit() }
func (d *diskStore) view() view                 { return diskView{d.db.Snapshot()} }

func (d *diskStore) log(partition int32) logView {
	snapshot := d.db.Snapshot()
	return logView{err: snapshot.Err, from: func(offset int64) iter.Seq[Row] {
		return func(yield func(Row) bool) {
			for _, row := range snapshot.Range(logKey(nil, partition, offset), logKey(nil, partition+1, 0), false) {
				if !yield(rowOf(row, true)) {
					return
				}
			}
		}
	}}
}

func treeBounds(tree treeNumber, from, to []byte) (_, _ []byte) {
	from = appendDiskKey(nil, treeSpace, uint32(tree), from)
	if to == nil {
		return from, expr.PrefixEnd(from[:diskPrefixBytes])
	}
	return from, appendDiskKey(nil, treeSpace, uint32(tree), to)
}

type diskView struct{ snapshot *disk.Snapshot }

func (v diskView) entries(tree treeNumber, from, to []byte, backward bool) iter.Seq2[[]byte, []byte] {
	from, to = treeBounds(tree, from, to)
	return func(yield func(entry, value []byte) bool) {
		for key, value := range v.snapshot.Range(from, to, backward) {
			if !yield(key[diskPrefixBytes:], value) {
				return
			}
		}
	}
}

func (v diskView) count(tree treeNumber, from, to []byte, most int) (count int) {
	for range v.entries(tree, from, to, false) {
		if count++; count >= most {
			break
		}
	}
	return count
}

func (v diskView) skip(tree treeNumber, from, to []byte, backward bool, count int) (entry, value []byte) {
	for entry, value := range v.entries(tree, from, to, backward) {
		if count--; count < 0 {
			return entry, value
		}
	}
	return nil, nil
}

func (v diskView) row(tree treeNumber, id, reference []byte) Row {
	if tree == byKey {
		return rowOf(reference, true)
	}
	return rowOf(v.snapshot.Get(append(appendDiskKey(nil, treeSpace, uint32(byKey), []byte(idPrefix)), id...)))
}

func (v diskView) err() error { return v.snapshot.Err() }
