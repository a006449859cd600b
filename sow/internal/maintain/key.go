package maintain

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/sow/internal/keys"
)

// findKey sets the key of an update's row. fault is the record's own.
func (s *sourced) findKey(ctx context.Context, u *update) (fault, err error) {
	if u.json == nil {
		return s.findDeletedKey(ctx, u)
	}
	s.record.ResetKafka(u.record, u.json)
	if fault = cmp.Or(s.record.Err(), s.reads.Check(&s.record, "the key or the version")); fault != nil {
		return fault, nil
	}
	if u.op == opMerge {
		if fault = expr.ReadsAll().Check(&s.record, "a merge"); fault != nil {
			return fault, nil
		}
	}
	own := keys.Key{Text: u.record.Key}
	if s.KeyFormat != "" && own.Text != nil && s.readsOwnKey {
		if own, fault, err = s.decodeKey(ctx, s.KeyFormat, u.record); fault != nil || err != nil {
			return fault, err
		}
	}
	switch u.ownKey, s.record.Key = own.Text, own.Text; {
	case len(s.Key) > 0:
		u.key, fault = s.computeKey()
		return fault, nil
	case own.Text == nil:
		return errors.New("the record has no key, and the table defines none"), nil
	}
	u.key = own.Text
	return nil, nil
}

// findDeletedKey is for a record with no value. Its key is the row's own, or else has the fields that the row's was made of.
func (s *sourced) findDeletedKey(ctx context.Context, u *update) (fault, err error) {
	u.key = u.record.Key
	if u.key != nil && (u.condition != nil || s.memory.rows[string(u.key)] != nil) {
		return nil, nil
	}
	own := keys.Key{Text: u.key}
	if u.key != nil && (s.KeyFormat != "" || len(s.Key) > 0) {
		// Producers write keys as they write values, as a rule. One that is said to be text may still be a struct.
		decoded, fault, err := s.decodeKey(ctx, cmp.Or(s.KeyFormat, s.Format), u.record)
		switch {
		case err != nil || fault != nil && s.KeyFormat != "":
			return fault, err
		case s.KeyFormat != "":
			own = decoded
		case fault == nil && decoded.IsStruct():
			own, own.Text = decoded, u.key
		}
	}
	u.key = own.Text
	if value := own.AsValue(); len(s.Key) > 0 && (value != nil || !s.keyUses.Value) {
		s.record.ResetKafka(u.record, value)
		s.record.Key = own.Text
		if key, err := s.computeKey(); err == nil {
			u.key = key
		}
	}
	if u.key == nil {
		return errors.New("a null value deletes the row of the record's key, and the record has no key"), nil
	}
	return nil, nil
}

// computeKey evaluates s.record.
func (s *sourced) computeKey() ([]byte, error) {
	start := len(s.keys)
	grown, err := s.Key.Append(slices.Grow(s.keys, 1), &s.record) // an empty key is not a null one
	if err != nil {
		return nil, err
	}
	s.keys = grown
	return slices.Clip(grown[start:]), nil
}

func (r *run) decodeKey(ctx context.Context, of format.Format, record *kgo.Record) (key keys.Key, fault, err error) {
	fault, err = r.whileUnavailable(ctx, func() (fault error) {
		key, fault = keys.Decode(ctx, format.Decoder{Format: of, Registry: r.Registry}, record)
		return fault
	})
	return key, fault, err
}
