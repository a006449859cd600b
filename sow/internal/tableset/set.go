// Package tableset is a proxy's tables: those of its config and those of the catalog. It runs
// an indexer for each, gives their maintainers to the job runner, and knows their states.
// A Set is safe for any goroutine.
package tableset

import (
	"context"
	"maps"
	"sync"
	"time"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/sow/internal/catalog"
	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
)

// owner is the feature's name to the parts of the proxy that several share.
const owner = "sow"

const sweepPause = time.Minute

// Set holds the tables.
type Set struct {
	// Budget is the memory that all of them share.
	Budget index.Budget

	host *feature.Host
	// holdsRows is false for a proxy that keeps no rows in memory. It still
	// guards the topics, and may run their maintainers.
	holdsRows bool
	snapshots *fetch.Server
	counters  counters
	changed   wake.Signal
	// previewing is held during a dry run.
	previewing sync.Mutex

	mu      sync.Mutex
	config  []define.Definition
	hold    []setting.Pattern
	disk    *disk.Dir
	catalog *catalog.Catalog
	entries map[string]Entry // replaced, never changed
	// edition ends when the entries are replaced.
	edition context.Context
	outdate context.CancelFunc
	// earlier has the stored revision of each table that still runs another definition than it is given.
	earlier map[string]string
	// givenUp has the wanted revision of each table whose earlier definition cannot run.
	givenUp map[string]string
}

// New does no I/O. The set tells snapshots which tables to serve.
func New(host *feature.Host, holdsRows bool, snapshots *fetch.Server) *Set {
	s := &Set{
		host: host, holdsRows: holdsRows, snapshots: snapshots, counters: newCounters(host.Metrics),
		changed: wake.New(), catalog: catalog.Read(host.Control.State()), givenUp: map[string]string{},
	}
	s.edition, s.outdate = context.WithCancel(context.Background())
	host.Control.OnChange(func(change control.Change) {
		if change.Touches(catalog.Prefix) {
			// At once, so that the proxy that made the change stays a member.
			host.Control.SetRuntimePolicies(owner, catalog.HasDefinitions(change.State))
			// Kafka consumers read a table's topic without waiting for its entry.
			host.Copies.Register("run-time tables", Copies(maps.Values(catalog.Read(change.State).Definitions)))
			// Until a filter knows a topic for a table, it passes over the changes with which rows leave.
			s.Entries()
		}
	})
	return s
}

// Config is the tables' part of a validated config file.
type Config struct {
	Tables         []define.Definition
	MaxMemoryBytes int64
	// Hold has the tables whose rows this proxy keeps. It is nil for all.
	Hold []setting.Pattern
	// DataDir counts only the first time.
	DataDir string
}

// Configure applies a validated config. A table whose definition is the same
// keeps its rows and its readers.
func (s *Set) Configure(config Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config, s.hold = config.Tables, config.Hold; s.disk == nil {
		s.disk = disk.NewDir(config.DataDir, s.host.Logger)
	}
	s.Budget.SetLimit(config.MaxMemoryBytes)
	s.update()
}

// Run keeps the tables indexed until ctx ends. The job runner hands over their
// maintainers.
func (s *Set) Run(ctx context.Context) error {
	defer s.snapshots.Close()
	var tables sync.WaitGroup
	defer tables.Wait()
	tables.Go(func() { s.followChanges(ctx) })
	tables.Go(func() { s.sweepDisk(ctx) })
	type run struct {
		indexer *indexer.Indexer
		end     context.CancelCauseFunc
	}
	running := map[string]run{}
	for {
		entries := s.Entries()
		for name, r := range running {
			switch now := entries[name].Indexer; now {
			case r.indexer:
				continue
			case nil:
				r.end(indexer.ErrDropped)
			default:
				r.end(indexer.ErrRebuilt)
			}
			delete(running, name)
		}
		for name, e := range entries {
			if e.Indexer != nil && running[name].indexer == nil {
				runCtx, end := context.WithCancelCause(ctx)
				running[name] = run{e.Indexer, end}
				tables.Go(func() { e.Indexer.Run(runCtx) })
			}
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// sweepDisk deletes the files of the tables that have gone, or have moved to memory.
func (s *Set) sweepDisk(ctx context.Context) {
	for wake.Pause(ctx, sweepPause) {
		s.mu.Lock()
		dir := s.disk
		s.mu.Unlock()
		if dir == nil {
			continue
		}
		// Without the control log, the tables that were defined at run time would seem dropped.
		if _, err := s.host.Control.Sync(ctx); err == nil {
			entries := s.Entries()
			dir.Sweep(func(name string) bool {
				e, found := entries[name]
				return found && (e.Invalid != nil || e.Table.OnDisk && (e.Indexer != nil || e.Maintainer != nil))
			})
		}
	}
}
