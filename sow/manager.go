// Package sow is the State of the World: tables that hold the last value of each
// key. A table is a real compacted topic, and an index of it in every proxy's
// memory. This package owns the config and the set of tables, and a Manager is
// safe for any goroutine.
//
// Beneath it, define compiles the rules of the config and of the catalog, maintain
// writes a table's topic, and table follows that topic into an index. fetch serves
// the index to Kafka consumers, and query and watch to readers over HTTP.
//
// Its exports are for Penstock's own wiring, and may change in any release.
package sow

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/gate/fetches"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/query"
	"penstock/sow/internal/watch"
)

const (
	feature = "sow"

	maxPins   = 10_000
	maxPinAge = 15 * time.Minute
	// firstFetchWait is well within every client's request timeout.
	firstFetchWait = 5 * time.Second
)

// Deps is what tables are built on.
type Deps struct {
	Cluster  *kafka.Client
	Control  *control.Log
	Jobs     *job.Runner
	Fetches  *fetches.Editor
	Registry *format.Registry
	Logger   *zap.Logger
	Metrics  prometheus.Registerer
	// HoldsTables is false for a proxy that keeps no rows in memory. It still
	// guards the topics, and may run their maintainers.
	HoldsTables bool
}

// Manager holds the tables.
type Manager struct {
	deps      Deps
	budget    index.Budget
	snapshots *fetch.Server
	readers   *query.Limits
	watchers  *watch.Service
	metrics   metrics
	changed   wake.Signal

	mu      sync.Mutex
	config  Config
	catalog *catalog.Catalog
	entries map[string]entry // replaced, never changed
}

// New does no I/O.
func New(deps Deps) *Manager {
	return newManager(deps, fetch.Limits{Pins: maxPins, PinAge: maxPinAge, SyncWait: firstFetchWait})
}

func newManager(deps Deps, limits fetch.Limits) *Manager {
	deps.Logger, deps.Registry = cmp.Or(deps.Logger, zap.NewNop()), cmp.Or(deps.Registry, new(format.Registry))
	m := &Manager{
		deps: deps, snapshots: fetch.New(limits, deps.Metrics), readers: query.NewLimits(deps.Metrics),
		changed: wake.New(), catalog: catalog.Read(deps.Control.State()),
	}
	m.watchers = watch.New(m.readers, deps.Logger, deps.Metrics)
	deps.Fetches.SetSource(m.snapshots)
	m.metrics = newMetrics(deps.Metrics, m.List, &m.budget)
	deps.Control.OnChange(func(change control.Change) {
		if change.Touches(catalog.Prefix) {
			// At once, so that the proxy that made the change stays a member.
			deps.Control.SetRuntimePolicies(feature, catalog.HasRules(change.State))
			m.changed.Send()
		}
	})
	return m
}

// Configure applies a validated config. A table whose definition is the same
// keeps its rows and its readers.
func (m *Manager) Configure(config Config, limits Limits) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config = config
	m.budget.SetLimit(limits.MaxMemoryBytes)
	m.arrange()
}

// Run keeps the tables indexed until ctx ends. The job runner hands over their
// maintainers.
func (m *Manager) Run(ctx context.Context) error {
	defer m.snapshots.Close()
	var tables sync.WaitGroup
	defer tables.Wait()
	type life struct {
		rows *indexer.Indexer
		end  context.CancelCauseFunc
	}
	running := map[string]life{}
	for {
		entries := m.current()
		for name, l := range running {
			switch now := entries[name].rows; now {
			case l.rows:
				continue
			case nil:
				l.end(indexer.ErrDropped)
			default:
				l.end(indexer.ErrRebuilt)
			}
			delete(running, name)
		}
		for name, e := range entries {
			if e.rows != nil && running[name].rows == nil {
				alive, end := context.WithCancelCause(ctx)
				running[name] = life{e.rows, end}
				tables.Go(func() { e.rows.Run(alive) })
			}
		}
		select {
		case <-m.changed:
		case <-ctx.Done():
			return nil
		}
	}
}
