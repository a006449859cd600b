package sourced

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"penstock/internal/expr"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/rowheader"
)

// findKey sets the key of an update's row.
func (s *maintainer) findKey(ctx context.Context, u *update) (invalid, err error) {
	if u.json == nil {
		return s.findDeletedKey(ctx, u)
	}
	s.record.ResetKafka(u.record, u.json)
	if invalid = cmp.Or(s.record.Err(), s.reads.Check(&s.record, "the key or the version")); invalid != nil {
		return invalid, nil
	}
	if u.op == rowheader.OpMerge {
		if invalid = expr.ReadsAll().Check(&s.record, "a merge"); invalid != nil {
			return invalid, nil
		}
	}
	own := keys.Key{Text: u.record.Key}
	if s.table.KeyFormat != "" && own.Text != nil && s.readsOwnKey {
		if own, invalid, err = s.run.DecodeKey(ctx, s.table.KeyFormat, u.record); invalid != nil || err != nil {
			return invalid, err
		}
	}
	switch u.ownKey, s.record.Key = own.Text, own.Text; {
	case len(s.table.Key) > 0:
		u.key, invalid = s.computeKey()
		return invalid, nil
	case own.Text == nil:
		return errors.New("the record has no key, and the table defines none"), nil
	}
	u.key = own.Text
	return nil, nil
}

// findDeletedKey is for a record with no value. Its key is the row's own, or else has the fields that the row's was made of.
func (s *maintainer) findDeletedKey(ctx context.Context, u *update) (invalid, err error) {
	u.key = u.record.Key
	if u.key != nil && (u.condition != nil || s.states.byKey[string(u.key)] != nil) {
		return nil, nil
	}
	own := keys.Key{Text: u.key}
	if u.key != nil && (s.table.KeyFormat != "" || len(s.table.Key) > 0) {
		// Producers write keys as they write values, as a rule. One that is said to be text may still be a struct.
		decoded, invalid, err := s.run.DecodeKey(ctx, cmp.Or(s.table.KeyFormat, s.table.Format), u.record)
		switch {
		case err != nil || invalid != nil && s.table.KeyFormat != "":
			return invalid, err
		case s.table.KeyFormat != "":
			own = decoded
		case invalid == nil && decoded.IsStruct():
			own, own.Text = decoded, u.key
		}
	}
	u.key = own.Text
	if value := own.AsValue(); len(s.table.Key) > 0 && (value != nil || !s.keyUses.Value) {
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
func (s *maintainer) computeKey() ([]byte, error) {
	start := len(s.keys)
	grown, err := s.table.Key.Append(slices.Grow(s.keys, 1), &s.record) // an empty key is not a null one
	if err != nil {
		return nil, err
	}
	s.keys = grown
	return slices.Clip(grown[start:]), nil
}
