package watch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"penstock/internal/expr"
	"penstock/internal/expr/mergepatch"
	"penstock/internal/wake"
	"penstock/sow/internal/query"
)

// Options says what a watcher wants. Filter must give the same answer for a row
// each time, and Select the same value. Either may be nil.
type Options struct {
	Filter   *expr.Expr
	Select   *expr.Projection
	Delta    bool
	Conflate time.Duration
}

// Change is a row that the watcher should put in place, or remove.
type Change struct {
	// Record has no value in a removal, and its row is then the record that caused it.
	query.Record
	// Removed is the reason for a removal, and otherwise empty.
	Removed string
	// Delta is set if the value is a merge patch on the one before.
	Delta bool
}

// Watcher is one reader's watch.
type Watcher struct {
	service *Service
	options Options
	life    context.Context
	end     context.CancelCauseFunc
	members []*member
	backlog backlog
	// costly is true once a hub has left a test to this watcher.
	costly atomic.Bool

	share         *query.Share
	before, after *query.Lens
	patch         []byte
}

func newWatcher(ctx context.Context, service *Service, limits *query.Limits, options Options) *Watcher {
	w := &Watcher{service: service, options: options}
	w.backlog = backlog{total: &service.total, conflate: options.Conflate, ready: wake.New()}
	w.life, w.end = context.WithCancelCause(ctx)
	w.share = limits.NewShare(w.life)
	w.before, w.after = w.share.NewLens(), w.share.NewLens()
	return w
}

// Life ends with the watch, and has the reason as its cause.
func (w *Watcher) Life() context.Context { return w.life }

// End stops the watch, from any goroutine. It must still be closed.
func (w *Watcher) End(cause error) {
	// In this order, the reader cannot take an empty backlog for a quiet table.
	w.end(cause)
	w.backlog.close()
}

// Close is called once.
func (w *Watcher) Close() {
	w.End(context.Canceled)
	w.service.leave(w)
}

func (w *Watcher) offer(p pending) {
	if p.had == no || p.had == yes && !w.options.Delta {
		p.before = nil
	}
	if p.had == untested || p.has == untested {
		w.costly.Store(true)
	}
	limit := int64(maxBacklogBytes)
	if w.costly.Load() {
		limit = maxFeedBytes // it is given changes that will not match, so it may fall as far behind as a hub
	}
	if waiting := w.backlog.add(p); waiting > limit && w.options.Conflate == 0 {
		w.End(fmt.Errorf("%w: over %d MiB of changes awaited it; read faster, narrow or simplify the filter, or ask for conflate",
			ErrSlow, limit>>20))
	}
}

// Next shows visit the changes that are ready, and returns when there is no other,
// or a turn has run out. It waits for the first, and shows none if idle fires before that.
func (w *Watcher) Next(idle <-chan time.Time, visit func(Change) error) error {
	defer w.share.Release()
	for shown := false; ; {
		p, found, due := w.backlog.take()
		if w.life.Err() != nil {
			return context.Cause(w.life)
		}
		if found {
			concerns, err := w.show(p, visit)
			if shown = shown || concerns; err != nil {
				return err
			}
			if !w.share.Overdue() {
				continue
			}
			due = time.Now() // more may be ready
		}
		if err := w.share.Rest(); err != nil || shown || !w.await(idle, due) {
			return err
		}
	}
}

// show reports whether the change is one for this watcher.
func (w *Watcher) show(p pending, visit func(Change) error) (_ bool, err error) {
	if p.had, err = w.test(p.had, p.table, p.before); err != nil {
		return false, err
	}
	if p.has, err = w.test(p.has, p.table, p.row); err != nil || p.had == no && p.has == no {
		return false, err
	}
	change, err := w.describe(p)
	if err != nil {
		return false, err
	}
	if !w.share.Busy() {
		return true, visit(change)
	}
	removed, delta := change.Removed, change.Delta
	w.share.SendLater(change.Record, func(record query.Record) error { return visit(Change{record, removed, delta}) })
	return true, nil
}

func (w *Watcher) test(known match, table *query.Table, v *version) (match, error) {
	if known != untested {
		return known, nil
	}
	if matches, err := w.after.Matches(table, v.row, w.options.Filter); err != nil || !matches {
		return no, err
	}
	return yes, nil
}

func (w *Watcher) await(idle <-chan time.Time, due time.Time) bool {
	var timer <-chan time.Time
	if !due.IsZero() {
		timer = time.After(time.Until(due))
	}
	select {
	case <-idle:
		return false
	case <-timer:
	case <-w.backlog.ready:
	case <-w.life.Done():
	}
	return true
}

func (w *Watcher) describe(p pending) (Change, error) {
	if p.has == no {
		return Change{Record: query.Record{Table: p.table.Name, Row: p.row.row}, Removed: p.reason}, nil
	}
	record, err := w.after.Show(p.table, p.row.row, w.options.Select)
	if err != nil || p.had == no || !w.options.Delta || !record.IsJSON {
		return Change{Record: record}, err
	}
	before, err := w.before.Show(p.table, p.before.row, w.options.Select)
	if err != nil || !before.IsJSON {
		return Change{Record: record}, err
	}
	// A patch cannot set a field to null, so such a value goes whole.
	patch, exact, err := mergepatch.Diff(w.patch[:0], before.Value, record.Value)
	if exact = exact && err == nil; exact {
		w.patch, record.Value = patch, patch
	}
	return Change{Record: record, Delta: exact}, nil
}
