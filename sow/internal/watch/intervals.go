package watch

import "math/rand/v2"

// intervals finds the ranges that hold a key. It is a treap by their beginnings, in which
// each node knows how far the ranges below it reach.
type intervals struct {
	root  *interval
	added uint64
}

// interval is the keys from from up to, and without, to.
type interval struct {
	from, to, reach string
	group           *group
	// number tells apart those that begin alike.
	number, priority uint64
	left, right      *interval
}

func (t *intervals) add(from, to string, g *group) *interval {
	t.added++
	n := &interval{from: from, to: to, reach: to, group: g, number: t.added, priority: rand.Uint64()}
	before, after := t.root.split(n)
	t.root = before.join(n).join(after)
	return n
}

func (t *intervals) remove(n *interval) {
	before, after := t.root.split(n)
	t.root = before.join(after)
}

// split gives the nodes before and after at, and leaves that out.
func (n *interval) split(at *interval) (before, after *interval) {
	switch {
	case n == nil:
		return nil, nil
	case n == at:
		return n.left, n.right
	case n.from < at.from || n.from == at.from && n.number < at.number:
		n.right, after = n.right.split(at)
		return n.measured(), after
	}
	before, n.left = n.left.split(at)
	return before, n.measured()
}

// join takes nodes that all come after n's.
func (n *interval) join(after *interval) *interval {
	switch {
	case n == nil:
		return after
	case after == nil:
		return n
	case n.priority > after.priority:
		n.right = n.right.join(after)
		return n.measured()
	}
	after.left = n.join(after.left)
	return after.measured()
}

func (n *interval) measured() *interval {
	n.reach = n.to
	for _, child := range [...]*interval{n.left, n.right} {
		if child != nil {
			n.reach = max(n.reach, child.reach)
		}
	}
	return n
}

func (n *interval) find(key []byte, visit func(*group)) {
	for ; n != nil && string(key) < n.reach; n = n.right {
		if n.left.find(key, visit); string(key) < n.from {
			return
		}
		if string(key) < n.to {
			visit(n.group)
		}
	}
}
