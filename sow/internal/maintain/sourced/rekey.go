package sourced

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

// rekeyedNote is set for good once a build has rows that its sources alone would not give under its key.
const rekeyedNote = "rekeyed"

// WasRekeyed reports whether reading a build's sources again could bring back deleted rows, or miss deltas.
func WasRekeyed(progress job.Progress) bool { return progress.Notes[rekeyedNote] != "" }

// aliasPrefix begins the keys in Draft.covered of the new keys that an old one's records have had.
func aliasPrefix(old []byte) []byte {
	return append(binary.AppendUvarint([]byte{'a'}, uint64(len(old))), old...)
}

func (d *Draft) addAlias(old, key []byte) { d.covered.Set(append(aliasPrefix(old), key...), nil) }

// redirectDeletes is for a change of key. A delete that names a row only by its old key is
// replaced by one for each row that the records of that key have made.
func (d *Draft) redirectDeletes(ctx context.Context, in []*kgo.Record) (out []*kgo.Record, _ error) {
	m, e := d.m, d.earlier
	if e == nil || !d.change.Key && !d.wasRekeyed {
		return in, nil
	}
	e.states = m.states
	for _, record := range in {
		if out = append(out, record); m.isForAnother(record) {
			continue
		}
		e.keys, m.keys = e.keys[:0], m.keys[:0]
		old, invalid, err := e.parse(ctx, record)
		if err != nil {
			return nil, err
		} else if invalid != nil {
			continue
		}
		u, invalid, err := m.parse(ctx, record)
		switch {
		case err != nil:
			return nil, err
		case old.isDelete() && d.wasRekeyed && d.spared(old):
			out = out[:len(out)-1]
		case !d.change.Key:
		case old.isDelete():
			if deletes := d.deletesFor(old, u.key); deletes != nil {
				out, m.session.Notes[rekeyedNote] = append(out[:len(out)-1], deletes...), "yes"
			}
		case invalid == nil:
			d.addAlias(old.key, u.key)
		}
	}
	return out, nil
}

// spared reports whether a row has outlasted a delete of its key, which was then meant for an earlier kind of key.
func (d *Draft) spared(old update) bool {
	last, found := d.lastOf(old.key)
	return found && last.IsLive() && d.WasRead(old.Position) && !d.isUpTo(old, last)
}

// deletesFor gives nil for a delete that finds its row by the new key, which may be nil, or that has none to find.
func (d *Draft) deletesFor(old update, key []byte) (deletes []*kgo.Record) {
	prefix := aliasPrefix(old.key)
	last, found := d.lastOf(old.key)
	stays := found && last.IsLive()
	if stays && old.json != nil && d.earlier.table.Version != nil && d.WasRead(old.Position) {
		return nil // its version may have been too low
	}
	for alias := range state.Each(d.covered, prefix...) {
		if key != nil && bytes.Equal(alias, key) {
			return nil
		}
		record := *old.record
		if record.Key, record.Value = alias, nil; !stays {
			record.Headers = slices.DeleteFunc(slices.Clone(record.Headers), func(h kgo.RecordHeader) bool { return h.Key == rowheader.IfRow })
		}
		deletes = append(deletes, &record)
	}
	for _, record := range deletes {
		if old.condition == nil {
			d.covered.Delete(append(slices.Clip(prefix), record.Key...))
		}
	}
	return deletes
}
