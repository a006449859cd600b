package sow

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"penstock/internal/wake"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/history"
	"penstock/sow/internal/index"
	"penstock/sow/internal/maintain"
	"penstock/sow/internal/query"
)

// Record is a row as a reader sees it. Its Value is good until the next record.
type Record = query.Record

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
	Consistency Consistency
}

// MatchNames gives those of the names that a caller's regular expression matches.
func (m *Manager) MatchNames(ctx context.Context, pattern string, names []string) ([]string, error) {
	return m.readers.MatchNames(ctx, pattern, names)
}

// Query shows visit the result, which is made from one snapshot of each table.
func (m *Manager) Query(ctx context.Context, q Query, visit func(Record) error) error {
	plan, err := query.Compile(q.Filter, q.OrderBy, q.Select)
	if err != nil {
		return err
	}
	if plan.Offset = q.Offset; q.Limit != nil {
		plan.Limit = *q.Limit
	}
	entries, err := m.reach(ctx, q.Tables, q.Consistency)
	if err != nil {
		return err
	}
	pin, err := m.readers.Pin(ctx, q.Tables, plan.Heavy() || !q.At.IsZero())
	if err != nil {
		return err
	}
	defer pin.Release()
	if !q.At.IsZero() {
		return m.queryPast(ctx, pin, &plan, q, entries, visit)
	}
	sources := make([]query.Source, len(entries))
	for i, e := range entries {
		snapshot, err := m.snapshot(e)
		if err != nil {
			return err
		}
		rows := snapshot.Rows(0)
		switch {
		case q.Key != nil:
			rows = snapshot.OfKey(e.spell(snapshot, *q.Key))
		case len(entries) == 1 && plan.Filter == nil && len(plan.Order) == 0:
			rows, plan.Offset = snapshot.Rows(plan.Offset), 0 // the tree skips without looking
		}
		sources[i] = query.InMemory(m.readable(e), rows)
	}
	return pin.Run(ctx, &plan, sources, visit)
}

// spell gives the key that a reader means by some text.
func (e entry) spell(snapshot index.Snapshot, text string) string {
	if e.HasDecodedKeys() {
		return snapshot.ResolveKey(text)
	}
	return text
}

// Get gives the row of q.Key.
func (m *Manager) Get(ctx context.Context, q Query) (row Record, found bool, err error) {
	err = m.Query(ctx, q, func(record Record) error {
		row, found = record, true
		row.Value = bytes.Clone(record.Value)
		return nil
	})
	return row, found, err
}

func (m *Manager) queryPast(ctx context.Context, pin *query.Pin, plan *query.Plan, q Query, entries []entry, visit func(Record) error) error {
	ctx, cancel := pin.WithDeadline(ctx)
	defer cancel()
	client, err := m.deps.Cluster.NewKafka()
	if err != nil {
		return err
	}
	defer client.Close()
	sources := make([]query.Source, len(entries))
	for i, e := range entries {
		kept, err := m.historyOf(ctx, e)
		if err != nil {
			return err
		}
		past, err := history.Open(ctx, m.deps.Cluster, client, kept, q.At)
		if err != nil {
			return failure.Of(e.Name, err)
		}
		key := q.Key
		if snapshot, err := e.rows.Snapshot(); key != nil && err == nil {
			key = new(e.spell(snapshot, *key))
		}
		sources[i] = query.Source{Table: m.readable(e), Copies: true, Pages: pagesOf(past, e.Name, key)}
	}
	return pin.Run(ctx, plan, sources, visit)
}

type pages = iter.Seq2[iter.Seq[index.Row], error]

func pagesOf(past *history.Snapshot, name string, key *string) func(context.Context, func(index.Row) (bool, error)) pages {
	return func(ctx context.Context, keep func(index.Row) (bool, error)) pages {
		wanted := func(row index.Row) (bool, error) {
			if key != nil && row.Key() != *key {
				return false, nil
			}
			return keep(row)
		}
		return func(yield func(iter.Seq[index.Row], error) bool) {
			for rows, err := range past.Pages(ctx, wanted) {
				if !yield(rows, failure.Of(name, err)) {
					return
				}
			}
		}
	}
}

func (m *Manager) historyOf(ctx context.Context, e entry) (history.Table, error) {
	kept := history.Table{Name: e.Name, Window: e.History, Keys: m.keysOf(e.Table)}
	if e.History == 0 {
		return kept, failure.Parameterf("at", "the table %s keeps no history; give it a history, such as 1h", e.Name)
	}
	if e.maintainer == nil {
		return kept, nil
	}
	// A maintainer that has just been given a history notes so in a moment.
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	for {
		progress, err := m.deps.Jobs.Progress(ctx, e.Job())
		var whole bool
		if kept.Since, whole = maintain.HistorySince(progress); whole {
			kept.TimedFrom = maintain.HistoryFrom(progress)
			return kept, nil
		}
		if !wake.Pause(ctx, 20*time.Millisecond) {
			return kept, m.unreadable(e, errors.Join(errors.New("its history has not begun yet"), err))
		}
	}
}
