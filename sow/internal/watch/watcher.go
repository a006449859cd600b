package watch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/internal/expr"
	"penstock/internal/mergepatch"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/query"
)

// Options says what a watcher wants.
type Options struct {
	// Plan has an order, an offset and a limit only for a page.
	Plan query.Plan
	// Restrictions come before the plan, and must stay open while the watcher does.
	Restrictions query.Restrictions
	// Page keeps the reader's rows equal to the plan's answer.
	Page bool
	// ChangesOnly leaves the snapshot empty.
	ChangesOnly bool
	Delta       bool
	Conflate    time.Duration
	// Request tells the plan from any other, and LastID is the id that the reader has, if any.
	Request, LastID string
}

// Validate refuses what a watch cannot do.
func (o Options) Validate() error {
	const readsClock = "NOW() would change the result when nothing was written; put a time in its place, or watch a view that has a ttl"
	switch plan := o.Plan; {
	case o.ChangesOnly && o.Delta:
		return failure.Parameterf("delta", "a delta needs the value that it changes; leave out snapshot=false")
	case plan.Filter.Uses().Now:
		return failure.Parameterf("filter", readsClock)
	case plan.Select.Uses().Now:
		return failure.Parameterf("select", readsClock)
	case slices.ContainsFunc(plan.Order, func(term expr.Term) bool { return term.Expr.Uses().Now }):
		return failure.Parameterf("order_by", readsClock)
	case !o.Page:
	case plan.Limit < 1 || plan.Limit > maxPageRows:
		return failure.Parameterf("limit", "a watch with order_by, offset or limit is a live page, which needs a limit of 1 to %d", maxPageRows)
	case plan.Offset > maxPageEnd-plan.Limit:
		return failure.Parameterf("offset", "a live page must end within the first %d rows; narrow the filter, or reverse the order", maxPageEnd)
	case o.ChangesOnly:
		return failure.Parameterf("snapshot", "a live page's changes need the rows that they move; leave out snapshot=false")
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
	// On a page, the row is taken out at From and then put in at To. Either may be Nowhere.
	From, To int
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
	snapshots []index.Snapshot
	page      *page // nil for a watch of all rows that match

	request digest
	reset   *Reset
	// missed has, for each table, the keys that were written since the reader's id.
	missed []map[string]index.Row
	// The reader has every change up to shown, and with the present batch up to reached.
	shown, reached []*position
	inBatch        bool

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
	if w.releaseSnapshots(); w.page != nil {
		w.service.pagesBytes.Add(-w.page.charged)
	}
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

func (w *Watcher) releaseSnapshots() {
	if w.pin != nil {
		w.pin.Release()
	}
	w.snapshots, w.missed = nil, nil
}

func (w *Watcher) sources() (sources []query.Source) {
	for i, snapshot := range w.snapshots {
		sources = append(sources, query.Stored(w.subscribers[i].fanout.table.Table, snapshot))
		sources[i].Restriction = w.subscribers[i].restriction
	}
	return sources
}

// Snapshot shows the rows that match. Call it once, before Next.
func (w *Watcher) Snapshot(visit func(query.Record) error) error {
	defer w.releaseSnapshots()
	defer w.turns.Release()
	switch {
	case w.page != nil:
		return w.page.showAll(visit)
	case w.options.ChangesOnly:
		return nil
	}
	return w.pin.Run(w.ctx, &w.options.Plan, w.sources(), visit)
}

func (w *Watcher) enqueue(p pending) {
	if p.had == no || p.had == yes && !w.options.Delta || w.page != nil {
		p.before = nil
	}
	if p.had == untested || p.has == untested {
		w.costly.Store(true)
	}
	limit := int64(maxBacklogBytes)
	if w.costly.Load() {
		limit = maxFeedBytes // it is given changes that will not match, so it may fall as far behind as a fanout
	}
	switch waiting := w.backlog.add(p); {
	case waiting <= limit || w.backlog.conflates:
	case w.page != nil:
		w.backlog.skip()
	default:
		w.end(failure.Unavailablef("%w: over %d MiB of changes awaited it; read faster, narrow or simplify the filter, or ask for conflate",
			errSlow, limit>>20))
	}
}

// Next shows visit a batch of changes, or a part of one if a turn has run out and this is no page.
// It waits for the first, and shows none if idle fires before that.
func (w *Watcher) Next(idle <-chan time.Time, visit func(Change) error) error {
	defer w.turns.Release()
	for timedOut := false; ; {
		busy, due := w.inBatch, time.Time{}
		if !busy {
			busy, due = w.beginBatch()
		}
		if w.ctx.Err() != nil {
			return context.Cause(w.ctx)
		}
		if busy {
			if shown, err := w.showBatch(visit); err != nil || shown {
				return err
			}
			due = time.Now() // more may be ready
		} else if due.IsZero() {
			copy(w.shown, w.reached)
		}
		if timedOut {
			return nil
		}
		timedOut = !w.await(idle, due)
	}
}

// beginBatch reads the positions first, so that no change before them is left out of the batch.
func (w *Watcher) beginBatch() (begun bool, due time.Time) {
	for i, sub := range w.subscribers {
		w.reached[i] = sub.position()
	}
	if w.page == nil {
		return w.backlog.beginBatch(nil)
	}
	// A page takes whole change sets, since no query sees a part of one.
	return w.backlog.beginBatch(func(p pending) bool { return p.seq > w.reached[p.sub.number].seq })
}

// showBatch reports whether any change was one for this watcher.
func (w *Watcher) showBatch(visit func(Change) error) (shown bool, _ error) {
	if w.page != nil {
		defer w.turns.Release()
		if err := cmp.Or(w.page.advance(), context.Cause(w.ctx)); err != nil {
			return false, err
		}
		return w.page.showChanges(visit)
	}
	for w.inBatch = true; w.inBatch && !w.turns.MustYield(); {
		p, found := w.backlog.take()
		if w.ctx.Err() != nil {
			return false, context.Cause(w.ctx)
		}
		if w.inBatch = found; found {
			concerns, err := w.deliver(p, visit)
			if shown = shown || concerns; err != nil {
				return false, err
			}
		}
	}
	err := w.turns.Yield()
	if err == nil && !w.inBatch {
		copy(w.shown, w.reached)
	}
	return shown, err
}

// deliver reports whether the change is one for this watcher.
func (w *Watcher) deliver(p pending, visit func(Change) error) (_ bool, err error) {
	old, had, err := w.test(p.had, p.sub, p.before)
	if err != nil {
		return false, err
	}
	row, has, err := w.test(p.has, p.sub, p.row)
	if err != nil || !had && !has {
		return false, err
	}
	if !has {
		return true, w.send(Change{Record: query.Record{Table: p.sub.fanout.table.Name, Row: p.row.row}, Removed: p.reason}, visit)
	}
	change, err := w.update(p.sub, row, old)
	if err != nil {
		return false, err
	}
	return true, w.send(change, visit)
}

func (w *Watcher) send(change Change, visit func(Change) error) error {
	if !w.turns.MustDefer() {
		return visit(change)
	}
	removed, delta, from, to := change.Removed, change.Delta, change.From, change.To
	w.turns.SendLater(change.Record, func(record query.Record) error { return visit(Change{record, removed, delta, from, to}) })
	return nil
}

func (w *Watcher) yieldIfDue() error {
	if !w.turns.MustYield() {
		return nil
	}
	return w.turns.Yield()
}

// test settles whether the reader has a row, and gives it as the reader sees it. stored may be nil if that is known.
func (w *Watcher) test(known match, sub *subscriber, stored *sharedRow) (row index.Row, has bool, err error) {
	switch {
	case known == no || stored == nil:
		return "", known == yes, nil
	case known == yes:
		return stored.row, true, nil
	}
	if row, err = w.after.Show(&sub.fanout.table.Table, sub.restriction, stored.row); row == "" {
		return "", false, err
	}
	if has, err = w.after.Matches(&sub.fanout.table.Table, row, w.options.Plan.Filter); err != nil || !has {
		return "", false, err
	}
	return row, true, nil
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

// update is the change that gives a reader a row, in place of old unless that is empty.
func (w *Watcher) update(sub *subscriber, row, old index.Row) (Change, error) {
	table := &sub.fanout.table.Table
	record, err := w.after.Project(table, row, w.options.Plan.Select)
	if err != nil || old == "" || !w.options.Delta || !record.IsJSON {
		return Change{Record: record}, err
	}
	before, err := w.before.Project(table, old, w.options.Plan.Select)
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
