package index

import (
	"context"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/sow/internal/rowheader"
)

// Table is what it takes to evaluate expressions on a table's rows.
type Table struct {
	Name    string
	Decoder format.Decoder
	// FirstTopic is where producers wrote the values, unless each row names its own.
	FirstTopic setting.Pattern
}

// Load resets a record to a row, and gives the value as JSON, which may be in scratch. If that
// cannot be decoded, it says why, and the record has no fields.
func (t *Table) Load(ctx context.Context, into *expr.Record, row *Row, scratch *[]byte) ([]byte, error) {
	part := format.Part{Bytes: row.ValueBytes(), Topic: string(t.FirstTopic), Headers: row}
	if t.Decoder.Format.NeedsRegistry() && t.FirstTopic.IsGlob() {
		part.Topic = string(row.Header(rowheader.Topic))
	}
	value, err := t.Decoder.Decode(ctx, scratch, part)
	if err != nil {
		value = nil
	}
	into.Reset(value)
	into.Key, into.Topic, into.Partition, into.Timestamp, into.Headers = row.KeyBytes(), t.Name, row.Partition(), row.Timestamp(), row
	return value, err
}
