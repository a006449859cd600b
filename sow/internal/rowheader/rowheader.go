// Package rowheader defines the record headers of a table's rows, and of the deletes that
// the proxy writes to a source. Kafka stores them, so their names and forms must never
// change. It keeps no state, so any goroutine may use it.
package rowheader

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/headers"
)

const (
	// Table keeps a source record from every other table that has the same source.
	Table = "penstock-table"
	// Topic names the source of a row, where the source is a glob.
	Topic = "penstock-topic"
	// Version is the row's version, as JSON.
	Version = headers.Version
	// Time is the source record's timestamp in milliseconds, where the broker replaces the row's own.
	Time = "penstock-timestamp"
	// Reason says why a tombstone was written.
	Reason = headers.Reason
)

// Why a row was removed.
const (
	Deleted = "deleted"
	Expired = "expired"
	// Match is for a row that is still in its table, and has left a view or a watch.
	Match = "match"
	// Rebuild is for a row that a changed definition, or a rebuild, does not give.
	Rebuild = "rebuild"
	// Truncated means that the broker deleted the row's record, so no tombstone has it.
	Truncated = "truncated"
)

// The values of headers.Op.
const (
	OpMerge  = "merge"
	OpDelete = "delete"
)

// MaxVersionBytes bounds a Version.
const MaxVersionBytes = 1024

// Add appends a header.
func Add(record *kgo.Record, name string, value []byte) {
	record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: value})
}

// WithoutReserved drops the headers that only a maintainer may give a row.
func WithoutReserved(list []kgo.RecordHeader) []kgo.RecordHeader {
	return without(list, isReserved)
}

// WithoutVersion is for a tombstone whose version no longer counts.
func WithoutVersion(list []kgo.RecordHeader) []kgo.RecordHeader {
	return without(list, func(header kgo.RecordHeader) bool { return header.Key == Version })
}

func isReserved(header kgo.RecordHeader) bool {
	switch header.Key {
	case headers.Op, Table, IfRow, Version, Topic, Time, Reason, headers.Progress:
		return true
	}
	return false
}

// without never changes the list, and neither does an append to its result.
func without(list []kgo.RecordHeader, drop func(kgo.RecordHeader) bool) []kgo.RecordHeader {
	if !slices.ContainsFunc(list, drop) {
		return slices.Clip(list)
	}
	return slices.DeleteFunc(slices.Clone(list), drop)
}

// SourceTime is the timestamp of the source record that a row was made from, in milliseconds.
func SourceTime(row *kgo.Record) int64 {
	if header, _ := headers.Last(row.Headers, Time); header != nil {
		milliseconds, _ := strconv.ParseInt(string(header), 10, 64) // the maintainer wrote it
		return milliseconds
	}
	return row.Timestamp.UnixMilli()
}

// IsVersion reports whether a value can be a Version.
func IsVersion(v expr.Value) bool {
	return (v.Kind() == expr.Number || v.Kind() == expr.String) && len(v.AppendJSON(make([]byte, 0, 32))) <= MaxVersionBytes
}

// Tombstone makes the record that removes a row.
func Tombstone(key []byte, schema KeySchema, reason string) *kgo.Record {
	return &kgo.Record{Key: key, Headers: append(schema.Headers(), kgo.RecordHeader{Key: Reason, Value: []byte(reason)})}
}

// IsRebuild recognises the tombstones that remove a changed definition's rows.
func IsRebuild(record *kgo.Record) bool {
	return record.Value == nil && len(record.Headers) == 1 && record.Headers[0].Key == Reason && string(record.Headers[0].Value) == Rebuild
}

// KnownReason trusts a tombstone's header only for the known reasons, since any
// producer can write to a table that is indexed in place.
func KnownReason(header []byte) string {
	switch string(header) {
	case Expired:
		return Expired
	case Match:
		return Match
	}
	return Deleted
}

// KeySchema is the header by which a key with no frame names its schema, or empty. A consumer
// cannot decode the key without it, so every record that is written for the key must have it.
type KeySchema string

// KeySchemaOf reads a record's headers.
func KeySchemaOf(list []kgo.RecordHeader) KeySchema {
	value, _ := headers.Last(list, format.KeySchemaHeader)
	return KeySchema(value)
}

// Headers is nil for an empty KeySchema.
func (s KeySchema) Headers() []kgo.RecordHeader {
	if s == "" {
		return nil
	}
	return []kgo.RecordHeader{{Key: format.KeySchemaHeader, Value: []byte(s)}}
}

// WithoutKeySchema is for a record that is given another key, which its schema would not fit.
func WithoutKeySchema(list []kgo.RecordHeader) []kgo.RecordHeader {
	return without(list, func(header kgo.RecordHeader) bool { return header.Key == format.KeySchemaHeader })
}
