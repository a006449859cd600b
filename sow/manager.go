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
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/proxy"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/table"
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
	Registry *format.Registry
	Logger   *zap.Logger
	Metrics  prometheus.Registerer
	// HoldsTables is false for a proxy that keeps no rows in memory. It still
	// guards the topics, and may run their maintainers.
	HoldsTables bool
}

// Manager holds the tables. It is a proxy.Interceptor.
type Manager struct {
	deps     Deps
	budget   index.Budget
	fetches  *fetch.Server
	readers  *query.Limits
	watchers *watch.Service
	metrics  metrics
	changed  wake.Signal

	mu      sync.Mutex
	config  Config
	catalog *catalog.Catalog
	entries map[string]entry // replaced, never changed
	topics  map[string]fetch.Topic
	// shielded are the topics that other features' jobs write.
	shielded []string
}

// New does no I/O.
func New(deps Deps) *Manager {
	return newManager(deps, fetch.Limits{Pins: maxPins, PinAge: maxPinAge, SyncWait: firstFetchWait})
}

func newManager(deps Deps, limits fetch.Limits) *Manager {
	deps.Logger, deps.Registry = cmp.Or(deps.Logger, zap.NewNop()), cmp.Or(deps.Registry, new(format.Registry))
	m := &Manager{
		deps: deps, fetches: fetch.New(deps.Cluster, limits, deps.Metrics), readers: query.NewLimits(deps.Metrics), watchers: watch.New(deps.Metrics),
		changed: wake.New(), catalog: catalog.Read(deps.Control.State()),
	}
	m.metrics = newMetrics(deps.Metrics, m.List, &m.budget)
	deps.Control.OnChange(func(change control.Change) {
		if change.Touches(catalog.Prefix) {
			// At once, so that the proxy that made the change stays a member.
			deps.Control.Enlist(feature, catalog.HasRules(change.State))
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

// Shield has aborted records hidden in these topics too, which another feature's
// jobs write. Only one interceptor can follow a connection's fetch sessions.
func (m *Manager) Shield(topics []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shielded = topics
	m.arrange()
}

// Run keeps the tables indexed until ctx ends. The job runner hands over their
// maintainers.
func (m *Manager) Run(ctx context.Context) error {
	defer m.fetches.Close()
	var tables sync.WaitGroup
	defer tables.Wait()
	type life struct {
		rows *table.Table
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
				l.end(table.ErrDropped)
			default:
				l.end(table.ErrRebuilt)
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

// Wants asks for fetches while there is a table.
func (m *Manager) Wants(key kmsg.Key) proxy.Interest { return m.fetches.Wants(key) }

// Open begins to follow a connection's fetches.
func (m *Manager) Open(conn *proxy.Conn) proxy.Handler { return m.fetches.Open(conn) }
