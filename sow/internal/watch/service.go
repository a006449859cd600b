// Package watch gives readers a snapshot of tables and then their changes. Each
// watched table has one fanout, whose goroutine looks up the filters that a change
// may concern, tests those for which that is cheap, and never waits for a reader. A
// Watcher's methods belong to its reader's goroutine, which does the rest of the work.
package watch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"penstock/internal/format"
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
	TopicID() [16]byte
	Changes(ctx context.Context, from, to []int64, since time.Time, visit func(index.Row) error) error
}

// Table is one of a watcher's tables.
type Table struct {
	query.Table
	Rows      Rows
	KeyFormat format.Format
}

// Service holds a proxy's watchers. It is safe for any goroutine.
type Service struct {
	limits *query.Limits
	logger *zap.Logger
	slow   prometheus.Counter
	// total counts the backlogs, and pagesBytes the rows that pages keep.
	total, pagesBytes atomic.Int64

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
// exactly those that follow the snapshots, of which there is one for each table. To
// resume, the tables must hold all that any proxy had when the call began.
func (s *Service) Open(ctx context.Context, tables []Table, options Options) (_ *Watcher, err error) {
	w := &Watcher{service: s, options: options}
	w.backlog = backlog{total: &s.total, delay: options.Conflate, conflates: options.Conflate > 0 && !options.Page, ready: wake.New()}
	if options.Page {
		w.page = &page{w: w}
	}
	for _, table := range tables {
		w.tables = append(w.tables, table.Name)
	}
	if w.pin, err = s.limits.Pin(ctx, w.tables, options.Page && w.page.plan().Heavy()); err != nil {
		return nil, err
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.turns = s.limits.NewTurns(w.ctx)
	w.before, w.after = w.turns.NewEvaluator(), w.turns.NewEvaluator()
	if err := s.begin(w, tables); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (s *Service) begin(w *Watcher, tables []Table) error {
	defer w.turns.Release()
	for i, table := range tables {
		sub := &subscriber{watcher: w, fanout: s.fanoutFor(table, w), number: i, restriction: w.options.Restrictions[table.Name]}
		w.subscribers = append(w.subscribers, sub)
		snapshot, err := sub.fanout.subscribe(sub)
		if err != nil {
			return &failure.Unreadable{Table: table.Name, Err: err}
		}
		w.snapshots, w.shown = append(w.snapshots, snapshot), append(w.shown, sub.first)
	}
	w.request, w.reached = w.digestRequest(), slices.Clone(w.shown)
	if w.page != nil {
		if err := w.page.fill(); err != nil {
			return err
		}
		w.page.markShown()
		w.releaseSnapshots()
	}
	if w.options.LastID != "" {
		w.reset = w.resume()
	}
	return nil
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

// endSlowest ends the watchers that are furthest behind, until the rest fit. It makes
// room to spare, so that not every write has to look at every watcher.
func (s *Service) endSlowest() {
	if s.total.Load() <= maxTotalBytes {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sizes := make(map[*Watcher]int64, len(s.watchers))
	for w := range s.watchers {
		sizes[w] = w.backlog.size()
	}
	for _, w := range slices.SortedFunc(maps.Keys(sizes), func(a, b *Watcher) int { return cmp.Compare(sizes[b], sizes[a]) }) {
		if s.total.Load() <= maxTotalBytes-maxTotalBytes/8 || sizes[w] == 0 {
			return
		}
		w.end(failure.Unavailablef("%w: the changes that await this proxy's watchers passed %d MiB, and this one had the most; read faster, or narrow the filter",
			errSlow, maxTotalBytes>>20))
	}
}
