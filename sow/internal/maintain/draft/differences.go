package draft

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
)

// Counts says how a draft differs from its table.
type Counts struct {
	// Rows is how many the table has now.
	Rows int `json:"rows"`
	// Added, Changed and Removed count keys, so a row that gets another key is one removed and one added.
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Removed int `json:"removed"`
	// Lost is the rows that would go, and that no source could give again.
	Lost int `json:"lost"`
	// Rejected is the records and rows that the new definition cannot use.
	Rejected int `json:"rejected"`

	bytes int64
}

// Compare counts the differences.
func (d *Draft) Compare(ctx context.Context) (Counts, error) {
	return d.differences(ctx, func(*kgo.Record) error { return nil })
}

// Adopt writes the differences that Compare has counted, and makes the draft the job's build. See job.Session.Adopt.
func (d *Draft) Adopt(ctx context.Context, session *job.Session, counts Counts) error {
	steps := []job.Produce{func(write func([]*kgo.Record) error) error {
		if err := write(d.rows.rejected); err != nil {
			return err
		}
		return d.writeDifferences(ctx, write, true)
	}}
	// A row that moves leaves a tombstone in another partition, and a consumer may read that last. So the rows follow once more.
	if d.hasGrown() {
		steps = append(steps, func(write func([]*kgo.Record) error) error { return d.writeDifferences(ctx, write, false) })
	}
	return session.Adopt(ctx, d.Job, counts.bytes+int64(d.rows.rejectedBytes), steps...)
}

func (d *Draft) hasGrown() bool { return d.Previous.OutputPartitions != len(d.Job.Output.Leaders) }

func (d *Draft) writeDifferences(ctx context.Context, write func([]*kgo.Record) error, withTombstones bool) error {
	var batch []*kgo.Record
	size := 0
	_, err := d.differences(ctx, func(record *kgo.Record) error {
		if record.Value == nil && !withTombstones {
			return nil
		}
		if d.Table.History > 0 || record.Timestamp.IsZero() {
			record.Timestamp = time.Now()
		}
		if batch, size = append(batch, record), size+weight(record); size < worker.MaxWriteBytes {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return write(full)
	})
	if err != nil {
		return err
	}
	return write(batch)
}

// differences visits the records that turn the table into the draft.
func (d *Draft) differences(ctx context.Context, visit func(*kgo.Record) error) (counts Counts, err error) {
	counts.Rejected = d.rows.rejectedCount
	give := func(record *kgo.Record) {
		counts.bytes += int64(weight(record))
		err = visit(record)
	}
	for place, value := range state.Each(d.present.store, entryPrefix) {
		if err != nil || ctx.Err() != nil {
			break
		}
		partition, key, e := int32(binary.BigEndian.Uint32(place)), place[4:], decodeEntry(value)
		if e.Live {
			counts.Rows++
		}
		if e.Lost || e.home != nil && d.isDisplaced(e) {
			counts.Lost++
		}
		if _, found := d.rows.store.Get(rowKey(key)); found && d.run.Out.PartitionOf(key) == partition {
			continue
		}
		if e.Live {
			counts.Removed++
		}
		// A deleted row's version must not outrank those of another kind.
		if e.Live || e.Versioned && (d.change.Version || d.change.Key) {
			tombstone := rowheader.Tombstone(key, e.schema, rowheader.Rebuild)
			tombstone.Topic, tombstone.Partition = d.Table.Name, partition
			give(tombstone)
		}
	}
	now := time.Now()
	for key, value := range state.Each(d.rows.store, rowPrefix) {
		if err != nil || ctx.Err() != nil {
			break
		}
		row := d.run.Out.Address(decodeRecord(key, value))
		switch e, found := d.present.get(placeOf(row.Partition, key)); {
		case found && e.Digest == d.digest(row):
			continue
		case row.Value != nil && e.Live:
			counts.Changed++
		case row.Value != nil:
			counts.Added++
		case e.Live:
			counts.Removed++
		case !e.Versioned && !d.needs(row, now):
			continue
		}
		give(row)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = d.check()
	}
	return counts, err
}

// isDisplaced reports whether an older record of something else has taken the key that a row was carried to.
func (d *Draft) isDisplaced(e entry) bool {
	row := d.rows.row(e.home)
	if row == nil || d.isNews(row) {
		return false
	} else if row.Value != nil {
		return contentOf(row) != e.Content
	}
	reason, _ := headers.Last(row.Headers, rowheader.Reason)
	return string(reason) != rowheader.Expired
}

// isNews reports whether a row is from a record that the table had not taken when the draft began.
func (d *Draft) isNews(row *kgo.Record) bool {
	tag, origin := applied.StoredOrigin(row)
	source := d.sourceOf(tag)
	if source < 0 {
		return false
	}
	origin.Source = int32(source)
	return origin.Offset >= d.Job.Starts[source][origin.Number] && !d.sourced.WasRead(origin.Position)
}
