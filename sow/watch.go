package sow

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/table"
	"penstock/sow/internal/watch"
)

// Why a watch ends while its reader is still there.
const (
	endSlow        = "slow"
	endRebuilt     = "rebuilt"
	endDropped     = "dropped"
	endStopped     = "stopped"
	endUnavailable = "unavailable"
)

// Change is a row that a watcher should put in place, or remove.
type Change = watch.Change

// WatchOptions is what a watch has beyond a query.
type WatchOptions struct {
	// ChangesOnly leaves the snapshot empty.
	ChangesOnly bool
	Delta       bool
	Conflate    time.Duration
}

// Watch is a snapshot and then every change to it. It belongs to one goroutine.
type Watch struct {
	manager *Manager
	watcher *watch.Watcher
	tables  []string
	pin     *query.Pin
	plan    query.Plan
	sources []query.Source
}

// Watch takes the tables, the filter, the selection and the consistency of q.
// The watch lasts until ctx ends, and must be closed.
func (m *Manager) Watch(ctx context.Context, q Query, options WatchOptions) (_ *Watch, err error) {
	w := &Watch{manager: m, tables: q.Tables}
	if w.plan, err = query.Compile(q.Filter, "", q.Select); err != nil {
		return nil, err
	}
	if options.ChangesOnly && options.Delta {
		return nil, invalidf("delta", "a delta needs the value that it changes; leave out snapshot=false")
	}
	for parameter, readsClock := range map[string]bool{"filter": w.plan.Filter.Uses().Now, "select": w.plan.Select.Uses().Now} {
		if readsClock {
			return nil, invalidf(parameter, "NOW() would change the result when nothing was written; put a time in its place, or watch a view that has a ttl")
		}
	}
	entries, err := m.reach(ctx, q.Tables, q.Consistency)
	if err != nil {
		return nil, err
	}
	tables := make([]watch.Table, len(entries))
	for i, e := range entries {
		tables[i] = watch.Table{Table: m.readable(e), Rows: e.rows}
	}
	if w.pin, err = m.readers.Pin(ctx, q.Tables, false); err != nil {
		return nil, err
	}
	w.watcher, w.sources, err = m.watchers.Open(ctx, m.readers, tables, watch.Options{
		Filter: w.plan.Filter, Select: w.plan.Select, Delta: options.Delta, Conflate: options.Conflate,
	})
	if err != nil {
		w.pin.Release()
		return nil, explainWatch(err)
	}
	if options.ChangesOnly {
		w.sources = nil
	}
	return w, nil
}

func explainWatch(err error) error {
	if errors.Is(err, watch.ErrSlow) {
		return &UnavailableError{Err: err}
	}
	return err
}

// Snapshot shows the rows that match. Call it once, before Next.
func (w *Watch) Snapshot(visit func(Record) error) error {
	defer w.pin.Release()
	sources := w.sources
	w.sources = nil
	return explainWatch(w.pin.Run(w.watcher.Life(), &w.plan, sources, visit))
}

// Next shows the changes that are ready. It waits for one, or until idle fires.
func (w *Watch) Next(idle <-chan time.Time, visit func(Change) error) error {
	return explainWatch(w.watcher.Next(idle, visit))
}

// Close frees what the watch holds.
func (w *Watch) Close() {
	if cause := context.Cause(w.watcher.Life()); EndOf(cause) == endSlow {
		w.manager.metrics.slowWatchers.Inc()
		w.manager.deps.Logger.Warn("a watcher was cut off", zap.Strings("tables", w.tables), zap.Error(cause))
	}
	w.pin.Release()
	w.watcher.Close()
}

// EndOf names the kind of an error that ended a watch.
func EndOf(err error) string {
	switch {
	case errors.Is(err, watch.ErrSlow), errors.Is(err, index.ErrBehind):
		return endSlow
	case errors.Is(err, table.ErrRebuilt):
		return endRebuilt
	case errors.Is(err, table.ErrDropped):
		return endDropped
	case errors.Is(err, table.ErrStopped):
		return endStopped
	}
	return endUnavailable
}
