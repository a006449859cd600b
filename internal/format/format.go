// Package format shows a record's key or value as JSON, whatever it was written in, and
// owns the schemas that this takes. All of it is safe for any goroutine, but
// decoding may wait for the schema registry and must stay off the event loops.
package format

import (
	"context"
	"errors"
	"fmt"

	"penstock/internal/setting"
)

// Format is how values are encoded.
type Format string

// Avro and Protobuf come in the Schema Registry's framing, and JSON may.
const (
	JSON     Format = "json"
	Avro     Format = "avro"
	Protobuf Format = "protobuf"
)

// Formats lists them, the default first.
var Formats = []Format{JSON, Avro, Protobuf}

// NeedsRegistry reports whether decoding may wait for the schema registry.
func (f Format) NeedsRegistry() bool { return f == Avro || f == Protobuf }

// CheckRegistry reports a format that needs a schema registry, in a config that has none.
func (f Format) CheckRegistry(field string, hasRegistry bool) error {
	if f.NeedsRegistry() && !hasRegistry {
		return setting.Invalid(field, "%s needs the schemas; add schema_registry, with its url, to the config", f)
	}
	return nil
}

// maxJSONBytes bounds what one value may grow to.
const maxJSONBytes = 32 << 20

// ErrUnavailable means that a value may be valid, and that its schema cannot be
// had just now. Every other error is the value's own.
var ErrUnavailable = errors.New("the schema registry is unavailable")

var errTooLarge = fmt.Errorf("it is over %d MiB as JSON", maxJSONBytes>>20)

// Decoder reads one format. The zero Decoder reads JSON.
type Decoder struct {
	Format   Format
	Registry *Registry
}

// Decode gives JSON that is a slice of the part's bytes, or else builds it in
// *scratch. It does not check what claims to be JSON.
func (d Decoder) Decode(ctx context.Context, scratch *[]byte, part Part) ([]byte, error) {
	if !d.Format.NeedsRegistry() {
		_, body := Unframe(part.Bytes)
		return body, nil
	}
	id, found, message, err := d.find(ctx, part)
	if err != nil {
		return nil, err
	}
	decoded, err := found.appendJSON((*scratch)[:0], message)
	if err == nil && len(decoded) > maxJSONBytes {
		err = errTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("the %s does not fit its schema, %s: %w", part.name(), id, err)
	}
	*scratch = decoded
	return decoded, nil
}

// find gives a part's schema, and the message without its frame.
func (d Decoder) find(ctx context.Context, part Part) (id schemaID, found *schema, message payload, err error) {
	if id, message, err = part.parse(d.Format); err == nil {
		found, err = d.Registry.schema(ctx, id)
	}
	if err == nil && found.format != d.Format {
		err = fmt.Errorf("the %s's schema, %s, is for %s and not for %s", part.name(), id, found.format, d.Format)
	}
	return id, found, message, err
}
