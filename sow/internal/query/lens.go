package query

import (
	"context"
	"errors"
	"fmt"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/sow/internal/index"
)

// Table is what it takes to read a table's rows.
type Table struct {
	Name    string
	Decoder format.Decoder
	// FirstTopic is where producers wrote the values, unless each row names its own.
	FirstTopic setting.Pattern
}

// TableError says why a table cannot be read just now. It may name the table's sources.
type TableError struct {
	Table string
	Err   error
}

func (e *TableError) Error() string {
	return fmt.Sprintf("the table %s cannot be read: %v", e.Table, e.Err)
}
func (e *TableError) Unwrap() error { return e.Err }

// Record is a row as a reader sees it.
type Record struct {
	Table string
	Row   index.Row
	// Value is the row's value, decoded and with only the selected fields, or its
	// own bytes if it cannot be decoded. It is good until the next record.
	Value  []byte
	IsJSON bool
}

// Lens looks at one row after another, and reuses its buffers. It belongs to one
// goroutine. The zero Lens has no Share, and is only for Focus and Glance.
type Lens struct {
	share *Share
	pause func() bool

	record            expr.Record
	row               index.Row
	value             []byte // nil if the row cannot be decoded
	decoded, selected []byte
}

// cheapWork is what expressions may do on a row outside a turn: about as much as it takes to send the row.
func cheapWork(row index.Row) int { return 4096 + 8*len(row) }

// Focus turns to a row. It fails only if the schema registry is unavailable: a
// value that is merely bad has no fields.
func (l *Lens) Focus(ctx context.Context, table *Table, row index.Row) error {
	if l.share != nil {
		l.share.beginRow(table, cheapWork(row))
	}
	l.row = row
	part := format.Part{Bytes: row.ValueBytes(), Topic: string(table.FirstTopic), Headers: &l.row}
	if table.Decoder.Remote() && table.FirstTopic.IsGlob() {
		part.Topic = string(row.Header(index.TopicHeader))
	}
	value, err := table.Decoder.Decode(ctx, &l.decoded, part)
	if err != nil {
		if value = nil; errors.Is(err, format.ErrUnavailable) {
			return &UnavailableError{fmt.Errorf("the rows of %s cannot be decoded just now: %w", table.Name, err)}
		}
	}
	l.value = value
	r := &l.record
	r.Reset(value)
	r.Key, r.Topic, r.Partition, r.Timestamp, r.Headers = row.KeyBytes(), table.Name, row.Partition(), row.Timestamp(), &l.row
	r.Pace(cheapWork(row), l.pause)
	return nil
}

// Glance tests the row in focus if that is cheap, and otherwise leaves the answer unknown.
func (l *Lens) Glance(filter *expr.Expr) (matches, known bool) {
	l.record.Pace(cheapWork(l.row), func() bool { return false })
	matches = filter.Match(&l.record)
	return matches, !l.record.Abandoned() && l.record.Overrun() == nil
}

// Matches focuses on a row and tests it, whatever that costs.
func (l *Lens) Matches(table *Table, row index.Row, filter *expr.Expr) (bool, error) {
	if err := l.Focus(l.share.ctx, table, row); err != nil {
		return false, err
	}
	matches := filter.Match(&l.record)
	return matches, l.check("filter", nil)
}

// check says why the results for the row in focus cannot be trusted, if so.
func (l *Lens) check(parameter string, err error) error {
	if l.record.Abandoned() {
		return context.Cause(l.share.ctx)
	}
	if err == nil {
		err = l.record.Overrun()
	}
	if err != nil {
		return &ParameterError{parameter, fmt.Errorf("on the key %q: %w", l.row.Key(), err)}
	}
	return nil
}

// Show focuses on a row and gives it with the selected fields, or whole if
// selection is nil.
func (l *Lens) Show(table *Table, row index.Row, selection *expr.Projection) (Record, error) {
	err := l.Focus(l.share.ctx, table, row)
	shown := Record{Table: table.Name, Row: row, Value: l.value, IsJSON: true}
	switch {
	case err != nil:
		return Record{}, err
	case selection != nil:
		l.selected, err = selection.Append(l.selected[:0], &l.record)
		shown.Value, err = l.selected, l.check("select", err)
	case !expr.IsJSON(l.value):
		shown.Value, shown.IsJSON = row.ValueBytes(), false
	}
	return shown, err
}
