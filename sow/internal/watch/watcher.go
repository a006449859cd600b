package watch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/internal/mergepatch"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/query"
)

// Options says what a watcher wants.
type Options struct {
	// Plan has a filter and a selection at most.
	Plan query.Plan
	// ChangesOnly leaves the snapshot empty.
	ChangesOnly bool
	Delta       bool
	Conflate    time.Duration
}

// Validate refuses what a watch cannot do.
func (o Options) Validate() error {
	const readsClock = "NOW() would change the result when nothing was written; put a time in its place, or watch a view that has a ttl"
	switch {
	case o.ChangesOnly && o.Delta:
		return failure.Parameterf("delta", "a delta needs the value that it changes; leave out snapshot=false")
	case o.Plan.Filter.Uses().Now:
		return failure.Parameterf("filter", readsClock)
	case o.Plan.Select.Uses().Now:
		return failure.Parameterf("select", readsClock)
	}
	return nil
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
	service     *Service
	options     Options
	ctx         context.Context
	cancel      context.CancelCauseFunc
	subscribers []*subscriber
	backlog     backlog
	// costly is true once a fanout has left a test to this watcher.
	costly atomic.Bool

	tables []string
	// pin and snapshots are held until the rows have been shown.
	pin       *query.Pin
	snapshots []query.Source

	turns         *query.Turns
	before, after *query.Evaluator
	patch         []byte
}

// end stops the watch, from any goroutine. It must still be closed.
func (w *Watcher) end(cause error) {
	// In this order, the reader cannot take an empty backlog for a quiet table.
	w.cancel(cause)
	w.backlog.close()
}

// Close frees what the watch holds. It is called once.
func (w *Watcher) Close() {
	if cause := context.Cause(w.ctx); EndReason(cause) == endSlow {
		w.service.slow.Inc()
		w.service.logger.Warn("a watcher was cut off", zap.Strings("tables", w.tables), zap.Error(cause))
	}
	w.pin.Release()
	w.end(context.Canceled)
	w.service.leave(w)
}

const endSlow = "slow"

// EndReason names the kind of an error that ended a watch.
func EndReason(err error) string {
	switch {
	case errors.Is(err, errSlow), errors.Is(err, index.ErrBehind):
		return endSlow
	case errors.Is(err, indexer.ErrRebuilt):
		return "rebuilt"
	case errors.Is(err, indexer.ErrDropped):
		return "dropped"
	case errors.Is(err, indexer.ErrStopped):
		return "stopped"
	}
	return "unavailable"
}

// Snapshot shows the rows that match. Call it once, before Next.
func (w *Watcher) Snapshot(visit func(query.Record) error) error {
	defer w.pin.Release()
	snapshots := w.snapshots
	w.snapshots = nil
	return w.pin.Run(w.ctx, &w.options.Plan, snapshots, visit)
}

func (w *Watcher) enqueue(p pending) {
	if p.had == no || p.had == yes && !w.options.Delta {
		p.before = nil
	}
	if p.had == untested || p.has == untested {
		w.costly.Store(true)
	}
	limit := int64(maxBacklogBytes)
	if w.costly.Load() {
		limit = maxFeedBytes // it is given changes that will not match, so it may fall as far behind as a fanout
	}
	if waiting := w.backlog.add(p); waiting > limit && w.options.Conflate == 0 {
		w.end(failure.Unavailablef("%w: over %d MiB of changes awaited it; read faster, narrow or simplify the filter, or ask for conflate",
			errSlow, limit>>20))
	}
}

// Next shows visit the changes that are ready, and returns when there is no other,
// or a turn has run out. It waits for the first, and shows none if idle fires before that.
func (w *Watcher) Next(idle <-chan time.Time, visit func(Change) error) error {
	defer w.turns.Release()
	for shown := false; ; {
		p, found, due := w.backlog.take()
		if w.ctx.Err() != nil {
			return context.Cause(w.ctx)
		}
		if found {
			concerns, err := w.deliver(p, visit)
			if shown = shown || concerns; err != nil {
				return err
			}
			if !w.turns.MustYield() {
				continue
			}
			due = time.Now() // more may be ready
		}
		if err := w.turns.Yield(); err != nil || shown || !w.await(idle, due) {
			return err
		}
	}
}

// deliver reports whether the change is one for this watcher.
func (w *Watcher) deliver(p pending, visit func(Change) error) (_ bool, err error) {
	if p.had, err = w.test(p.had, p.table, p.before); err != nil {
		return false, err
	}
	if p.has, err = w.test(p.has, p.table, p.row); err != nil || p.had == no && p.has == no {
		return false, err
	}
	change, err := w.changeOf(p)
	if err != nil {
		return false, err
	}
	if !w.turns.MustDefer() {
		return true, visit(change)
	}
	removed, delta := change.Removed, change.Delta
	w.turns.SendLater(change.Record, func(record query.Record) error { return visit(Change{record, removed, delta}) })
	return true, nil
}

func (w *Watcher) test(known match, table *query.Table, v *sharedRow) (match, error) {
	if known != untested {
		return known, nil
	}
	if matches, err := w.after.Matches(table, v.row, w.options.Plan.Filter); err != nil || !matches {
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
	case <-w.ctx.Done():
	}
	return true
}

func (w *Watcher) changeOf(p pending) (Change, error) {
	if p.has == no {
		return Change{Record: query.Record{Table: p.table.Name, Row: p.row.row}, Removed: p.reason}, nil
	}
	record, err := w.after.Project(p.table, p.row.row, w.options.Plan.Select)
	if err != nil || p.had == no || !w.options.Delta || !record.IsJSON {
		return Change{Record: record}, err
	}
	before, err := w.before.Project(p.table, p.before.row, w.options.Plan.Select)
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
