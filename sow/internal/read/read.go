// Package read answers a reader's queries and watches: it waits for the tables, and picks the
// rows that package query or watch is to look at. A Reader is safe for any goroutine.
package read

import (
	"cmp"
	"context"
	"slices"
	"time"

	"penstock/feature"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/tableset"
	"penstock/sow/internal/watch"
)

// Reader serves all of a proxy's readers.
type Reader struct {
	// Limits bounds what they take.
	Limits *query.Limits

	host     *feature.Host
	tables   *tableset.Set
	watchers *watch.Service
}

// New does no I/O.
func New(host *feature.Host, tables *tableset.Set) *Reader {
	limits := query.NewLimits(host.Metrics)
	return &Reader{Limits: limits, host: host, tables: tables, watchers: watch.New(limits, host.Logger, host.Metrics)}
}

// Query is what a reader asks of some tables. An empty text leaves its part out.
type Query struct {
	Tables []string
	// Restrictions come first: the rest is asked of the rows as those show them.
	Restrictions query.Restrictions
	// Key, if set, narrows each table to the row of that key.
	Key                     *string
	Filter, OrderBy, Select string
	// After, if set, is a key, or a cursor that Next was given.
	After  *string
	Offset int
	// Limit is nil for none. Next, if set, gets a cursor once it has been reached.
	Limit *int
	Next  func(cursor string)
	// RowsOnly is as in query.Plan.
	RowsOnly bool
	// At, unless it is zero, reads the tables as of that time.
	At          time.Time
	Consistency tableset.Consistency
}

// Query shows visit the result, which is made from one snapshot of each table.
func (r *Reader) Query(ctx context.Context, q Query, visit func(query.Record) error) error {
	if q.Key != nil && len(q.Tables) == 1 && q.Filter == "" && q.Select == "" && q.At.IsZero() && !q.RowsOnly {
		return r.get(ctx, q, visit)
	}
	return r.withSources(ctx, q, func(ctx context.Context, pin *query.Pin, plan *query.Plan, sources []query.Source) error {
		var last query.Record
		shown := 0
		err := pin.Run(ctx, plan, sources, func(record query.Record) error {
			last, shown = record, shown+1
			return visit(record)
		})
		if err != nil || q.Next == nil || shown == 0 || shown < plan.Limit {
			return err
		}
		next, err := r.Limits.CursorAt(ctx, plan, &sources[slices.Index(q.Tables, last.Table)].Table, last.Row)
		if err == nil {
			q.Next(next.String())
		}
		return err
	})
}

// get is Query for the whole row of one key.
func (r *Reader) get(ctx context.Context, q Query, visit func(query.Record) error) error {
	entries, err := r.tables.Await(ctx, q.Tables, q.Consistency)
	if err != nil {
		return err
	}
	snapshot, err := r.tables.Snapshot(entries[0])
	if err != nil {
		return err
	}
	rows, err := r.finder(entries[0], snapshot, q).shown(ctx, *q.Key)
	if err != nil {
		return err
	}
	return r.Limits.ShowWhole(ctx, new(r.readable(entries[0])), rows, visit)
}

// Count counts the rows that Query would show with no limit.
func (r *Reader) Count(ctx context.Context, q Query) (count int, err error) {
	q.RowsOnly = true
	err = r.withSources(ctx, q, func(ctx context.Context, pin *query.Pin, plan *query.Plan, sources []query.Source) (err error) {
		count, err = pin.Count(ctx, plan, sources)
		return err
	})
	return count, err
}

// Explain says how Query would read each table.
func (r *Reader) Explain(ctx context.Context, q Query) (plans []query.Explanation, err error) {
	err = r.withSources(ctx, q, func(_ context.Context, pin *query.Pin, plan *query.Plan, sources []query.Source) error {
		plans = pin.Explain(plan, sources)
		return nil
	})
	return plans, err
}

// use is given a source for each of a query's tables.
type use func(context.Context, *query.Pin, *query.Plan, []query.Source) error

func (r *Reader) withSources(ctx context.Context, q Query, use use) error {
	plan, err := query.Compile(q.Filter, q.OrderBy, q.Select)
	if err != nil {
		return err
	}
	if plan.Offset, plan.RowsOnly = q.Offset, q.RowsOnly; q.Limit != nil {
		plan.Limit = *q.Limit
	}
	entries, err := r.tables.Await(ctx, q.Tables, q.Consistency)
	if err == nil && q.After != nil {
		plan.After, err = r.cursorFor(ctx, &plan, q, entries)
	}
	if err != nil {
		return err
	}
	pin, err := r.Limits.Pin(ctx, q.Tables, plan.Heavy() && (len(q.Restrictions) > 0 || !followsIndex(&plan, entries)) || !q.At.IsZero())
	if err != nil {
		return err
	}
	defer pin.Release()
	if !q.At.IsZero() {
		return r.withPast(ctx, pin, &plan, q, entries, use)
	}
	sources := make([]query.Source, len(entries))
	for i, e := range entries {
		snapshot, err := r.tables.Snapshot(e)
		if err != nil {
			return err
		}
		if sources[i] = query.Stored(r.readable(e), snapshot); q.Key != nil {
			rows, err := r.finder(e, snapshot, q).stored(ctx, *q.Key)
			if err != nil {
				return err
			}
			sources[i] = query.InMemory(r.readable(e), slices.Values(rows))
		}
		sources[i].Restriction = q.Restrictions[e.Table.Name]
	}
	return use(ctx, pin, &plan, sources)
}

// followsIndex reports whether a plan with an order has nothing to sort.
func followsIndex(plan *query.Plan, entries []tableset.Entry) (found bool) {
	if len(entries) == 1 && len(plan.Order) == 1 && plan.Filter == nil {
		_, found = entries[0].Indexer.Index().Snapshot().Index(plan.Order[0].Expr)
	}
	return found
}

// cursorFor reads q.After. A key stands for the place that its row has now.
func (r *Reader) cursorFor(ctx context.Context, plan *query.Plan, q Query, entries []tableset.Entry) (*query.Cursor, error) {
	const useNext = "give the next of the last answer instead"
	if cursor, err := plan.ParseCursor(*q.After); cursor != nil || err != nil {
		return cursor, err
	}
	if len(entries) != 1 || len(plan.Order) > 0 && !q.At.IsZero() {
		return nil, failure.Parameterf("after", "a key does not say where to go on in this query; "+useNext)
	}
	e := entries[0]
	snapshot, err := r.tables.Snapshot(e)
	if err != nil {
		return nil, err
	} else if len(plan.Order) == 0 {
		key, err := r.finder(e, snapshot, q).resolve(ctx, *q.After)
		return query.AfterKey(e.Table.Name, key), err
	}
	rows, err := r.finder(e, snapshot, q).shown(ctx, *q.After)
	if len(rows) == 0 {
		return nil, cmp.Or(err, failure.Parameterf("after", "the key %.100q has no row, and so no place in the order; "+useNext, *q.After))
	}
	return r.Limits.CursorAt(ctx, plan, new(r.readable(e)), rows[len(rows)-1])
}

// Filter shows visit those of some records of a table that match, within the limits of any query.
func (r *Reader) Filter(ctx context.Context, e tableset.Entry, restriction *query.Restriction, filter string, rows []index.Row, visit func(query.Record) error) error {
	plan, err := query.Compile(filter, "", "")
	if err != nil {
		return err
	}
	pin, err := r.Limits.Pin(ctx, []string{e.Table.Name}, false)
	if err != nil {
		return err
	}
	defer pin.Release()
	source := query.InMemory(r.readable(e), slices.Values(rows))
	source.Restriction = restriction
	return pin.Run(ctx, &plan, []query.Source{source}, visit)
}

func (r *Reader) readable(e tableset.Entry) query.Table { return e.Table.Values(r.host.Registry) }
