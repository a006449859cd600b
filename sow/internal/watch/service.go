// Package watch gives readers a snapshot of tables and then their changes. Each
// watched table has one hub, whose goroutine tests a change against every filter
// for which that is cheap, and never waits for a reader. A Watcher's methods belong
// to its reader's goroutine, which does the rest of the work.
package watch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

const (
	// maxBacklogBytes is for one watcher that does not conflate. It leaves room
	// for the largest fetch, which arrives faster than any socket takes it.
	maxBacklogBytes = 32 << 20
	// maxTotalBytes is for all watchers. A row that many await counts once.
	maxTotalBytes = 256 << 20
	// maxFeedBytes is how far a hub may fall behind its table.
	maxFeedBytes = 128 << 20
)

// ErrSlow ends a watcher that has fallen too far behind.
var ErrSlow = errors.New("the watcher reads too slowly")

// Followed is a table that can be watched. Its value identifies the table.
type Followed interface {
	Follow(maxBytes int64) (index.Snapshot, *index.Feed, error)
	Snapshot() (index.Snapshot, error)
}

// Table is one of a watcher's tables.
type Table struct {
	query.Table
	Rows Followed
}

// Service holds a proxy's watchers. It is safe for any goroutine.
type Service struct {
	total atomic.Int64

	mu       sync.Mutex // taken before a hub's, which is taken before a backlog's
	hubs     map[Followed]*hub
	watchers map[*Watcher]struct{}
}

// New registers its metrics, unless registry is nil.
func New(registry prometheus.Registerer) *Service {
	s := &Service{hubs: map[Followed]*hub{}, watchers: map[*Watcher]struct{}{}}
	metrics := promauto.With(registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_watchers", Help: "Open watches."}, func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return float64(len(s.watchers))
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_watch_backlog_bytes", Help: "Memory of the changes that watchers have yet to take."},
		func() float64 { return float64(s.total.Load()) })
	return s
}

// Open begins a watch that lasts until ctx ends or it is closed. Its changes
// are exactly those that follow the snapshots, of which there is one for each table.
func (s *Service) Open(ctx context.Context, limits *query.Limits, tables []Table, options Options) (*Watcher, []query.Source, error) {
	w := newWatcher(ctx, s, limits, options)
	sources := make([]query.Source, len(tables))
	for i, table := range tables {
		h := s.enter(table, w)
		m := &member{watcher: w, hub: h, filter: options.Filter}
		w.members = append(w.members, m)
		snapshot, err := h.join(m)
		if err != nil {
			w.Close()
			return nil, nil, &query.TableError{Table: table.Name, Err: err}
		}
		sources[i] = query.InMemory(table.Table, snapshot.Rows(0))
	}
	return w, sources, nil
}

func (s *Service) enter(table Table, w *Watcher) *hub {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.hubs[table.Rows]
	if h == nil || h.ended() != nil {
		h = newHub(s, table)
		s.hubs[table.Rows] = h
	}
	h.users++
	s.watchers[w] = struct{}{}
	return h
}

func (s *Service) leave(w *Watcher) {
	for _, m := range w.members {
		m.hub.leave(m)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watchers, w)
	for _, m := range w.members {
		if m.hub.users--; m.hub.users == 0 {
			m.hub.stop(context.Canceled)
			if s.hubs[m.hub.table.Rows] == m.hub {
				delete(s.hubs, m.hub.table.Rows)
			}
		}
	}
}

// shed ends the watchers that are furthest behind, until the rest fit.
func (s *Service) shed() {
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
		slowest.End(fmt.Errorf("%w: the changes that await this proxy's watchers passed %d MiB, and this one had the most; read faster, or narrow the filter",
			ErrSlow, maxTotalBytes>>20))
	}
}
