// Package read answers a reader's queries and watches: it waits for the tables, and picks the
// rows that package query or watch is to look at. A Reader is safe for any goroutine.
package read

import (
	"context"
	"slices"
	"time"

	"penstock/feature"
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
	// Key, if set, narrows each table to the row of that key.
	Key                     *string
	Filter, OrderBy, Select string
	Offset                  int
	// Limit is nil for none.
	Limit *int
	// At, unless it is zero, reads the tables as of that time.
	At          time.Time
	Consistency tableset.Consistency
}

// Query shows visit the result, which is made from one snapshot of each table.
func (r *Reader) Query(ctx context.Context, q Query, visit func(query.Record) error) error {
	plan, err := query.Compile(q.Filter, q.OrderBy, q.Select)
	if err != nil {
		return err
	}
	if plan.Offset = q.Offset; q.Limit != nil {
		plan.Limit = *q.Limit
	}
	entries, err := r.tables.Await(ctx, q.Tables, q.Consistency)
	if err != nil {
		return err
	}
	pin, err := r.Limits.Pin(ctx, q.Tables, plan.Heavy() || !q.At.IsZero())
	if err != nil {
		return err
	}
	defer pin.Release()
	if !q.At.IsZero() {
		return r.queryPast(ctx, pin, &plan, q, entries, visit)
	}
	sources := make([]query.Source, len(entries))
	for i, e := range entries {
		snapshot, err := r.tables.Snapshot(e)
		if err != nil {
			return err
		}
		rows := snapshot.Rows(0)
		switch {
		case q.Key != nil:
			rows = snapshot.OfKey(resolveKey(e, snapshot, *q.Key))
		case len(entries) == 1 && plan.Filter == nil && len(plan.Order) == 0:
			rows, plan.Offset = snapshot.Rows(plan.Offset), 0 // the tree skips without looking
		}
		sources[i] = query.InMemory(r.readable(e), rows)
	}
	return pin.Run(ctx, &plan, sources, visit)
}

// resolveKey gives the key that a reader means by some text.
func resolveKey(e tableset.Entry, snapshot index.Snapshot, text string) string {
	if e.Table.HasDecodedKeys() {
		return snapshot.ResolveKey(text)
	}
	return text
}

// Filter shows visit those of some records of a table that match, within the limits of any query.
func (r *Reader) Filter(ctx context.Context, e tableset.Entry, filter string, rows []index.Row, visit func(query.Record) error) error {
	plan, err := query.Compile(filter, "", "")
	if err != nil {
		return err
	}
	pin, err := r.Limits.Pin(ctx, []string{e.Table.Name}, false)
	if err != nil {
		return err
	}
	defer pin.Release()
	return pin.Run(ctx, &plan, []query.Source{query.InMemory(r.readable(e), slices.Values(rows))}, visit)
}

func (r *Reader) readable(e tableset.Entry) query.Table { return e.Table.Values(r.host.Registry) }
