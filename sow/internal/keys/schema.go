package keys

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/krecord"
)

// Schema is the header by which a key with no frame names its schema, or empty. A consumer
// cannot decode the key without it, so every record that is written for the key must have it.
type Schema string

// SchemaOf reads a record's headers.
func SchemaOf(headers []kgo.RecordHeader) Schema {
	value, _ := krecord.LastHeader(headers, format.KeySchemaHeader)
	return Schema(value)
}

// Headers is nil for an empty Schema.
func (s Schema) Headers() []kgo.RecordHeader {
	if s == "" {
		return nil
	}
	return []kgo.RecordHeader{{Key: format.KeySchemaHeader, Value: []byte(s)}}
}

// WithoutSchema is for a record that is given another key, which its schema would not fit.
func WithoutSchema(headers []kgo.RecordHeader) []kgo.RecordHeader {
	names := func(header kgo.RecordHeader) bool { return header.Key == format.KeySchemaHeader }
	if !slices.ContainsFunc(headers, names) {
		return headers
	}
	return slices.DeleteFunc(slices.Clone(headers), names)
}
