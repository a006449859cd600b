package query

import (
	"cmp"
	"context"
	"errors"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
)

// Table is what it takes to read a table's rows.
type Table = index.Table

// Record is a row as a reader sees it.
type Record struct {
	Table string
	Row   index.Row
	// Value is the row's value, decoded and with only the selected fields, or its
	// own bytes if it cannot be decoded. It is good until the next record.
	Value  []byte
	IsJSON bool
}

// Evaluator looks at one row after another, and reuses its buffers. It belongs to one
// goroutine. The zero Evaluator takes no turns, and is only for Load and TryMatch.
type Evaluator struct {
	turns *Turns
	pause func() bool

	record            expr.Record
	row               index.Row
	value             []byte // nil if the row cannot be decoded
	decoded, selected []byte
}

// cheapWork is what expressions may do on a row outside a turn: about as much as it takes to send the row.
func cheapWork(row index.Row) int { return 4096 + 8*len(row) }

// Load makes a row the one to evaluate. It fails only if the schema registry is unavailable: a
// value that is merely bad has no fields.
func (e *Evaluator) Load(ctx context.Context, table *Table, row index.Row) error {
	if e.turns != nil {
		e.turns.beginRow(table, cheapWork(row))
	}
	e.row = row
	var err error
	if e.value, err = table.Load(ctx, &e.record, &e.row, &e.decoded); errors.Is(err, format.ErrUnavailable) {
		return failure.Unavailablef("the rows of %s cannot be decoded just now: %w", table.Name, err)
	}
	e.record.Pace(cheapWork(row), e.pause)
	return nil
}

// TryMatch tests the loaded row if that is cheap, and otherwise leaves the answer unknown.
func (e *Evaluator) TryMatch(filter *expr.Expr) (matches, known bool) {
	e.record.Pace(cheapWork(e.row), func() bool { return false })
	matches = filter.Match(&e.record)
	return matches, !e.record.Abandoned() && e.record.Overrun() == nil
}

// Matches loads a row and tests it, whatever that costs.
func (e *Evaluator) Matches(table *Table, row index.Row, filter *expr.Expr) (bool, error) {
	if err := e.Load(e.turns.ctx, table, row); err != nil {
		return false, err
	}
	matches := filter.Match(&e.record)
	return matches, e.check("filter", nil)
}

// check says why the results for the loaded row cannot be trusted, if so.
func (e *Evaluator) check(parameter string, err error) error {
	if e.record.Abandoned() {
		return cmp.Or(context.Cause(e.turns.ctx), e.turns.pin.checkAge())
	}
	if err == nil {
		err = e.record.Overrun()
	}
	if err != nil {
		return failure.Parameterf(parameter, "on the key %q: %w", e.row.Key(), err)
	}
	return nil
}

// ShowWhole shows visit some rows as they are. That evaluates nothing and holds no snapshot, so it needs no pin.
func (l *Limits) ShowWhole(ctx context.Context, table *Table, rows []index.Row, visit func(Record) error) error {
	e := l.borrow(ctx)
	defer l.giveBack(e)
	for _, row := range rows {
		record, err := e.Project(table, row, nil)
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Project loads a row and gives it with the selected fields, or whole if
// selection is nil.
func (e *Evaluator) Project(table *Table, row index.Row, selection *expr.Projection) (Record, error) {
	err := e.Load(e.turns.ctx, table, row)
	shown := Record{Table: table.Name, Row: row, Value: e.value, IsJSON: true}
	switch {
	case err != nil:
		return Record{}, err
	case selection != nil:
		e.selected, err = selection.Append(e.selected[:0], &e.record)
		shown.Value, err = e.selected, e.check("select", err)
	case !expr.IsJSON(e.value):
		shown.Value, shown.IsJSON = row.ValueBytes(), false
	}
	return shown, err
}
