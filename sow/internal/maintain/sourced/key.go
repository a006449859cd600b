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
func (m *maintainer) findKey(ctx context.Context, u *update) (invalid, err error) {
	if u.json == nil {
		return m.findDeletedKey(ctx, u)
	}
	m.record.ResetKafka(u.record, u.json)
	if invalid = cmp.Or(m.record.Err(), m.reads.Check(&m.record, "the key or the version")); invalid != nil {
		return invalid, nil
	}
	if u.op == rowheader.OpMerge {
		if invalid = expr.ReadsAll().Check(&m.record, "a merge"); invalid != nil {
			return invalid, nil
		}
	}
	own := keys.Key{Text: u.record.Key}
	if m.table.KeyFormat != "" && own.Text != nil && m.readsOwnKey {
		if own, invalid, err = m.run.DecodeKey(ctx, m.table.KeyFormat, u.record); invalid != nil || err != nil {
			return invalid, err
		}
	}
	switch u.ownKey, m.record.Key = own.Text, own.Text; {
	case len(m.table.Key) > 0:
		u.key, invalid = m.computeKey()
		return invalid, nil
	case own.Text == nil:
		return errors.New("the record has no key, and the table defines none"), nil
	}
	u.key = own.Text
	return nil, nil
}

// findDeletedKey is for a record with no value. Its key is the row's own, or else has the fields that the row's was made of.
func (m *maintainer) findDeletedKey(ctx context.Context, u *update) (invalid, err error) {
	u.key = u.record.Key
	if u.key != nil {
		if known, err := m.states.get(u.key, u.Time); err != nil || known != nil || u.condition != nil {
			return nil, err
		}
	}
	own := keys.Key{Text: u.key}
	if u.key != nil && (m.table.KeyFormat != "" || len(m.table.Key) > 0) {
		// Producers write keys as they write values, as a rule. One that is said to be text may still be a struct.
		decoded, invalid, err := m.run.DecodeKey(ctx, cmp.Or(m.table.KeyFormat, m.table.Format), u.record)
		switch {
		case err != nil || invalid != nil && m.table.KeyFormat != "":
			return invalid, err
		case m.table.KeyFormat != "":
			own = decoded
		case invalid == nil && decoded.IsStruct():
			own, own.Text = decoded, u.key
		}
	}
	u.key = own.Text
	if value := own.AsValue(); len(m.table.Key) > 0 && (value != nil || !m.keyUses.Value) {
		m.record.ResetKafka(u.record, value)
		m.record.Key = own.Text
		if key, err := m.computeKey(); err == nil {
			u.key = key
		}
	}
	if u.key == nil {
		return errors.New("a null value deletes the row of the record's key, and the record has no key"), nil
	}
	return nil, nil
}

// computeKey evaluates m.record.
func (m *maintainer) computeKey() ([]byte, error) {
	start := len(m.keys)
	grown, err := m.table.Key.Append(slices.Grow(m.keys, 1), &m.record) // an empty key is not a null one
	if err != nil {
		return nil, err
	}
	m.keys = grown
	return slices.Clip(grown[start:]), nil
}
