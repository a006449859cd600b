package fetch

import (
	"context"
	"errors"
	"sync"

	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/proxy"
	"penstock/sow/internal/indexer"
)

// maxCursors bounds what one connection can make the proxy remember. Further
// partitions are read from the real topic.
const maxCursors = 1 << 16

const noOffset = -1

type tablePartition struct {
	table  *indexer.Indexer
	number int32
}

// cursor is one connection's position in one partition of a table.
type cursor struct {
	tablePartition
	// offset is where the client is expected next: the only one that pin serves.
	offset int64
	pin    *pin
	// filter is the client's, or nil.
	filter *filters.Filter
}

// reader is one connection's cursors.
type reader struct {
	server  *Server
	conn    *proxy.Conn
	topics  *topics
	cursors map[tablePartition]*cursor
	holders map[topicPartition]*holder
	// starting may have just come to the beginning of their partitions.
	starting []*cursor
	// stopWaiting is set while a request is parked for their snapshots.
	stopWaiting context.CancelFunc
	// unread have come to the end of what was read from disk, and reading is set while a request is parked for more.
	unread  []*cursor
	reading bool
	// lent has the buffers of the reply in hand.
	lent []*[]byte
}

func (r *reader) Locate(topic string, partition int32, offset int64, filter *filters.Filter) fetches.Snapshot {
	var h *holder
	if at := (topicPartition{topic, partition}); filter != nil && filter.OnTable() {
		h = r.holderOf(at, filter)
	} else if r.dropHolder(at); filter != nil {
		return nil
	}
	c, arrived := r.move((*r.topics)[topic], partition, offset)
	if c != nil {
		// A snapshot is for one filter. One that has yet to begin is taken again.
		if log := c.pin.current(); log != nil && !showSame(c.filter, filter) {
			c.pin.release(outcomeAbandoned)
			c.pin, arrived = nil, offset == log.Start
		}
		c.filter = filter
	}
	if arrived {
		r.starting = append(r.starting, c)
		return nil
	} else if c != nil {
		if log := c.pin.current(); log != nil {
			if log.OnDisk && h == nil && !c.pin.ahead.has(offset) && offset < log.End {
				r.unread = append(r.unread, c)
			}
			return snapshot{reader: r, cursor: c, pin: c.pin, log: log, holder: h}
		}
	}
	if h != nil {
		h.expect(offset)
	}
	return nil
}

func showSame(a, b *filters.Filter) bool { return a == b || a != nil && b != nil && a.ID() == b.ID() }

func (r *reader) Preparing() bool {
	if current := r.server.topics.Load(); current != r.topics {
		r.topics = current
		r.forgetOtherTables()
	}
	if r.starting != nil {
		r.pinWhenCurrent(r.starting)
	} else if r.unread != nil {
		r.readDisk(r.unread)
	}
	r.starting, r.unread = nil, nil
	return r.stopWaiting != nil || r.reading
}

func (r *reader) Close() {
	if r.stopWaiting != nil {
		r.stopWaiting()
	}
	for _, c := range r.cursors {
		c.pin.release(outcomeAbandoned)
	}
	for _, h := range r.holders {
		h.end()
	}
}

// move notes that the client fetches at an offset, and reports whether it may
// have just arrived at the beginning, so that a snapshot should be looked for.
func (r *reader) move(topic Topic, partition int32, offset int64) (c *cursor, arrived bool) {
	at := tablePartition{topic.Table, partition}
	c, known := r.cursors[at]
	if !known {
		if topic.Table == nil || len(r.cursors) >= maxCursors {
			return nil, false
		}
		if r.cursors == nil {
			r.cursors = map[tablePartition]*cursor{}
		}
		c = &cursor{tablePartition: at, offset: noOffset}
		r.cursors[at] = c
	}
	if c.offset == offset {
		return c, false
	}
	c.pin.release(outcomeAbandoned)
	// A client that reads on to where the log now starts holds earlier rows, and
	// needs the tombstones that a snapshot leaves out.
	readsOn := c.offset != noOffset && offset > c.offset
	c.offset, c.pin = offset, nil
	start, end := topic.Table.Index().Span(partition)
	// A user's own topic may have been truncated since the index last heard.
	return c, offset == start && !readsOn || !known && !topic.Maintained && offset > start && offset < end
}

// pinWhenCurrent lets the tables catch up, so that a write that was acknowledged
// before the consumer started is in its snapshot, and then pins those cursors
// that are at the beginning. The request stays parked meanwhile.
func (r *reader) pinWhenCurrent(starting []*cursor) {
	ctx, cancel := context.WithTimeout(context.Background(), r.server.limits.SyncWait)
	r.stopWaiting = cancel
	filterOf := make([]*filters.Filter, len(starting))
	for i, c := range starting {
		filterOf[i] = c.filter
	}
	go func() {
		defer cancel()
		r.server.sync(ctx, starting)
		logs := make([]*indexer.Log, len(starting))
		for i, c := range starting {
			logs[i] = logFor(c.table, c.number, filterOf[i])
		}
		r.conn.Resume(func() {
			r.stopWaiting = nil
			for i, c := range starting {
				if log := logs[i]; log == nil {
					r.server.metrics.count(outcomeNotReady)
				} else if c.pin == nil && c.offset == log.Start && log.Start < log.End {
					c.pin = r.server.pin(log)
				}
			}
		})
	}()
}

// sync gives up quietly: an older snapshot is followed by more updates, and a
// table that is not ready has none.
func (s *Server) sync(ctx context.Context, starting []*cursor) {
	var syncs sync.WaitGroup
	begun := map[*indexer.Indexer]bool{}
	for _, c := range starting {
		if begun[c.table] {
			continue
		}
		begun[c.table] = true
		syncs.Go(func() {
			if errors.Is(c.table.Sync(ctx), context.DeadlineExceeded) {
				s.metrics.waitTimeouts.Inc()
			}
		})
	}
	syncs.Wait()
}

func (r *reader) Serving() bool {
	for _, c := range r.cursors {
		if c.pin.current() != nil {
			return true
		}
	}
	return false
}

// forgetOtherTables drops the cursors of tables that are no longer served.
func (r *reader) forgetOtherTables() {
	current := map[*indexer.Indexer]bool{}
	for _, topic := range *r.topics {
		current[topic.Table] = true
	}
	for at, c := range r.cursors {
		if !current[at.table] {
			c.pin.release(outcomeAbandoned)
			delete(r.cursors, at)
		}
	}
}
