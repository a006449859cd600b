package sow

import (
	"context"

	"penstock/sow/internal/query"
	"penstock/sow/internal/watch"
)

// These are for internal/admin.
type (
	Change       = watch.Change
	WatchOptions = watch.Options
	Watch        = watch.Watcher
)

// EndOf is for internal/admin.
func EndOf(err error) string { return watch.EndReason(err) }

// Watch takes the tables, the filter, the selection and the consistency of q.
func (m *Manager) Watch(ctx context.Context, q Query, options watch.Options) (_ *watch.Watcher, err error) {
	if options.Plan, err = query.Compile(q.Filter, "", q.Select); err != nil {
		return nil, err
	}
	if err := options.Validate(); err != nil {
		return nil, err
	}
	entries, err := m.reach(ctx, q.Tables, q.Consistency)
	if err != nil {
		return nil, err
	}
	tables := make([]watch.Table, len(entries))
	for i, e := range entries {
		tables[i] = watch.Table{Table: m.readable(e), Rows: e.rows}
	}
	return m.watchers.Open(ctx, tables, options)
}
