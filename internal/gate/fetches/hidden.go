package fetches

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/gate/filters"
)

const (
	// maxHiddenGaps bounds them over all readers.
	maxHiddenGaps = 1 << 18
	// firstFetchTime is ample from a member's OffsetFetch to its first records, and less than tailLifetime.
	firstFetchTime = 10 * time.Second
)

// hiddenGaps remembers the gap at which each filtered reader stands in each partition, for
// the commits that come on its other connections. It is safe for any goroutine.
type hiddenGaps struct {
	// count lets a proxy with no filtered reader leave commits and heartbeats alone.
	count atomic.Int64

	mu       sync.Mutex
	byReader map[filters.Reader]map[topicPartition]hiddenGap
}

// A hiddenGap holds nothing for any reader with that filter. But on a table, which tombstones a reader
// is due depends on the rows that it holds, and nothing on the wire says which group a fetch is for.
type hiddenGap struct {
	Gap
	filter  string
	expires time.Time
	// sharedUntil is set once two connections with one principal and client id have read a table's partition.
	conn        uint64
	sharedUntil time.Time
	snapshot    snapshotRead
}

// snapshotRead is the last snapshot of a partition on one connection. What that left out may be the removal of a row that another reader holds.
type snapshotRead struct {
	end   int64
	began time.Time
}

func (g *hiddenGaps) any() bool { return g.count.Load() > 0 }

// note replaces a reader's gap, which may be empty. One that came with no records continues the
// last, though that was on another connection, as it is after a leader has moved.
func (g *hiddenGaps) note(h *handler, at topicPartition, filter *filters.Filter, snapshot Snapshot, gap Gap, alone bool, now time.Time) {
	if snapshot != nil && h.snapshotsRead[at].end != snapshot.End() {
		if h.snapshotsRead == nil {
			h.snapshotsRead = map[topicPartition]snapshotRead{} // as many as the tables have partitions
		}
		h.snapshotsRead[at] = snapshotRead{snapshot.End(), now}
	}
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
	next := hiddenGap{gap, filter.ID(), now.Add(tailLifetime), h.conn.ID(), old.sharedUntil, h.snapshotsRead[at]}
	if alone && old.filter == next.filter && now.Before(old.expires) && old.touches(gap.From) {
		if next.Gap = gap.after(old.Gap); old.snapshot.end > next.snapshot.end {
			next.snapshot = old.snapshot
		}
	}
	g.byReader[reader][at] = next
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
	found := g.byReader[h.reader.Reader()][at]
	if found.filter != filter.ID() || now.After(found.expires) || now.Before(found.sharedUntil) {
		return Gap{}
	}
	// The snapshot is this member's own, or older, only if the member has begun with nothing and nobody else has read since.
	if started, fresh := h.uncommitted[at]; !fresh || found.snapshot.began.Sub(started) > firstFetchTime || !found.sharedUntil.IsZero() {
		found.From = max(found.From, found.snapshot.end)
	}
	return found.Gap
}

// noteUncommitted follows a member that is told that its group has no offset in a table's partition.
func (h *handler) noteUncommitted(at topicPartition, now time.Time) {
	if h.uncommitted == nil || len(h.uncommitted) >= maxGaps {
		h.uncommitted = map[topicPartition]time.Time{}
	}
	if _, known := h.uncommitted[at]; !known {
		h.uncommitted[at] = now
	}
}
