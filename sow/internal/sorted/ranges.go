package sorted

import (
	"bytes"
	"iter"
)

// Rank counts the keys that are below one.
func (m *Map) Rank(key []byte) (rank int) {
	n := m.root
	if n == nil {
		return 0
	}
	for !n.isLeaf() {
		at := n.childFor(key)
		for _, c := range n.children[:at] {
			rank += c.entries
		}
		n = n.children[at].node
	}
	at, _ := n.search(key)
	return rank + at
}

// Ranks gives those of the ends of a Range.
func (m *Map) Ranks(from, to []byte) (first, end int) {
	if first, end = m.Rank(from), m.len; to != nil {
		end = max(m.Rank(to), first)
	}
	return first, end
}

// Range yields the entries from one key up to, and without, another, which is nil for no end.
// The map must not change meanwhile, and a key is good only until the next.
func (m *Map) Range(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		if m.root != nil {
			m.root.ascend(from, to, &key, yield)
		}
	}
}

// ascend finds its way down once, which is most of what a short range costs.
func (n *node) ascend(from, to []byte, key *[]byte, yield func(key, value []byte) bool) (more bool) {
	if !n.isLeaf() {
		for _, c := range n.children[n.childFor(from):] {
			if !c.ascend(from, to, key, yield) {
				return false
			}
			from = nil
		}
		return true
	}
	for at, _ := n.search(from); at < n.len(); at++ {
		_, value := n.entry(at)
		if *key = n.appendKey((*key)[:0], at); to != nil && bytes.Compare(*key, to) >= 0 || !yield(*key, value) {
			return false
		}
	}
	return true
}

// Backward is Range from its last entry to its first.
func (m *Map) Backward(from, to []byte) iter.Seq2[[]byte, []byte] {
	first, end := m.Ranks(from, to)
	return m.Between(first, end, true)
}

// Between is Range or Backward, by ranks.
func (m *Map) Between(first, end int, backward bool) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		for left := end - first; left > 0; {
			rank, step := end-left, 1
			if backward {
				rank, step = first+left-1, -1
			}
			for leaf, at := m.find(rank); left > 0 && at >= 0 && at < leaf.len(); left, at = left-1, at+step {
				_, value := leaf.entry(at)
				if key = leaf.appendKey(key[:0], at); !yield(key, value) {
					return
				}
			}
		}
	}
}

func (m *Map) find(rank int) (leaf *node, at int) {
	n := m.root
	for !n.isLeaf() {
		children := n.children
		for rank >= children[0].entries {
			rank, children = rank-children[0].entries, children[1:]
		}
		n = children[0].node
	}
	return n, rank
}
