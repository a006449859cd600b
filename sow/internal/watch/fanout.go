package watch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"penstock/internal/expr"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/rowheader"
)

// fanout reads one table's feed for all of its watchers. It keeps nothing about
// rows: a watcher has a row exactly if that row matches its filter.
type fanout struct {
	service *Service
	table   Table
	ctx     context.Context
	stop    context.CancelCauseFunc
	users   int // under the service's lock

	feed atomic.Pointer[index.Feed] // nil until the first subscriber joins

	mu          sync.Mutex
	subscribers []*subscriber

	before, after query.Evaluator // the goroutine's own
}

// subscriber is a watcher's subscription to one fanout.
type subscriber struct {
	watcher *Watcher
	fanout  *fanout
	filter  *expr.Expr
	// snapshotSeq is the last change set that the watcher's snapshot holds.
	snapshotSeq uint64
}

func newFanout(service *Service, table Table) *fanout {
	f := &fanout{service: service, table: table}
	f.ctx, f.stop = context.WithCancelCause(context.Background())
	return f
}

// ended says why the fanout takes no more subscribers. It may still be draining its feed.
func (f *fanout) ended() error {
	if feed := f.feed.Load(); feed != nil && f.ctx.Err() == nil {
		return feed.Err()
	}
	return context.Cause(f.ctx)
}

// subscribe takes the snapshot under the lock, so no later change can pass unseen.
func (f *fanout) subscribe(sub *subscriber) (snapshot index.Snapshot, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ctx.Err() != nil:
		err = context.Cause(f.ctx)
	case f.feed.Load() != nil:
		// In this order: a feed that is still open is of the snapshot's index, so their Seqs compare.
		if snapshot, err = f.table.Rows.Snapshot(); err == nil {
			err = f.ended()
		}
	default:
		var feed *index.Feed
		if snapshot, feed, err = f.table.Rows.Follow(maxFeedBytes); err == nil {
			f.feed.Store(feed)
			go f.run(feed)
		}
	}
	if err != nil {
		return index.Snapshot{}, err
	}
	sub.snapshotSeq = snapshot.Seq()
	f.subscribers = append(f.subscribers, sub)
	return snapshot, nil
}

func (f *fanout) unsubscribe(sub *subscriber) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := slices.Index(f.subscribers, sub); at >= 0 {
		f.subscribers = slices.Delete(f.subscribers, at, at+1)
	}
}

func (f *fanout) run(feed *index.Feed) {
	defer feed.Close()
	err := f.follow(feed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stop(err)
	for _, sub := range f.subscribers {
		sub.watcher.end(&failure.Unreadable{Table: f.table.Name, Err: err})
	}
}

func (f *fanout) follow(feed *index.Feed) error {
	for {
		set, err := feed.Next(f.ctx)
		if err != nil {
			return err
		}
		for i := range set.Changes {
			if err := f.dispatch(set.Seq, &set.Changes[i]); err != nil {
				return err
			}
			f.service.endSlowest()
		}
	}
}

func (f *fanout) dispatch(seq uint64, change *index.Change) error {
	old, err := f.load(&f.before, change.Old)
	if err != nil {
		return err
	}
	now, err := f.load(&f.after, change.New)
	if err != nil {
		return err
	}
	// The rows are shared by every watcher that they concern.
	var row, before *sharedRow
	reason := rowheader.Match
	if change.New == "" {
		reason = change.Reason
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, sub := range f.subscribers {
		had, has := tryMatch(old, sub.filter), tryMatch(now, sub.filter)
		if had == no && has == no || seq <= sub.snapshotSeq {
			continue
		}
		if row == nil {
			row, before = &sharedRow{row: cmp.Or(change.New, change.Tombstone, change.Old)}, &sharedRow{row: change.Old}
		}
		sub.watcher.enqueue(pending{table: &f.table.Table, row: row, before: before, had: had, has: has, reason: reason})
	}
	return nil
}

// load gives nil for no row.
func (f *fanout) load(evaluator *query.Evaluator, row index.Row) (*query.Evaluator, error) {
	if row == "" {
		return nil, nil
	}
	return evaluator, evaluator.Load(f.ctx, &f.table.Table, row)
}

func tryMatch(evaluator *query.Evaluator, filter *expr.Expr) match {
	if evaluator == nil {
		return no
	}
	switch matches, known := evaluator.TryMatch(filter); {
	case !known:
		return untested
	case matches:
		return yes
	}
	return no
}
