package sorted

import "iter"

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
	first, end := m.Ranks(from, to)
	return m.Between(first, end, false)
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
