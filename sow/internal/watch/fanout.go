package watch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/rowheader"
)

// fanout reads one table's feed for all of its watchers. It keeps nothing about
// rows: a watcher has a row exactly if it is shown that row, and that matches its filter.
type fanout struct {
	service *Service
	table   Table
	ctx     context.Context
	stop    context.CancelCauseFunc
	users   int // under the service's lock

	// These are set when the first subscriber joins.
	feed    atomic.Pointer[index.Feed]
	topicID [16]byte

	progress progress

	mu      sync.Mutex
	filters filters

	// The rest is the goroutine's own.
	before, after query.Evaluator
	// touched has the subscribers that the present change set has concerned.
	touched []*subscriber
	place   []byte
}

// subscriber is a watcher's subscription to one fanout.
type subscriber struct {
	watcher *Watcher
	fanout  *fanout
	// number counts the watcher's tables.
	number      int
	restriction *query.Restriction
	// first is where the watcher's snapshot stands.
	first *position

	// These are under the fanout's lock.
	group *group
	at    int // in the group

	// given counts its changes of the present set, for the fanout's goroutine.
	given int
}

// wakeEvery has a reader begin on a large change set before the fanout has finished it.
const wakeEvery = 64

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

// snapshot asks in this order because a feed that is still open is of the snapshot's index, so that their Seqs compare.
func (f *fanout) snapshot() (index.Snapshot, error) {
	snapshot, err := f.table.Rows.Snapshot()
	return snapshot, cmp.Or(f.ended(), err)
}

// subscribe takes the snapshot under the lock, so no later change can pass unseen.
func (f *fanout) subscribe(sub *subscriber) (snapshot index.Snapshot, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ctx.Err() != nil:
		err = context.Cause(f.ctx)
	case f.feed.Load() != nil:
		snapshot, err = f.snapshot()
	default:
		var feed *index.Feed
		if snapshot, feed, err = f.table.Rows.Follow(maxFeedBytes); err == nil {
			f.topicID = f.table.Rows.TopicID()
			f.progress.begin(snapshot)
			f.feed.Store(feed)
			go f.run(feed)
			err = f.ended() // if so, the id may be that of a later topic
		}
	}
	if err != nil {
		return index.Snapshot{}, err
	}
	sub.first = newPosition(snapshot.Seq(), snapshot.Starts(), snapshot.Ends(), time.Now())
	f.filters.add(sub)
	return snapshot, nil
}

func (f *fanout) unsubscribe(sub *subscriber) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.filters.remove(sub)
}

func (f *fanout) run(feed *index.Feed) {
	defer feed.Close()
	err := f.follow(feed)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stop(err)
	for _, g := range f.filters.groups {
		for _, sub := range g.subscribers {
			sub.watcher.end(&failure.Unreadable{Table: f.table.Name, Err: err})
		}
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
		// In this order, a reader that wakes finds the position that its changes lead to.
		f.progress.advance(set)
		for _, sub := range f.touched {
			sub.given = 0
			sub.watcher.backlog.ready.Send()
		}
		clear(f.touched)
		f.touched = f.touched[:0]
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
	for _, g := range f.filters.candidates(old, now) {
		had, has := g.tryMatch(old), g.tryMatch(now)
		if had == no && has == no {
			continue
		}
		for _, sub := range g.subscribers {
			if seq <= sub.first.seq || f.missesPage(sub, had, old, change.Old) && f.missesPage(sub, has, now, change.New) {
				continue
			}
			if row == nil {
				row, before = &sharedRow{row: cmp.Or(change.New, change.Tombstone, change.Old)}, &sharedRow{row: change.Old}
			}
			sub.watcher.enqueue(pending{sub: sub, seq: seq, row: row, before: before, had: had, has: has, reason: reason})
			if sub.given++; sub.given == 1 {
				f.touched = append(f.touched, sub)
			} else if sub.given%wakeEvery == 0 {
				sub.watcher.backlog.ready.Send()
			}
		}
	}
	return nil
}

// missesPage reports whether the watcher has a page, and the loaded row is sure not to be among those that it keeps.
func (f *fanout) missesPage(sub *subscriber, matches match, evaluator *query.Evaluator, row index.Row) bool {
	page := sub.watcher.page
	if page == nil || matches == no {
		return page != nil
	}
	last := page.last.Load()
	if last == nil || sub.restriction.Masks() {
		return false
	}
	var known bool
	f.place, known = evaluator.TryAppendSortKey(f.place[:0], sub.watcher.options.Plan.Order)
	f.place = appendTieBreak(f.place, sub, row)
	return known && string(f.place) > *last
}

// load gives nil for no row.
func (f *fanout) load(evaluator *query.Evaluator, row index.Row) (*query.Evaluator, error) {
	if row == "" {
		return nil, nil
	}
	return evaluator, evaluator.Load(f.ctx, &f.table.Table, row)
}

func (g *group) tryMatch(evaluator *query.Evaluator) match {
	if evaluator == nil {
		return no
	}
	result := yes
	if g.restricted {
		result = untested
	}
	for _, condition := range g.conditions {
		if matches, known := evaluator.TryMatch(condition); !known {
			result = untested
		} else if !matches {
			return no
		}
	}
	return result
}
