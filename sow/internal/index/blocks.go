package index

import (
	"iter"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"penstock/internal/rawjson"
)

const (
	// blockBytes is passed only by a block of one row.
	blockBytes = 256 << 10
	// A block is written again once one part in deadShare of it is rows that were replaced.
	deadShare = 5
	// A partition with more blocks than this can afford to begin the next at its full size.
	fewBlocks                = 8
	blockOverhead, slotBytes = 80, 12
)

// block is rows of one partition, in the order of their offsets. Rows are added at its end, and never changed.
type block struct {
	// span is from the first offset to the last.
	first, span int64
	data        []byte
	slots       []slot
	dead        int // bytes; the writer's own
}

type slot struct {
	// offset counts from the block's first, and end is the row's in data.
	offset, end uint32
	// diedAt is 0 for a live row, and otherwise the first version of the log that lacks it. It is read and written atomically.
	diedAt uint32
}

func (b *block) bytes() int { return blockOverhead + cap(b.data) + slotBytes*cap(b.slots) }

func (b *block) row(i int) Row {
	start := uint32(0)
	if i > 0 {
		start = b.slots[i-1].end
	}
	return Row(rawjson.View(b.data[start:b.slots[i].end]))
}

// guess gives where an offset would be, if the rows were spread evenly. The block has some.
func (b *block) guess(offset int64) int {
	last := int64(len(b.slots) - 1)
	return int(min(max(offset-b.first, 0), b.span) * last / max(b.span, 1))
}

// search gives the position of the first row whose offset is no lower. It looks ever further from its guess.
func (b *block) search(offset int64) int {
	if len(b.slots) == 0 {
		return 0
	}
	isNoLower := func(i int) bool { return int64(b.slots[i].offset) >= offset-b.first }
	low := b.guess(offset)
	high := low
	for step := 1; low > 0 && isNoLower(low-1); step *= 2 {
		low, high = max(low-step, 0), low-1
	}
	for step := 1; high < len(b.slots) && !isNoLower(high); step *= 2 {
		low, high = high+1, min(high+step, len(b.slots))
	}
	return low + sort.Search(high-low, func(i int) bool { return isNoLower(low + i) })
}

func (b *block) add(row Row) {
	if len(b.slots) == 0 {
		b.first = row.Offset()
	}
	b.data, b.span = append(b.data, row...), row.Offset()-b.first
	b.slots = append(b.slots, slot{offset: uint32(b.span), end: uint32(len(b.data))})
}

func (b *block) reserve(bytes, rows int) {
	b.data, b.slots = append(slices.Grow([]byte(nil), bytes), b.data...), append(slices.Grow([]slot(nil), rows), b.slots...)
}

// canTake reports whether so many bytes more, up to an offset, may join the block's live rows.
func (b *block) canTake(bytes int, last int64) bool {
	return len(b.slots) == 0 || len(b.data)-b.dead+bytes <= blockBytes && last-b.first <= math.MaxUint32
}

// liveRowsOf makes one block, with no room to spare.
func liveRowsOf(blocks ...*block) (whole block) {
	bytes, rows := 0, 0
	for _, b := range blocks {
		bytes += len(b.data) - b.dead
		for _, s := range b.slots {
			if s.diedAt == 0 {
				rows++
			}
		}
	}
	whole.reserve(bytes, rows)
	for _, b := range blocks {
		for i := range b.slots {
			if b.slots[i].diedAt == 0 {
				whole.add(b.row(i))
			}
		}
	}
	return whole
}

// blockList is a partition's rows. A copy of it is a snapshot.
type blockList struct {
	// firsts has the first offset of each full block, so that a search touches no other.
	firsts []int64
	full   []*block
	last   block
}

// position gives that of the block that may have an offset. The last block follows the full ones.
func (l *blockList) position(offset int64) int {
	if len(l.last.slots) > 0 && offset >= l.last.first {
		return len(l.full)
	}
	at, found := slices.BinarySearch(l.firsts, offset)
	if found {
		return at
	}
	return max(at-1, 0)
}

func (l *blockList) block(at int) *block {
	if at == len(l.full) {
		return &l.last
	}
	return l.full[at]
}

// row needs the offset of a row that is live, or that died since the last compaction.
func (l *blockList) row(offset int64) Row {
	b := l.block(l.position(offset))
	return b.row(b.search(offset))
}

// from yields the rows that one version of the log has, from an offset on.
func (l *blockList) from(offset int64, version uint32) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for at := l.position(offset); at <= len(l.full); at++ {
			b := l.block(at)
			for i := b.search(offset); i < len(b.slots); i++ {
				if diedAt := atomic.LoadUint32(&b.slots[i].diedAt); (diedAt == 0 || diedAt > version) && !yield(b.row(i)) {
					return
				}
			}
		}
	}
}

// blockLog is the writer's side of a blockList.
type blockLog struct {
	blockList
	fullBytes int
	// version counts the snapshots that were taken of the log itself.
	version uint32
	// shared is set while a snapshot may hold the lists of blocks.
	shared bool
	// wasteful has an offset in each block that is due for compaction.
	wasteful []int64
}

func (l *blockLog) bytes() int {
	if len(l.last.slots) == 0 {
		return l.fullBytes
	}
	return l.fullBytes + l.last.bytes()
}

func (l *blockLog) snapshot() blockList {
	l.shared = true
	return l.blockList
}

func (l *blockLog) add(row Row) {
	b := &l.last
	if !b.canTake(b.dead+len(row), row.Offset()) {
		l.firsts, l.full, l.fullBytes = append(l.firsts, b.first), append(l.full, new(*b)), l.fullBytes+b.bytes()
		if rows := len(b.slots); len(l.full) > fewBlocks {
			*b = block{}
			b.reserve(max(blockBytes, len(row)), rows+rows/16)
		} else {
			*b = block{}
		}
	}
	if bytes := len(b.data) + len(row); bytes > cap(b.data) {
		b.reserve(max(bytes, min(bytes+len(b.data)/4, blockBytes)), len(b.slots)+1+len(b.slots)/4)
	}
	b.add(row)
}

func (l *blockLog) remove(row Row) {
	b := l.block(l.position(row.Offset()))
	atomic.StoreUint32(&b.slots[b.search(row.Offset())].diedAt, l.version+1)
	due := b.isWasteful()
	if b.dead += len(row); b.isWasteful() && (!due || b == &l.last) {
		l.wasteful = append(l.wasteful, row.Offset())
	}
}

func (b *block) isWasteful() bool { return b.dead > len(b.data)/deadShare }

// compact frees the rows that were removed, where they are many. Snapshots keep the blocks that they have.
func (l *blockLog) compact() {
	for _, offset := range l.wasteful {
		switch at := l.position(offset); {
		case !l.block(at).isWasteful():
		case at == len(l.full):
			l.last = liveRowsOf(&l.last)
		default:
			l.compactFull(at)
		}
	}
	l.wasteful = nil
}

// compactFull joins a block that has become small to the one before it.
func (l *blockLog) compactFull(at int) {
	if l.shared {
		l.firsts, l.full, l.shared = slices.Clone(l.firsts), slices.Clone(l.full), false
	}
	b, from := l.full[at], at
	if live := len(b.data) - b.dead; at > 0 && live > 0 && live < blockBytes/4 && l.full[at-1].canTake(live, b.first+b.span) {
		from--
	}
	whole := liveRowsOf(l.full[from : at+1]...)
	for _, old := range l.full[from : at+1] {
		l.fullBytes -= old.bytes()
	}
	if len(whole.slots) > 0 {
		l.firsts[from], l.full[from], l.fullBytes, from = whole.first, &whole, l.fullBytes+whole.bytes(), from+1
	}
	l.firsts, l.full = slices.Delete(l.firsts, from, at+1), slices.Delete(l.full, from, at+1)
}
