package index

import (
	"bytes"
	"encoding/binary"
	"iter"

	"penstock/internal/expr"
	"penstock/sow/internal/sorted"
)

// memoryStore keeps each row once, in the blocks of its partition. Trees name it by partition and offset.
type memoryStore struct {
	logs           []blockLog
	keys           sorted.Map
	indexes        map[treeNumber]*sorted.Map
	changed        []int32
	reference, old []byte
}

func newMemoryStore() *memoryStore {
	return &memoryStore{indexes: map[treeNumber]*sorted.Map{}, old: make([]byte, 0, 2*binary.MaxVarintLen64)}
}

func appendReference(dst []byte, row Row) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(row.Partition())), uint64(row.Offset()))
}

func parseReference(reference []byte) (partition int, offset int64) {
	number, width := binary.Uvarint(reference)
	position, _ := binary.Uvarint(reference[width:])
	return int(number), int64(position)
}

func (m *memoryStore) grow(partitions int) {
	m.logs = append(m.logs, make([]blockLog, max(partitions-len(m.logs), 0))...)
}

func (m *memoryStore) add(row Row) { m.logs[row.Partition()].add(row) }

func (m *memoryStore) remove(row Row) {
	log := &m.logs[row.Partition()]
	due := len(log.wasteful) > 0
	if log.remove(row); !due && len(log.wasteful) > 0 {
		m.changed = append(m.changed, row.Partition())
	}
}

func (m *memoryStore) row(reference []byte, found bool) Row {
	if !found {
		return ""
	}
	partition, offset := parseReference(reference)
	return m.logs[partition].row(offset)
}

func (m *memoryStore) swap(key []byte, row Row) Row {
	if row == "" {
		return m.row(m.keys.Take(key, m.old))
	}
	m.reference = appendReference(m.reference[:0], row)
	return m.row(m.keys.Swap(key, m.reference, m.old))
}

func (m *memoryStore) find(key []byte) Row { return m.row(m.keys.Get(key)) }

func (m *memoryStore) first(prefix []byte) Row {
	for _, reference := range m.keys.Range(prefix, expr.PrefixEnd(prefix)) {
		return m.row(reference, true)
	}
	return ""
}

func (m *memoryStore) tree(number treeNumber) *sorted.Map {
	if m.indexes[number] == nil {
		m.indexes[number] = new(sorted.Map)
	}
	return m.indexes[number]
}

func (m *memoryStore) addEntry(tree treeNumber, entry []byte, keyLength int, row Row) {
	m.reference = appendReference(binary.AppendUvarint(m.reference[:0], uint64(keyLength)), row)
	m.tree(tree).Set(entry, m.reference)
}

func (m *memoryStore) removeEntry(tree treeNumber, entry []byte) { m.tree(tree).Delete(entry) }

func (m *memoryStore) hasEntry(tree treeNumber, entry []byte) bool {
	_, found := m.tree(tree).Get(entry)
	return found
}

func (m *memoryStore) dropTree(tree treeNumber) { delete(m.indexes, tree) }

func (m *memoryStore) treeBytes(tree treeNumber) int64 { return m.tree(tree).Bytes() }

func (m *memoryStore) bytes() int64 {
	total := m.keys.Bytes()
	for _, tree := range m.indexes {
		total += tree.Bytes()
	}
	for i := range m.logs {
		total += int64(m.logs[i].bytes())
	}
	return total
}

func (m *memoryStore) commit() error {
	for _, partition := range m.changed {
		m.logs[partition].compact()
	}
	m.changed = m.changed[:0]
	return nil
}

func (m *memoryStore) log(partition int32) logView {
	log := &m.logs[partition]
	blocks, version := log.snapshot(), log.version+1
	log.version++
	return logView{bytes: log.bytes(), from: func(offset int64) iter.Seq[Row] { return blocks.from(offset, version) }, err: func() error { return nil }}
}

func (m *memoryStore) view() view {
	v := &memoryView{logs: make([]blockList, len(m.logs)), trees: map[treeNumber]*sorted.Map{byKey: m.keys.Clone()}}
	for i := range m.logs {
		v.logs[i] = m.logs[i].snapshot()
	}
	for number, tree := range m.indexes {
		v.trees[number] = tree.Clone()
	}
	return v
}

type memoryView struct {
	logs  []blockList
	trees map[treeNumber]*sorted.Map
	empty sorted.Map
}

func (v *memoryView) tree(number treeNumber) *sorted.Map {
	if tree := v.trees[number]; tree != nil {
		return tree
	}
	return &v.empty
}

func (v *memoryView) entries(tree treeNumber, from, to []byte, backward bool) iter.Seq2[[]byte, []byte] {
	if backward {
		return v.tree(tree).Backward(from, to)
	}
	if v.tree(byKey).Len() >= minRowsToPrefetch {
		return v.prefetching(tree, from, to)
	}
	return v.tree(tree).Range(from, to)
}

func (v *memoryView) count(tree treeNumber, from, to []byte, _ int) int {
	first, end := v.tree(tree).Ranks(from, to)
	return end - first
}

func (v *memoryView) skip(tree treeNumber, from, to []byte, backward bool, count int) (entry, value []byte) {
	first, end := v.tree(tree).Ranks(from, to)
	if count = min(count, end-first); backward {
		end -= count
	} else {
		first += count
	}
	for entry, value := range v.tree(tree).Between(first, end, backward) {
		return bytes.Clone(entry), value
	}
	return nil, nil
}

func (v *memoryView) row(_ treeNumber, _, reference []byte) Row {
	partition, offset := parseReference(reference)
	return v.logs[partition].row(offset)
}

func (v *memoryView) err() error { return nil }
