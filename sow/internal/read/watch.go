package read

import (
	"context"
	"fmt"

	"penstock/sow/internal/query"
	"penstock/sow/internal/tableset"
	"penstock/sow/internal/watch"
)

// Watch takes all of q but its key and its time. With an order, an offset or a limit, it is a live page.
func (r *Reader) Watch(ctx context.Context, q Query, options watch.Options) (_ *watch.Watcher, err error) {
	if options.Plan, err = query.Compile(q.Filter, q.OrderBy, q.Select); err != nil {
		return nil, err
	}
	if options.Plan.Offset = q.Offset; q.Limit != nil {
		options.Plan.Limit = *q.Limit
	}
	options.Restrictions = q.Restrictions
	options.Page = len(options.Plan.Order) > 0 || q.Offset > 0 || q.Limit != nil
	options.Request = fmt.Sprintf("%q %q %q %d %d", q.Filter, q.OrderBy, q.Select, q.Offset, options.Plan.Limit)
	if err := options.Validate(); err != nil {
		return nil, err
	}
	entries, err := r.tables.Await(ctx, q.Tables, q.Consistency)
	if err != nil {
		return nil, err
	}
	tables := make([]watch.Table, len(entries))
	for i, e := range entries {
		// The reader may have seen more on another proxy than this one has yet, and more than its id says.
		if options.LastID != "" && q.Consistency == tableset.Local {
			if err := e.Indexer.AwaitTopic(ctx); err != nil {
				return nil, r.tables.Unreadable(e, err)
			}
		}
		tables[i] = watch.Table{Table: r.readable(e), Rows: e.Indexer, KeyFormat: e.Table.KeyFormat}
	}
	return r.watchers.Open(ctx, tables, options)
}
