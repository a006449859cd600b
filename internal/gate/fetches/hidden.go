package fetches

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/gate/filters"
)

// maxHiddenGaps bounds them over all readers.
const maxHiddenGaps = 1 << 18

// hiddenGaps remembers the gap at which each filtered reader stands in each partition, for
// the commits that come on its other connections. It is safe for any goroutine.
type hiddenGaps struct {
	// count lets a proxy with no filtered reader leave commits and heartbeats alone.
	count atomic.Int64

	mu       sync.Mutex
	byReader map[filters.Reader]map[topicPartition]hiddenGap
}

type hiddenGap struct {
	Gap
	filter  string
	expires time.Time
	// Which tombstones a table's reader is due depends on the rows that it holds. So a gap is not to be
	// used while two connections with one principal and client id have read the partition lately.
	conn        uint64
	sharedUntil time.Time
}

func (g *hiddenGaps) any() bool { return g.count.Load() > 0 }

// note replaces a reader's gap, which may be empty.
func (g *hiddenGaps) note(h *handler, at topicPartition, filter *filters.Filter, gap Gap, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	reader := h.reader.Reader()
	old, found := g.byReader[reader][at]
	switch {
	case found && old.conn != h.conn.ID() && filter.OnTable():
		old.sharedUntil = old.expires
	case found:
	case g.count.Load() >= maxHiddenGaps:
		return
	case g.count.Add(1) == 1:
		g.byReader = map[filters.Reader]map[topicPartition]hiddenGap{}
		time.AfterFunc(tailLifetime, g.sweep)
	}
	if g.byReader[reader] == nil {
		g.byReader[reader] = map[topicPartition]hiddenGap{}
	}
	g.byReader[reader][at] = hiddenGap{gap, filter.ID(), now.Add(tailLifetime), h.conn.ID(), old.sharedUntil}
}

// sweep comes again for as long as there are any.
func (g *hiddenGaps) sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, left := time.Now(), 0
	maps.DeleteFunc(g.byReader, func(_ filters.Reader, gaps map[topicPartition]hiddenGap) bool {
		maps.DeleteFunc(gaps, func(_ topicPartition, gap hiddenGap) bool { return now.After(gap.expires) })
		left += len(gaps)
		return len(gaps) == 0
	})
	if g.count.Store(int64(left)); left > 0 {
		time.AfterFunc(tailLifetime, g.sweep)
	}
}

func (g *hiddenGaps) partitionsOf(reader filters.Reader) []topicPartition {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.byReader[reader]))
}

// hiddenGap gives offsets that hold nothing for this connection's client.
func (h *handler) hiddenGap(at topicPartition, now time.Time) Gap {
	g, filter := &h.editor.hidden, h.reader.Decide(at.topic).Filter
	if filter == nil || filter.OnTable() && !h.member.steady(now) {
		return Gap{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if found := g.byReader[h.reader.Reader()][at]; found.filter == filter.ID() && now.Before(found.expires) && now.After(found.sharedUntil) {
		return found.Gap
	}
	return Gap{}
}
