package query

import (
	"context"
	"errors"
	"fmt"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/sow/internal/index"
)

// Table is what it takes to read a table's rows.
type Table struct {
	Name    string
	Decoder format.Decoder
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
// goroutine.
type Lens struct {
	record            expr.Record
	row               index.Row
	value             []byte // nil if the row cannot be decoded
	decoded, selected []byte
}

// Focus turns to a row. It fails only if the schema registry is unavailable: a
// value that is merely bad has no fields.
func (l *Lens) Focus(ctx context.Context, table *Table, row index.Row) error {
	value, err := table.Decoder.JSON(ctx, &l.decoded, row.ValueBytes())
	if err != nil {
		if value = nil; errors.Is(err, format.ErrUnavailable) {
			return &UnavailableError{fmt.Errorf("the rows of %s cannot be decoded just now: %w", table.Name, err)}
		}
	}
	l.row, l.value = row, value
	r := &l.record
	r.Reset(value)
	r.Key, r.Topic, r.Partition, r.Timestamp, r.Headers = row.KeyBytes(), table.Name, row.Partition(), row.Timestamp(), &l.row
	return nil
}

// Record is the row in focus, for expressions.
func (l *Lens) Record() *expr.Record { return &l.record }

// Show focuses on a row and gives it with the selected fields, or whole if
// selection is nil.
func (l *Lens) Show(ctx context.Context, table *Table, row index.Row, selection *expr.Projection) (Record, error) {
	err := l.Focus(ctx, table, row)
	shown := Record{Table: table.Name, Row: row, Value: l.value, IsJSON: true}
	switch {
	case err != nil:
		return Record{}, err
	case selection != nil:
		if l.selected, err = selection.Append(l.selected[:0], &l.record); err != nil {
			return Record{}, &ParameterError{"select", fmt.Errorf("on the key %q: %w", row.Key(), err)}
		}
		shown.Value = l.selected
	case !expr.IsJSON(l.value):
		shown.Value, shown.IsJSON = row.ValueBytes(), false
	}
	return shown, nil
}
