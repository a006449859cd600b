// Package sorted is an ordered map of bytes to bytes, for millions of entries: a copy-on-write B+ tree
// whose pages hold no pointers for the collector to follow, and hold once what their keys begin with.
// One goroutine at a time may change or clone a Map. Any number may read one that none changes.
package sorted

import "slices"

const (
	// A page is split once it passes either.
	maxPageBytes, maxPageEntries = 4 << 10, 128
	nodeBytes, childBytes        = 96, 16
)

// Map is empty as its zero value. The bytes that it gives are for reading only, and only until it next changes.
type Map struct {
	root  *node
	len   int
	bytes int
	// owner marks the nodes that no clone shares.
	owner *byte
}

// node is a leaf, or else has one more child than keys. A child's keys are below the key of its position.
type node struct {
	page
	children []child
	owner    *byte
}

type child struct {
	*node
	entries int
}

func (n *node) isLeaf() bool { return n.children == nil }

func (n *node) bytes() int { return nodeBytes + n.page.bytes() + childBytes*cap(n.children) }

// childFor gives the position of the child that may have a key.
func (n *node) childFor(key []byte) int {
	at, found := n.search(key)
	if found {
		at++
	}
	return at
}

func (n *node) asChild() child {
	if n.isLeaf() {
		return child{n, n.len()}
	}
	whole := child{node: n}
	for _, c := range n.children {
		whole.entries += c.entries
	}
	return whole
}

// Len counts the entries.
func (m *Map) Len() int { return m.len }

// Bytes is the memory that the map takes.
func (m *Map) Bytes() int64 { return int64(m.bytes) }

// Clone costs the same whatever the map's size. Changes to either do not reach the other.
func (m *Map) Clone() *Map {
	m.owner = new(byte)
	return &Map{root: m.root, len: m.len, bytes: m.bytes, owner: new(byte)}
}

// Get gives a key's value.
func (m *Map) Get(key []byte) (value []byte, found bool) {
	n := m.root
	if n == nil {
		return nil, false
	}
	for !n.isLeaf() {
		n = n.children[n.childFor(key)].node
	}
	at, found := n.search(key)
	if found {
		_, value = n.entry(at)
	}
	return value, found
}

// own makes a node one that may be changed.
func (m *Map) own(link **node) *node {
	if shared := *link; shared.owner != m.owner {
		*link = &node{page{slices.Clone(shared.data), slices.Clone(shared.ends), shared.shared}, slices.Clone(shared.children), m.owner}
		m.bytes += (*link).bytes() - shared.bytes()
	}
	return *link
}

// Set copies a key and its value, neither of which may be bytes that the map gave.
func (m *Map) Set(key, value []byte) { m.Swap(key, value, nil) }

// Swap is Set, and appends to old the value that the key had, unless old is nil.
func (m *Map) Swap(key, value, old []byte) (_ []byte, found bool) {
	if m.root == nil {
		m.root, m.bytes = &node{owner: m.owner}, nodeBytes
	}
	if old, found = m.set(m.own(&m.root), key, value, old); !found {
		m.len++
	}
	if m.root.isTooLarge() {
		m.root = &node{children: []child{{m.root, m.len}}, owner: m.owner}
		m.bytes += m.root.bytes()
		m.split(m.root, 0)
	}
	return old, found
}

func (m *Map) set(n *node, key, value, old []byte) (_ []byte, found bool) {
	if !n.isLeaf() {
		at := n.childFor(key)
		c := &n.children[at]
		if old, found = m.set(m.own(&c.node), key, value, old); !found {
			c.entries++
		}
		if c.isTooLarge() {
			m.split(n, at)
		}
		return old, found
	}
	m.bytes -= n.bytes()
	at, found := n.search(key)
	if !found {
		n.insert(at, key, value)
	} else {
		old = n.appendValue(old, at)
		n.replace(at, key, value)
		n.shrink()
	}
	m.bytes += n.bytes()
	return old, found
}

func (n *node) appendValue(dst []byte, at int) []byte {
	if dst == nil {
		return nil
	}
	_, value := n.entry(at)
	return append(dst, value...)
}

func (n *node) shrink() {
	if n.len() > 0 && len(n.data) < cap(n.data)/2 {
		n.page = n.compact(0, n.len())
	}
}

func (n *node) isTooLarge() bool {
	return n.len() > maxPageEntries || len(n.data)-n.shared > maxPageBytes && (n.len() > 2 || n.isLeaf() && n.len() > 1)
}

// split halves a child, which the map owns.
func (m *Map) split(parent *node, at int) {
	left, right := parent.children[at].node, &node{owner: m.owner}
	m.bytes -= parent.bytes() + left.bytes()
	middle := left.len() / 2
	between := left.appendKey(nil, middle)
	if left.isLeaf() {
		right.page = left.compact(middle, left.len())
		between = between[:commonLength(between, left.appendKey(nil, middle-1))+1]
	} else {
		right.page, right.children = left.compact(middle+1, left.len()), slices.Clone(left.children[middle+1:])
		left.children = slices.Clone(left.children[:middle+1])
	}
	left.page = left.compact(0, middle)
	parent.insert(at, between, nil)
	parent.children[at] = left.asChild()
	parent.children = slices.Insert(parent.children, at+1, right.asChild())
	m.bytes += parent.bytes() + left.bytes() + right.bytes()
}

// Delete accepts a key that the map lacks.
func (m *Map) Delete(key []byte) { m.Take(key, nil) }

// Take is Delete, and appends to old the value that the key had, unless old is nil.
func (m *Map) Take(key, old []byte) (_ []byte, found bool) {
	if m.root == nil {
		return old, false
	}
	if old, found = m.take(m.own(&m.root), key, old); found {
		m.len--
	}
	for len(m.root.children) == 1 {
		m.root, m.bytes = m.root.children[0].node, m.bytes-m.root.bytes()
	}
	if m.len == 0 {
		m.root, m.bytes = nil, 0
	}
	return old, found
}

func (m *Map) take(n *node, key, old []byte) (_ []byte, found bool) {
	if !n.isLeaf() {
		at := n.childFor(key)
		if old, found = m.take(m.own(&n.children[at].node), key, old); found {
			n.children[at].entries--
			m.absorb(n, at)
		}
		return old, found
	}
	at, found := n.search(key)
	if found {
		m.bytes -= n.bytes()
		old = n.appendValue(old, at)
		n.remove(at)
		n.shrink()
		m.bytes += n.bytes()
	}
	return old, found
}

// absorb drops a child that is empty, and moves a leaf that is nearly so into a neighbour.
func (m *Map) absorb(parent *node, at int) {
	small, neighbour := parent.children[at], at-1
	if at == 0 {
		neighbour = 1
	}
	if small.entries > 0 {
		if !small.isLeaf() || neighbour == len(parent.children) || !small.fitsWith(parent.children[neighbour].node) {
			return
		}
		into := &parent.children[neighbour]
		m.own(&into.node)
		var key []byte
		for i := range small.len() {
			_, value := small.entry(i)
			key = small.appendKey(key[:0], i)
			m.set(into.node, key, value, nil)
		}
		into.entries += small.entries
	}
	m.bytes -= small.bytes()
	if parent.children = slices.Delete(parent.children, at, at+1); parent.len() > 0 {
		parent.remove(min(at, neighbour))
	}
}

// fitsWith counts the keys whole, since the two leaves may have nothing in common.
func (n *node) fitsWith(other *node) bool {
	return n.len() < maxPageEntries/8 && n.len()+other.len() < maxPageEntries*3/4 &&
		len(n.data)+n.shared*n.len()+len(other.data)+other.shared*other.len() < maxPageBytes*3/4
}
