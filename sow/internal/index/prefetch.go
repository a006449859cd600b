package index

import (
	"iter"
	"runtime"

	"penstock/sow/internal/sorted"
)

// Most of what a row of a large table costs is waiting for memory, several times in turn. Reading the same
// step for a group of rows has the processor wait for all of them at once.
const (
	prefetchRows = 32
	// A smaller table stays in the processor's caches.
	minRowsToPrefetch = 16 << 10
)

// rowPrefetch is a group of rows that are about to be read.
type rowPrefetch struct {
	count   int
	blocks  [prefetchRows]*block
	offsets [prefetchRows]int64
}

func (p *rowPrefetch) add(log *blockList, offset int64) {
	p.blocks[p.count], p.offsets[p.count] = log.block(log.position(offset)), offset
	p.count++
}

// run reads so many bytes of each row.
func (p *rowPrefetch) run(bytes int) {
	var slots [prefetchRows]int
	var rows [prefetchRows]Row
	blocks, sum := p.blocks[:p.count], uint32(0)
	for i, b := range blocks {
		slots[i] = b.guess(p.offsets[i])
	}
	for i, b := range blocks {
		sum += b.slots[slots[i]].offset
	}
	for i, b := range blocks {
		rows[i] = b.row(b.search(p.offsets[i]))
	}
	for _, row := range rows[:p.count] {
		for at := 0; at < min(len(row), bytes); at += sorted.CacheLine {
			sum += uint32(row[at])
		}
	}
	runtime.KeepAlive(sum)
	p.count = 0
}

func (m *memoryStore) prefetch(keys [][]byte) {
	var group rowPrefetch
	m.keys.Prefetch(keys, func(reference []byte) {
		partition, offset := parseReference(reference)
		group.add(&m.logs[partition].blockList, offset)
	})
	group.run(1)
}

func (*diskStore) prefetch([][]byte) {}

// prefetch is for rows that are about to be applied.
func (x *Index) prefetch(rows []preparedRow) {
	if x.rows < minRowsToPrefetch {
		return
	}
	if x.keys == nil {
		x.keys = make([][]byte, prefetchRows)
	}
	for i, r := range rows {
		x.keys[i] = append(x.keys[i][:0], x.keyOf(r.row)...)
	}
	x.store.prefetch(x.keys[:len(rows)])
}

// prefetching is Range for a reader of the rows. A short one is spared the work.
func (v *memoryView) prefetching(tree treeNumber, from, to []byte) iter.Seq2[[]byte, []byte] {
	const usualRowBytes = 512
	return func(yield func(entry, value []byte) bool) {
		entries, left := v.tree(tree), 1
		for entry, value := range entries.Range(from, to) {
			if left--; left < 0 {
				var group rowPrefetch
				for _, ahead := range entries.Range(entry, to) {
					partition, offset := parseReference(tree.reference(ahead))
					if group.add(&v.logs[partition], offset); group.count == prefetchRows {
						break
					}
				}
				left = group.count - 1
				group.run(usualRowBytes)
			}
			if !yield(entry, value) {
				return
			}
		}
	}
}
