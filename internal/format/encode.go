package format

import (
	"context"
	"fmt"
	"slices"
)

// Encode writes changed JSON in the original's schema, behind the original's frame if it
// has one. What did not change keeps its meaning, and what Decode does not show is dropped.
// A field that is null or missing becomes null if it can, and else its type's empty value.
// An error names the field and never quotes its value.
func (d Decoder) Encode(ctx context.Context, original Part, changed []byte) ([]byte, error) {
	if !d.Format.NeedsRegistry() {
		frame, _ := Unframe(original.Bytes)
		return slices.Concat(frame, changed), nil
	}
	id, found, message, err := d.find(ctx, original)
	if err != nil {
		return nil, err
	}
	to, err := parseJSON(changed)
	if err != nil {
		return nil, fmt.Errorf("the changed %s is not JSON", original.name())
	}
	// Never nil, which would be a tombstone.
	encoded := append(make([]byte, 0, len(original.Bytes)), original.Bytes[:len(original.Bytes)-len(message.body)]...)
	if encoded, err = found.appendChanged(encoded, message, to); err != nil {
		return nil, fmt.Errorf("the changed %s does not fit its schema, %s: %w", original.name(), id, err)
	}
	return encoded, nil
}

// A codec reads and writes the messages of one schema.
type codec interface {
	appendJSON(dst []byte, message payload) ([]byte, error)
	// appendChanged writes a message whose JSON has been changed to what parseJSON gave.
	appendChanged(dst []byte, message payload, to any) ([]byte, error)
}
