package read

import (
	"context"

	"penstock/sow/internal/query"
	"penstock/sow/internal/watch"
)

// Watch takes the tables, the filter, the selection and the consistency of q.
func (r *Reader) Watch(ctx context.Context, q Query, options watch.Options) (_ *watch.Watcher, err error) {
	if options.Plan, err = query.Compile(q.Filter, "", q.Select); err != nil {
		return nil, err
	}
	if err := options.Validate(); err != nil {
		return nil, err
	}
	entries, err := r.tables.Await(ctx, q.Tables, q.Consistency)
	if err != nil {
		return nil, err
	}
	tables := make([]watch.Table, len(entries))
	for i, e := range entries {
		tables[i] = watch.Table{Table: r.readable(e), Rows: e.Indexer}
	}
	return r.watchers.Open(ctx, tables, options)
}
