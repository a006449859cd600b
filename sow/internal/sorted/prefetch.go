package sorted

import (
	"bytes"
	"runtime"
)

// CacheLine is how many bytes the processor reads at a time.
const CacheLine = 64

// Prefetch brings the pages of up to 64 keys into the processor's caches, all at once, which is several times as
// quick as one by one. It shows found the values of those that the map has, and perhaps of others like them.
func (m *Map) Prefetch(keys [][]byte, found func(value []byte)) {
	if m.root == nil {
		return
	}
	nodes := make([]*node, 0, 64)
	for range keys {
		nodes = append(nodes, m.root)
	}
	for len(nodes) > 0 && !nodes[0].isLeaf() {
		for i, n := range nodes {
			nodes[i] = n.children[n.childFor(keys[i])].node
		}
		sum := 0
		for _, n := range nodes {
			sum += n.shared + len(n.data) + len(n.children)
		}
		runtime.KeepAlive(sum)
	}
	// The leaves are searched side by side, a step of each in turn.
	low, high := make([]int, 64)[:len(nodes)], make([]int, 64)[:len(nodes)]
	for i, n := range nodes {
		high[i] = n.len()
	}
	for open := true; open; {
		sum := 0
		for i, n := range nodes {
			if low[i] < high[i] {
				sum += int(n.ends[(low[i]+high[i])/2])
			}
		}
		for i, n := range nodes {
			if low[i] < high[i] {
				sum += int(n.data[n.start((low[i]+high[i])/2)]) + int(n.data[0])
			}
		}
		runtime.KeepAlive(sum)
		open = false
		for i, n := range nodes {
			if low[i] >= high[i] {
				continue
			}
			middle := (low[i] + high[i]) / 2
			rest, value := n.entry(middle)
			switch order := bytes.Compare(rest, keys[i][min(n.shared, len(keys[i])):]); {
			case order < 0:
				low[i] = middle + 1
			case order > 0:
				high[i] = middle
			default:
				found(value)
				high[i] = low[i]
			}
			open = open || low[i] < high[i]
		}
	}
}
