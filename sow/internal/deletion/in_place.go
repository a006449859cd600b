package deletion

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/internal/publish"
	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

const (
	// restoreTimeout outlasts the transactions of a producer with default settings.
	restoreTimeout = 75 * time.Second
	maxRestores    = 10
)

// Kafka takes a tombstone whatever has come before it. So a delete by filter reads back what producers
// wrote between its look at the rows and its tombstones, and writes again each update that should have stayed.

// keyWrites is what has been written for one key since a delete looked at its row.
type keyWrites struct {
	// expected is the producers' record that the delete's last write stands for, or deletes.
	expected index.Row
	// sent is the delete's last write, and read what the topic has gained since the last look.
	sent []publish.Record
	read []index.Row
	// producers has the producers' records, and own the delete's.
	producers, own []index.Row
}

// deleteInPlace writes to every partition that has a row's key, or compaction would bring an older value back.
func (d *deleter) deleteInPlace(ctx context.Context, rows []index.Row, conditional bool) error {
	from := d.entry.Indexer.Index().Ends()
	snapshot, err := d.tables.Snapshot(d.entry)
	if err != nil {
		return err
	}
	byKey, tombstones := map[string]*keyWrites{}, []publish.Record(nil)
	for _, row := range rows {
		if conditional && !slices.Contains(slices.Collect(snapshot.OfKey(row.Key())), row) {
			continue // it has changed already
		}
		w := &keyWrites{expected: row, producers: append(d.entry.Indexer.Index().Superseded(row.Key()), row)}
		for _, held := range w.producers {
			tombstone := publish.Record{Key: []byte(held.StoredKey()), Partition: held.Partition(), Timestamp: timestampAfter(row.Timestamp())}
			w.sent = append(w.sent, withKeySchema(tombstone, held))
		}
		byKey[row.Key()], tombstones = w, append(tombstones, w.sent...)
	}
	if err := snapshot.Err(); err != nil || len(tombstones) == 0 {
		return failure.Of(d.entry.Table.Name, err)
	}
	d.written[d.entry.Table.Name] = true
	if err = d.Write(ctx, d.entry.Table.Name, tombstones); !conditional {
		return err
	}
	// A write that has failed may have stored some, and a caller that leaves must not cost an update.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	if cause := d.restore(ctx, from, byKey); cause != nil {
		err = cmp.Or(err, failure.Unavailablef("rows that were updated meanwhile may have been deleted too: %w", cause))
	}
	return err
}

// restore goes on until no write of its own has overtaken a producer's.
func (d *deleter) restore(ctx context.Context, from []int64, byKey map[string]*keyWrites) (err error) {
	for round := range maxRestores {
		from, err = d.entry.Indexer.Scan(ctx, from, func(row index.Row) {
			if w := byKey[row.Key()]; w != nil {
				w.read = append(w.read, row)
			}
		})
		if err != nil {
			return err
		}
		maps.DeleteFunc(byKey, func(_ string, w *keyWrites) bool { return !w.hidUpdate() })
		if round == 0 {
			err = d.dropMatching(ctx, byKey)
		}
		if err != nil || len(byKey) == 0 {
			return err
		}
		var again []publish.Record
		for _, w := range byKey {
			w.sent = []publish.Record{w.rewrite()}
			again = append(again, w.sent...)
		}
		if err := d.Write(ctx, d.entry.Table.Name, again); err != nil {
			return err
		}
	}
	return fmt.Errorf("%d of them kept changing", len(byKey))
}

// hidUpdate reports whether the delete's last write hides a record that it did not know of, which is then the expected one.
func (w *keyWrites) hidUpdate() bool {
	for _, row := range slices.Backward(w.read) {
		at := slices.IndexFunc(w.sent, func(sent publish.Record) bool {
			return sent.Partition == row.Partition() && string(sent.Key) == row.StoredKey() && bytes.Equal(sent.Value, row.ValueBytes()) &&
				(row.HasAppendTime() || sent.Timestamp.UnixMilli() == row.Timestamp())
		})
		if at < 0 {
			w.producers = append(w.producers, row)
		} else {
			w.own, w.sent = append(w.own, row), slices.Delete(w.sent, at, at+1)
		}
	}
	known := w.expected
	w.read, w.expected = nil, index.Latest(w.producers)
	return w.expected != known && slices.Contains(w.own, index.Latest(slices.Concat(w.producers, w.own)))
}

// dropMatching leaves out the keys whose latest record is a tombstone, or matches the filter too.
func (d *deleter) dropMatching(ctx context.Context, byKey map[string]*keyWrites) error {
	maps.DeleteFunc(byKey, func(_ string, w *keyWrites) bool { return w.expected.ValueBytes() == nil })
	if len(byKey) == 0 {
		return nil
	}
	var updates []index.Row
	for _, w := range byKey {
		updates = append(updates, w.expected)
	}
	return d.reader.Filter(ctx, d.entry, d.Restrictions[d.Table], d.Filter, updates, func(found query.Record) error {
		delete(byKey, found.Row.Key())
		return nil
	})
}

// rewrite copies the expected record. It keeps its timestamp, unless it has to win over another partition.
func (w *keyWrites) rewrite() publish.Record {
	record := w.expected.Record()
	again := publish.Record{Key: record.Key, Value: record.Value, Partition: record.Partition, Timestamp: record.Timestamp, Headers: record.Headers}
	for _, own := range w.own {
		if own.Partition() != again.Partition && own.Timestamp() >= again.Timestamp.UnixMilli() {
			again.Timestamp = time.UnixMilli(own.Timestamp() + 1)
		}
	}
	return again
}
