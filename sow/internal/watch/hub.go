package watch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"penstock/internal/expr"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

// hub reads one table's feed for all of its watchers. It keeps nothing about
// rows: a watcher has a row exactly if that row matches its filter.
type hub struct {
	service *Service
	table   Table
	life    context.Context
	stop    context.CancelCauseFunc
	users   int // under the service's lock

	feed atomic.Pointer[index.Feed] // nil until the first member joins

	mu      sync.Mutex
	members []*member

	before, after query.Lens // the goroutine's own
}

// member is a watcher's place at one hub.
type member struct {
	watcher *Watcher
	hub     *hub
	filter  *expr.Expr
	// seen is the last batch that the watcher's snapshot holds.
	seen uint64
}

func newHub(service *Service, table Table) *hub {
	h := &hub{service: service, table: table}
	h.life, h.stop = context.WithCancelCause(context.Background())
	return h
}

// ended says why the hub takes no more members. It may still be draining its feed.
func (h *hub) ended() error {
	if feed := h.feed.Load(); feed != nil && h.life.Err() == nil {
		return feed.Err()
	}
	return context.Cause(h.life)
}

// join takes the snapshot under the lock, so no later change can pass unseen.
func (h *hub) join(m *member) (snapshot index.Snapshot, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.life.Err() != nil:
		err = context.Cause(h.life)
	case h.feed.Load() != nil:
		// In this order: a feed that is still open is of the snapshot's index, so their Seqs compare.
		if snapshot, err = h.table.Rows.Snapshot(); err == nil {
			err = h.ended()
		}
	default:
		var feed *index.Feed
		if snapshot, feed, err = h.table.Rows.Follow(maxFeedBytes); err == nil {
			h.feed.Store(feed)
			go h.run(feed)
		}
	}
	if err != nil {
		return index.Snapshot{}, err
	}
	m.seen = snapshot.Seq()
	h.members = append(h.members, m)
	return snapshot, nil
}

func (h *hub) leave(m *member) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if at := slices.Index(h.members, m); at >= 0 {
		h.members = slices.Delete(h.members, at, at+1)
	}
}

func (h *hub) run(feed *index.Feed) {
	defer feed.Close()
	err := h.follow(feed)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stop(err)
	for _, m := range h.members {
		m.watcher.End(&query.TableError{Table: h.table.Name, Err: err})
	}
}

func (h *hub) follow(feed *index.Feed) error {
	for {
		batch, err := feed.Next(h.life)
		if err != nil {
			return err
		}
		for i := range batch.Changes {
			if err := h.dispatch(batch.Seq, &batch.Changes[i]); err != nil {
				return err
			}
			h.service.shed()
		}
	}
}

func (h *hub) dispatch(batch uint64, change *index.Change) error {
	old, err := h.look(&h.before, change.Old)
	if err != nil {
		return err
	}
	now, err := h.look(&h.after, change.New)
	if err != nil {
		return err
	}
	// The rows are shared by every watcher that they concern.
	var row, before *version
	reason := index.ReasonMatch
	if change.New == "" {
		reason = change.Reason
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range h.members {
		had, has := glance(old, m.filter), glance(now, m.filter)
		if had == no && has == no || batch <= m.seen {
			continue
		}
		if row == nil {
			row, before = &version{row: cmp.Or(change.New, change.Tombstone, change.Old)}, &version{row: change.Old}
		}
		m.watcher.offer(pending{table: &h.table.Table, row: row, before: before, had: had, has: has, reason: reason})
	}
	return nil
}

// look gives nil for no row.
func (h *hub) look(lens *query.Lens, row index.Row) (*query.Lens, error) {
	if row == "" {
		return nil, nil
	}
	return lens, lens.Focus(h.life, &h.table.Table, row)
}

func glance(lens *query.Lens, filter *expr.Expr) match {
	if lens == nil {
		return no
	}
	switch matches, known := lens.Glance(filter); {
	case !known:
		return untested
	case matches:
		return yes
	}
	return no
}
