package worker

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/sow/internal/keys"
)

// Decode gives a value as JSON, which is valid until the next call.
func (r *Run) Decode(ctx context.Context, of format.Format, part format.Part) (json []byte, invalid, err error) {
	invalid, err = r.whileUnavailable(ctx, func() (invalid error) {
		json, invalid = format.Decoder{Format: of, Registry: r.Registry}.Decode(ctx, &r.decoded, part)
		return invalid
	})
	return json, invalid, err
}

// DecodeKey is keys.Decode.
func (r *Run) DecodeKey(ctx context.Context, of format.Format, record *kgo.Record) (key keys.Key, invalid, err error) {
	invalid, err = r.whileUnavailable(ctx, func() (invalid error) {
		key, invalid = keys.Decode(ctx, format.Decoder{Format: of, Registry: r.Registry}, record)
		return invalid
	})
	return key, invalid, err
}

// ReadKey is keys.Read.
func (r *Run) ReadKey(ctx context.Context, of format.Format, record *kgo.Record) (key keys.Key, err error) {
	_, err = r.whileUnavailable(ctx, func() (unavailable error) {
		key, unavailable = keys.Read(ctx, format.Decoder{Format: of, Registry: r.Registry}, record)
		return unavailable
	})
	return key, err
}

// whileUnavailable decodes again for as long as the registry is away.
func (r *Run) whileUnavailable(ctx context.Context, decode func() error) (invalid, err error) {
	for {
		if invalid = decode(); invalid == nil || !errors.Is(invalid, format.ErrUnavailable) {
			return invalid, nil
		}
		if err := r.Session.Stall(ctx, invalid); err != nil {
			return nil, err
		}
	}
}
