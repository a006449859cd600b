// Package deletion deletes a table's rows for a caller, by key or by filter, without losing an
// update that comes meanwhile. Each deletion works on its caller's goroutine.
package deletion

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/backoff"
	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/kafka"
	"penstock/internal/publish"
	"penstock/sow/internal/define"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/query"
	"penstock/sow/internal/read"
	"penstock/sow/internal/rowheader"
	"penstock/sow/internal/tableset"
)

const (
	maxDeleteRecords = 1000
	maxDeleteBytes   = 1 << 20
	// deleteRounds is how often a row is tried that keeps changing, and still matches.
	deleteRounds = 3
	stablePause  = 20 * time.Millisecond
)

// Request says which rows to delete, and how to write for the caller.
type Request struct {
	Table string
	// Key, or else Filter, finds the rows.
	Key    *string
	Filter string
	// Restrictions keep it to the rows that the caller is shown, and are what Filter sees.
	Restrictions query.Restrictions
	// Write appends records to a topic, as a producer would.
	Write func(ctx context.Context, topic string, records []publish.Record) error
}

// deleter is one call of Run.
type deleter struct {
	Request
	cluster *kafka.Client
	tables  *tableset.Set
	reader  *read.Reader
	entry   tableset.Entry
	// written has the topics that the present round has written to.
	written map[string]bool
}

// Run writes a tombstone for each row that matches in a current snapshot: to the table's source, so that
// a rebuild does not bring the row back. A row that is updated meanwhile is judged again by its new value.
func Run(ctx context.Context, cluster *kafka.Client, tables *tableset.Set, reader *read.Reader, request Request) (deleted int, _ error) {
	e, err := tables.Find(ctx, request.Table, tableset.Current)
	if err != nil {
		return 0, err
	}
	if e.Table.Kind == define.View {
		return 0, failure.Conflictf("%s is a view, which follows the table that it is made from; delete the rows there", e.Table.Name)
	}
	d := &deleter{Request: request, cluster: cluster, tables: tables, reader: reader, entry: e}
	q := read.Query{Tables: []string{e.Table.Name}, Restrictions: d.Restrictions, Key: d.Key, Filter: d.Filter, RowsOnly: true, Consistency: tableset.Current}
	// Whoever names a key means its row, whatever that holds, unless an update could hide the row from it.
	anyValue := d.Key != nil && d.Restrictions[e.Table.Name] == nil
	var left map[string]bool
	for round := 1; round <= deleteRounds && (round == 1 || len(left) > 0); round++ {
		var rows []index.Row
		err := reader.Query(ctx, q, func(found query.Record) error {
			if round == 1 || left[found.Row.Key()] {
				rows = append(rows, found.Row)
			}
			return nil
		})
		if err != nil || len(rows) == 0 {
			return deleted, err
		}
		conditional := !anyValue || e.Table.Maintained() && round < deleteRounds
		if err := d.deleteAll(ctx, rows, conditional); err != nil {
			return deleted, err
		}
		left = d.remaining(ctx, rows)
		if deleted += len(rows) - len(left); anyValue || d.Key != nil && deleted > 0 {
			deleted = 1
		}
	}
	if d.Key != nil && deleted == 0 {
		return 0, failure.Unavailablef("the row kept changing, and was not deleted; try again")
	}
	return deleted, nil
}

func (d *deleter) deleteAll(ctx context.Context, rows []index.Row, conditional bool) error {
	d.written = map[string]bool{}
	for len(rows) > 0 {
		count := 0
		for bytes := 0; count < min(len(rows), maxDeleteRecords) && bytes < maxDeleteBytes; count++ {
			bytes += len(rows[count].StoredKey())
		}
		deleteSome := d.deleteInPlace
		if d.entry.Table.Maintained() {
			deleteSome = d.deleteAtSource
		}
		if err := deleteSome(ctx, rows[:count], conditional); err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// deleteAtSource leaves it to the maintainer to compare each row with the one that was seen.
func (d *deleter) deleteAtSource(ctx context.Context, rows []index.Row, conditional bool) error {
	batches := map[string][]publish.Record{}
	for _, row := range rows {
		record := row.Record()
		tombstone := publish.Record{Key: row.KeyBytes(), Partition: publish.AnyPartition, Timestamp: timestampAfter(rowheader.SourceTime(record)), Headers: []kgo.RecordHeader{
			{Key: headers.Op, Value: []byte(rowheader.OpDelete)}, {Key: rowheader.Table, Value: []byte(d.entry.Table.Name)},
		}}
		if conditional {
			tombstone.Headers = append(tombstone.Headers, kgo.RecordHeader{Key: rowheader.IfRow, Value: rowheader.ConditionFor(record)})
		}
		topic := string(d.entry.Table.Source)
		if d.entry.Table.Source.IsGlob() {
			topic = string(row.Header(rowheader.Topic))
		}
		batches[topic] = append(batches[topic], withKeySchema(tombstone, row))
	}
	for topic, batch := range batches {
		if err := d.Write(ctx, topic, batch); err != nil {
			return err
		}
		d.written[topic] = true
	}
	return nil
}

// withKeySchema lets consumers decode a tombstone's key as they did the row's.
func withKeySchema(tombstone publish.Record, row index.Row) publish.Record {
	if schema := row.Header(format.KeySchemaHeader); schema != nil {
		tombstone.Headers = append(tombstone.Headers, kgo.RecordHeader{Key: format.KeySchemaHeader, Value: schema})
	}
	return tombstone
}

// timestampAfter is the present, unless a producer's clock is ahead. Between partitions, the later timestamp wins.
func timestampAfter(timestamp int64) time.Time {
	return time.UnixMilli(max(time.Now().UnixMilli(), timestamp+1))
}

// remaining gives the keys that still have a row once the table has taken the tombstones. Those are
// durable whether or not the wait for that succeeds, so it gives none if it cannot tell.
func (d *deleter) remaining(ctx context.Context, rows []index.Row) map[string]bool {
	stable, cancel := context.WithTimeout(ctx, indexer.SyncTimeout)
	defer cancel()
	for topic := range d.written {
		if d.awaitStable(stable, topic) != nil {
			return nil
		}
	}
	entries, err := d.tables.Await(ctx, []string{d.entry.Table.Name}, tableset.Current)
	if err != nil {
		return nil
	}
	snapshot, err := entries[0].Indexer.Snapshot()
	if err != nil {
		return nil
	}
	left := map[string]bool{}
	for _, row := range rows {
		if len(slices.Collect(snapshot.OfKey(row.Key()))) > 0 {
			left[row.Key()] = true
		}
	}
	return left
}

// awaitStable returns once no open transaction hides what a topic holds now, which a current read would not wait for.
func (d *deleter) awaitStable(ctx context.Context, name string) error {
	topic, err := d.cluster.Describe(ctx, name)
	if err != nil {
		return err
	}
	ends, err := d.cluster.Offsets(ctx, topic, kafka.HighWatermark)
	if err != nil {
		return err
	}
	for range backoff.Constant(stablePause).Attempts(ctx) {
		if stable, err := d.cluster.Offsets(ctx, topic, kafka.LastStable); err != nil || !kafka.EndsBefore(stable, ends) {
			return err
		}
	}
	return ctx.Err()
}
