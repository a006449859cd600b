package query

import (
	"context"
	"iter"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
)

// Source is one table's rows at one moment. It gives the same rows each time.
type Source struct {
	Table
	// Pages yields runs of rows in the order of their keys. It may leave out those
	// that keep rejects, which is worth its while only if it must copy the rest.
	Pages  func(ctx context.Context, keep func(index.Row) (bool, error)) iter.Seq2[iter.Seq[index.Row], error]
	Copies bool
	// Restriction comes between these rows and all of a plan.
	Restriction *Restriction

	// snapshot stands in for Pages. A run sets access, and how many of its rows to skip unread.
	snapshot *index.Snapshot
	access   access
	skip     int
}

// InMemory is the source for rows that are at hand.
func InMemory(table Table, rows iter.Seq[index.Row]) Source {
	return Source{Table: table, Pages: func(context.Context, func(index.Row) (bool, error)) iter.Seq2[iter.Seq[index.Row], error] {
		return func(yield func(iter.Seq[index.Row], error) bool) { yield(rows, nil) }
	}}
}

// Stored is the source for a snapshot, whose indexes a run may use.
func Stored(table Table, snapshot index.Snapshot) Source {
	return Source{Table: table, Copies: snapshot.OnDisk(), snapshot: &snapshot}
}

// err says why the source may have given too few rows.
func (s *Source) err() error {
	if s.snapshot == nil {
		return nil
	}
	return failure.Of(s.Name, s.snapshot.Err())
}
