package sourced

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
)

var errOwnKeyGone = errors.New("the record's own key is not in the row")

// Draft is a maintainer for a job.Draft. Before it reads the sources, it takes those of the
// table's present rows that they can no longer give.
type Draft struct {
	m *maintainer
	// These have, by source, the first offsets and those of the present build.
	starts, read [][]int64
	change       define.Change
	// covered has, by key, the origin of a carried row that stands for all the records before it, and the aliases of old keys.
	covered state.Store
	// coveredEnds has the offsets after the last of those origins.
	coveredEnds map[applied.Partition]int64
	// earlier finds keys as the present build does. It is nil if that one's definition is not known.
	earlier *maintainer
	lastOf  func(key []byte) (applied.Origin, bool)
	// distrusts is set if reading the sources again could undo what records that are gone did.
	distrusts, wasRekeyed bool
}

// OpenDraft takes the progress of the table's present build, and an empty store.
func OpenDraft(ctx context.Context, r *worker.Run, previous job.Progress, store state.Store) (*Draft, error) {
	m, err := open(ctx, r)
	d := &Draft{m: m, change: r.Table.ChangeFrom(previous.Revision), covered: store, coveredEnds: map[applied.Partition]int64{}}
	for _, source := range r.Session.Sources {
		d.starts, d.read = append(d.starts, r.Session.Reached(source)), append(d.read, previous.Offsets(source))
	}
	if d.wasRekeyed = WasRekeyed(previous); d.wasRekeyed {
		r.Session.Notes[rekeyedNote] = "yes"
	}
	return d, err
}

// Begin comes first. earlier is the present build's definition, or nil, and lastOf gives the origin of the last record that
// it has for a key. distrusts is for sources that have lost records, so that reading them again could undo what those did.
func (d *Draft) Begin(earlier *define.Table, lastOf func(key []byte) (applied.Origin, bool), distrusts bool) {
	if earlier != nil && earlier.Format == d.m.table.Format {
		d.earlier = &maintainer{run: d.m.run, table: earlier, applied: d.m.applied}
		d.earlier.studyKey()
	}
	d.lastOf, d.distrusts, d.m.draft = lastOf, distrusts, d
}

// OriginOf reads one of the table's own records.
func (d *Draft) OriginOf(row *kgo.Record) applied.Origin { return d.m.applied.OriginOf(row) }

// Step is the job.Worker. It leaves no row that is overdue.
func (d *Draft) Step(ctx context.Context, in []*kgo.Record) (_ []*kgo.Record, err error) {
	if in, err = d.redirectDeletes(ctx, in); err != nil {
		return nil, err
	}
	for {
		if _, err := d.m.step(ctx, in); err != nil {
			return nil, err
		}
		if in = nil; d.m.states.expired(d.m.session.Horizon().UnixMilli()) == nil {
			return nil, nil
		}
	}
}

// Needs reports whether one of the draft's tombstones can still matter to a record of some time.
func (d *Draft) Needs(tombstone *kgo.Record, at time.Time) bool {
	ks := d.m.states
	return (ks.hasVersions || ks.multiPartition) && at.UnixMilli()-d.m.applied.OriginOf(tombstone).DeletedAt <= ks.keepDeletes
}

// Carry takes rows and tombstones of the table, each with its source's name as Topic, and those of
// one source partition in order. It gives each one's new key, or nil if it sent it to the errors topic.
func (d *Draft) Carry(ctx context.Context, rows []*kgo.Record) (keys [][]byte, _ error) {
	m := d.m
	defer func() { m.keys = nil }()
	if err := m.ensureStates(ctx, rows); err != nil {
		return nil, err
	}
	for _, old := range rows {
		origin := m.applied.OriginOf(old)
		record := &kgo.Record{
			Topic: old.Topic, Partition: origin.Number, Offset: origin.Offset, Key: old.Key, Value: old.Value,
			Headers: rowheader.WithoutReserved(old.Headers), Timestamp: time.UnixMilli(rowheader.SourceTime(old)),
		}
		row, invalid, err := d.rowFor(ctx, old, update{record: record, Origin: origin})
		switch m.ties = nil; {
		case err != nil:
			return nil, err
		case invalid != nil:
			record.Key = old.Key
			m.addError(m.run.Out.Rejection(record, fmt.Errorf("the source no longer has this row's record, and the new definition cannot use the row: %w", invalid)))
			keys = append(keys, nil)
			continue
		}
		origin = m.applied.OriginOf(row)
		m.newest = max(m.newest, origin.Time)
		if d.standsForEarlier(old, origin) {
			d.cover(row.Key, origin)
		}
		if err := m.write(ctx, m.run.Out.Address(row), m.states.stateOf(row, origin)); err != nil {
			return nil, err
		}
		if keys = append(keys, bytes.Clone(row.Key)); d.change.Key {
			if d.addAlias(old.Key, row.Key); origin.Kind == applied.Merged {
				m.session.Notes[rekeyedNote] = "yes" // its deltas may lack the new key
			}
		}
	}
	return keys, cmp.Or(m.flushUpTo(ctx, applied.AllKeys), m.checkMemory())
}

// rowFor gives the draft's record for one of the table's, which u stands for.
func (d *Draft) rowFor(ctx context.Context, old *kgo.Record, u update) (row *kgo.Record, invalid, err error) {
	m, kind := d.m, u.Kind
	if row = new(kgo.Record); old.Value == nil || !d.change.Key && !d.change.Version && !d.change.Glob {
		if *row = *old; d.change.Version {
			row.Headers = rowheader.WithoutVersion(row.Headers)
		}
		if _, own := headers.Last(row.Headers, headers.TTL); own && row.Value != nil {
			m.session.Notes[ownTTLNote] = "yes"
		}
		return row, nil, nil
	}
	if u.json, invalid, err = m.run.Decode(ctx, m.table.Format, format.ValueOf(u.record)); invalid != nil || err != nil {
		return nil, invalid, err
	} else if u.json == nil {
		u.json = []byte{}
	}
	switch {
	case !d.change.Key:
		m.record.ResetKafka(u.record, u.json)
		if u.key, invalid = old.Key, m.reads.Check(&m.record, "the key or the version"); len(m.table.Key) == 0 {
			u.ownKey = old.Key
		}
	case !d.change.HadOwnKeys && m.table.NeedsOwnKey():
		invalid = errOwnKeyGone
	default:
		if !d.change.HadOwnKeys {
			u.record.Key = nil
		}
		invalid, err = m.findKey(ctx, &u)
	}
	if invalid != nil || err != nil {
		return nil, invalid, err
	}
	current, err := m.states.get(u.key, u.Time)
	if err != nil {
		return nil, nil, err
	}
	if _, invalid = m.makeRow(row, u, current); invalid != nil {
		return nil, invalid, nil
	}
	// It stays one that deltas have made, or the next change would take its last delta for all of it.
	origin := m.applied.OriginOf(row)
	origin.Kind, origin.UnversionedAt = kind, max(origin.UnversionedAt, u.UnversionedAt)
	row.Headers = row.Headers[:len(row.Headers)-1]
	m.applied.AddOrigin(row, origin)
	return row, nil, nil
}

// standsForEarlier reports whether a row's earlier records must not be applied again: a delta to its own
// result, or any record in place of a later one that is gone. A whole value whose place in the order is
// known, and from before all that its partition still has, can hold its own against them.
func (d *Draft) standsForEarlier(old *kgo.Record, origin applied.Origin) bool {
	if origin.Source == applied.UnknownSource {
		tag, _ := applied.StoredOrigin(old)
		return len(tag) == 0
	}
	return origin.Kind != applied.Replaced || origin.Offset >= d.starts[origin.Source][origin.Number]
}

func (d *Draft) cover(key []byte, by applied.Origin) {
	d.coveredEnds[by.Partition] = max(d.coveredEnds[by.Partition], by.Offset+1)
	value, _ := binary.Append(nil, binary.BigEndian, by) // it has only numbers
	d.covered.Set(append([]byte{'k'}, key...), value)
}

func (d *Draft) isCovered(u update) bool {
	value, found := d.covered.Get(append([]byte{'k'}, u.key...))
	if !found {
		return false
	}
	var by applied.Origin
	_, _ = binary.Decode(value, binary.BigEndian, &by) // cover wrote it
	return d.isUpTo(u, by)
}

// isUpTo reports whether the present build took a record no later than the one that is some origin.
func (d *Draft) isUpTo(u update, by applied.Origin) bool {
	if u.Partition == by.Partition {
		return u.Offset <= by.Offset
	}
	return (by.Source == applied.UnknownSource || u.Precedes(by)) && d.WasRead(u.Position)
}

// coveredEnd is an offset that no covered record of a partition reaches.
func (d *Draft) coveredEnd(partition applied.Partition) int64 {
	if read := d.read[partition.Source]; int(partition.Number) < len(read) {
		return max(d.coveredEnds[partition], read[partition.Number])
	}
	return d.coveredEnds[partition]
}

// WasRead reports whether the present build had taken a source record when the draft began.
func (d *Draft) WasRead(at applied.Position) bool {
	read := d.read[at.Source]
	return int(at.Number) < len(read) && at.Offset < read[at.Number]
}

// wasDeleted reports whether the present build made a row of a record, and no longer has that row.
// The delete may be gone from the source, and its tombstone from the table.
func (d *Draft) wasDeleted(ctx context.Context, u update) bool {
	e := d.earlier
	if !d.distrusts || u.isDelete() || !d.WasRead(u.Position) || e == nil && d.change.Key {
		return false
	}
	if e != nil {
		e.keys = e.keys[:0]
		if invalid, err := e.findKey(ctx, &u); invalid != nil || err != nil {
			return false
		}
		if e.table.Version != nil && u.op != rowheader.OpMerge && !rowheader.IsVersion(e.table.Version.Eval(&e.record)) {
			return false
		}
	}
	// One that came after the delete was outdated by its version.
	last, found := d.lastOf(u.key)
	return !found || !last.IsLive() && (last.Source == applied.UnknownSource || d.isUpTo(u, last))
}
