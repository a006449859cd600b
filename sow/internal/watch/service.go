// Package watch gives readers a snapshot of tables and then their changes. Each
// watched table has one fanout, whose goroutine tests a change against every filter
// for which that is cheap, and never waits for a reader. A Watcher's methods belong
// to its reader's goroutine, which does the rest of the work.
package watch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"penstock/internal/wake"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

const (
	// maxBacklogBytes is for one watcher that does not conflate. It leaves room
	// for the largest fetch, which arrives faster than any socket takes it.
	maxBacklogBytes = 32 << 20
	// maxTotalBytes is for all watchers. A row that many await counts once.
	maxTotalBytes = 256 << 20
	// maxFeedBytes is how far a fanout may fall behind its table.
	maxFeedBytes = 128 << 20
)

// errSlow ends a watcher that has fallen too far behind.
var errSlow = errors.New("the watcher reads too slowly")

// Rows is a table that can be watched. Its value identifies the table.
type Rows interface {
	Follow(maxBytes int64) (index.Snapshot, *index.Feed, error)
	Snapshot() (index.Snapshot, error)
}

// Table is one of a watcher's tables.
type Table struct {
	query.Table
	Rows Rows
}

// Service holds a proxy's watchers. It is safe for any goroutine.
type Service struct {
	limits *query.Limits
	logger *zap.Logger
	slow   prometheus.Counter
	total  atomic.Int64

	mu       sync.Mutex // taken before a fanout's, which is taken before a backlog's
	fanouts  map[Rows]*fanout
	watchers map[*Watcher]struct{}
}

// New registers its metrics, unless registry is nil.
func New(limits *query.Limits, logger *zap.Logger, registry prometheus.Registerer) *Service {
	s := &Service{limits: limits, logger: logger, fanouts: map[Rows]*fanout{}, watchers: map[*Watcher]struct{}{}}
	metrics := promauto.With(registry)
	s.slow = metrics.NewCounter(prometheus.CounterOpts{Name: "penstock_sow_slow_watchers_total", Help: "Watchers that were cut off for falling behind."})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_watchers", Help: "Open watches."}, func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return float64(len(s.watchers))
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_watch_backlog_bytes", Help: "Memory of the changes that watchers have yet to take."},
		func() float64 { return float64(s.total.Load()) })
	return s
}

// Open begins a watch that lasts until ctx ends, and must be closed. Its changes are
// exactly those that follow the snapshots, of which there is one for each table.
func (s *Service) Open(ctx context.Context, tables []Table, options Options) (_ *Watcher, err error) {
	w := &Watcher{service: s, options: options, backlog: backlog{total: &s.total, conflate: options.Conflate, ready: wake.New()}}
	for _, table := range tables {
		w.tables = append(w.tables, table.Name)
	}
	if w.pin, err = s.limits.Pin(ctx, w.tables, false); err != nil {
		return nil, err
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.turns = s.limits.NewTurns(w.ctx)
	w.before, w.after = w.turns.NewEvaluator(), w.turns.NewEvaluator()
	for _, table := range tables {
		sub := &subscriber{watcher: w, fanout: s.fanoutFor(table, w), filter: options.Plan.Filter}
		w.subscribers = append(w.subscribers, sub)
		snapshot, err := sub.fanout.subscribe(sub)
		if err != nil {
			w.Close()
			return nil, &failure.Unreadable{Table: table.Name, Err: err}
		}
		if !options.ChangesOnly {
			w.snapshots = append(w.snapshots, query.InMemory(table.Table, snapshot.Rows()))
		}
	}
	return w, nil
}

func (s *Service) fanoutFor(table Table, w *Watcher) *fanout {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.fanouts[table.Rows]
	if f == nil || f.ended() != nil {
		f = newFanout(s, table)
		s.fanouts[table.Rows] = f
	}
	f.users++
	s.watchers[w] = struct{}{}
	return f
}

func (s *Service) leave(w *Watcher) {
	for _, sub := range w.subscribers {
		sub.fanout.unsubscribe(sub)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watchers, w)
	for _, sub := range w.subscribers {
		if sub.fanout.users--; sub.fanout.users == 0 {
			sub.fanout.stop(context.Canceled)
			if s.fanouts[sub.fanout.table.Rows] == sub.fanout {
				delete(s.fanouts, sub.fanout.table.Rows)
			}
		}
	}
}

// endSlowest ends the watchers that are furthest behind, until the rest fit.
func (s *Service) endSlowest() {
	if s.total.Load() <= maxTotalBytes {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.total.Load() > maxTotalBytes {
		var slowest *Watcher
		var most int64
		for w := range s.watchers {
			if size := w.backlog.size(); size > most {
				slowest, most = w, size
			}
		}
		if slowest == nil {
			return
		}
		slowest.end(failure.Unavailablef("%w: the changes that await this proxy's watchers passed %d MiB, and this one had the most; read faster, or narrow the filter",
			errSlow, maxTotalBytes>>20))
	}
}
