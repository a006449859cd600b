package sorted

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// page is entries in the order of their keys, in two allocations that hold no pointers. data
// begins with what all the keys begin with. Each entry has the length of the rest of its
// key, that rest, and its value.
type page struct {
	data   []byte
	ends   []uint32
	shared int
}

func (p *page) len() int { return len(p.ends) }

func (p *page) bytes() int { return cap(p.data) + 4*cap(p.ends) }

func (p *page) start(i int) int {
	if i == 0 {
		return p.shared
	}
	return int(p.ends[i-1])
}

// entry gives the rest of a key, and its value.
func (p *page) entry(i int) (rest, value []byte) {
	entry := p.data[p.start(i):p.ends[i]:p.ends[i]]
	length, width := uint64(entry[0]), 1
	if length >= 0x80 {
		length, width = binary.Uvarint(entry)
	}
	return entry[width:][:length], entry[width:][length:]
}

func (p *page) appendKey(dst []byte, i int) []byte {
	rest, _ := p.entry(i)
	return append(append(dst, p.data[:p.shared]...), rest...)
}

// search gives the position of the first entry whose key is no lower.
func (p *page) search(key []byte) (at int, found bool) {
	switch order := bytes.Compare(key[:min(len(key), p.shared)], p.data[:p.shared]); {
	case order < 0:
		return 0, false
	case order > 0:
		return p.len(), false
	}
	key = key[p.shared:]
	for end := p.len(); at < end; {
		middle := (at + end) / 2
		rest, _ := p.entry(middle)
		switch order := bytes.Compare(rest, key); {
		case order == 0:
			return middle, true
		case order < 0:
			at = middle + 1
		default:
			end = middle
		}
	}
	return at, false
}

func (p *page) insert(i int, key, value []byte) {
	if !bytes.HasPrefix(key, p.data[:p.shared]) {
		*p = p.slice(0, p.len(), commonLength(key, p.data[:p.shared]))
	}
	p.ends = slices.Insert(withRoom(p.ends, 1), i, uint32(p.start(i)))
	p.replace(i, key, value)
}

// replace is for a key that begins as the others do.
func (p *page) replace(i int, key, value []byte) {
	var scratch [binary.MaxVarintLen64]byte
	rest := key[p.shared:]
	length := binary.AppendUvarint(scratch[:0], uint64(len(rest)))
	entry := p.resize(i, len(length)+len(rest)+len(value))
	_ = append(append(append(entry[:0], length...), rest...), value...)
}

func (p *page) remove(i int) {
	p.resize(i, 0)
	p.ends = slices.Delete(p.ends, i, i+1)
}

// resize gives an entry's place, moving those after it.
func (p *page) resize(i, size int) []byte {
	start, end := p.start(i), int(p.ends[i])
	if growth := size - (end - start); growth != 0 {
		after := p.data[end:]
		p.data = withRoom(p.data, growth)[:len(p.data)+growth]
		copy(p.data[start+size:], after)
		for j := i; j < len(p.ends); j++ {
			p.ends[j] += uint32(growth)
		}
	}
	return p.data[start : start+size]
}

// withRoom grows by less than append does, since most of a map is pages that have stopped growing.
func withRoom[T any](items []T, more int) []T {
	if len(items)+more <= cap(items) {
		return items
	}
	return append(slices.Grow([]T(nil), len(items)+more+len(items)/4), items...)
}

// slice copies some entries, whose keys have so many bytes in common.
func (p *page) slice(from, to, shared int) page {
	size := p.start(to) - p.start(from) + shared + (p.shared-shared)*(to-from)
	out := page{data: slices.Grow([]byte(nil), max(size, 0)), ends: slices.Grow([]uint32(nil), to-from), shared: shared}
	var scratch [128]byte
	key := append(scratch[:0], p.data[:p.shared]...)
	if from < to {
		key = p.appendKey(key[:0], from)
	}
	out.data = append(out.data, key[:shared]...)
	for i := from; i < to; i++ {
		rest, value := p.entry(i)
		key = append(key[:p.shared], rest...)
		out.data = append(append(binary.AppendUvarint(out.data, uint64(len(key)-shared)), key[shared:]...), value...)
		out.ends = append(out.ends, uint32(len(out.data)))
	}
	return out
}

// compact is a slice, which must not be empty, in the least memory.
func (p *page) compact(from, to int) page {
	first, _ := p.entry(from)
	last, _ := p.entry(to - 1)
	return p.slice(from, to, p.shared+commonLength(first, last))
}

func commonLength(a, b []byte) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
