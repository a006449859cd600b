package sow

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

// race is what has been written for one key since a delete looked at its row.
type race struct {
	// expected is the producers' record that the delete's last write stands for, or deletes.
	expected index.Row
	// sent is the delete's last write, and read what the topic has gained since the last look.
	sent []publish.Record
	read []index.Row
	// theirs are the producers' records, and ours the delete's.
	theirs, ours []index.Row
}

// deleteInPlace writes to every partition that has a row's key, or compaction would bring an older value back.
func (d *deleter) deleteInPlace(ctx context.Context, rows []index.Row, conditional bool) error {
	from := d.entry.rows.Ends()
	snapshot, err := d.manager.snapshot(d.entry)
	if err != nil {
		return err
	}
	races, tombstones := map[string]*race{}, []publish.Record(nil)
	for _, row := range rows {
		if conditional && !slices.Contains(slices.Collect(snapshot.OfKey(row.Key())), row) {
			continue // it has changed already
		}
		r := &race{expected: row, theirs: append(d.entry.rows.Superseded(row.Key()), row)}
		for _, held := range r.theirs {
			tombstone := publish.Record{Key: []byte(held.StoredKey()), Partition: held.Partition(), Timestamp: after(row.Timestamp())}
			r.sent = append(r.sent, withKeySchema(tombstone, held))
		}
		races[row.Key()], tombstones = r, append(tombstones, r.sent...)
	}
	if len(tombstones) == 0 {
		return nil
	}
	d.written[d.entry.Name] = true
	if err = d.Write(ctx, d.entry.Name, tombstones); !conditional {
		return err
	}
	// A write that has failed may have stored some, and a caller that leaves must not cost an update.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	if cause := d.restore(ctx, from, races); cause != nil {
		err = cmp.Or(err, failure.Unavailablef("rows that were updated meanwhile may have been deleted too: %w", cause))
	}
	return err
}

// restore goes on until no write of its own has overtaken a producer's.
func (d *deleter) restore(ctx context.Context, from []int64, races map[string]*race) (err error) {
	for round := range maxRestores {
		from, err = d.entry.rows.Scan(ctx, from, func(row index.Row) {
			if r := races[row.Key()]; r != nil {
				r.read = append(r.read, row)
			}
		})
		if err != nil {
			return err
		}
		maps.DeleteFunc(races, func(_ string, r *race) bool { return !r.overtook() })
		if round == 0 {
			err = d.dropDeserved(ctx, races)
		}
		if err != nil || len(races) == 0 {
			return err
		}
		var again []publish.Record
		for _, r := range races {
			r.sent = []publish.Record{r.repeat()}
			again = append(again, r.sent...)
		}
		if err := d.Write(ctx, d.entry.Name, again); err != nil {
			return err
		}
	}
	return fmt.Errorf("%d of them kept changing", len(races))
}

// overtook reports whether the delete's last write hides a record that it did not know of, which is then the expected one.
func (r *race) overtook() bool {
	for _, row := range slices.Backward(r.read) {
		at := slices.IndexFunc(r.sent, func(sent publish.Record) bool {
			return sent.Partition == row.Partition() && string(sent.Key) == row.StoredKey() && bytes.Equal(sent.Value, row.ValueBytes()) &&
				(row.HasAppendTime() || sent.Timestamp.UnixMilli() == row.Timestamp())
		})
		if at < 0 {
			r.theirs = append(r.theirs, row)
		} else {
			r.ours, r.sent = append(r.ours, row), slices.Delete(r.sent, at, at+1)
		}
	}
	known := r.expected
	r.read, r.expected = nil, index.Latest(r.theirs)
	return r.expected != known && slices.Contains(r.ours, index.Latest(slices.Concat(r.theirs, r.ours)))
}

// dropDeserved leaves out the keys whose latest record is a tombstone, or matches the filter too.
func (d *deleter) dropDeserved(ctx context.Context, races map[string]*race) error {
	maps.DeleteFunc(races, func(_ string, r *race) bool { return r.expected.ValueBytes() == nil })
	if len(races) == 0 {
		return nil
	}
	plan, err := query.Compile(d.Filter, "", "")
	if err != nil {
		return err
	}
	pin, err := d.manager.readers.Pin(ctx, []string{d.entry.Name}, false)
	if err != nil {
		return err
	}
	defer pin.Release()
	var updates []index.Row
	for _, r := range races {
		updates = append(updates, r.expected)
	}
	return pin.Run(ctx, &plan, []query.Source{query.InMemory(d.manager.readable(d.entry), slices.Values(updates))}, func(found Record) error {
		delete(races, found.Row.Key())
		return nil
	})
}

// repeat copies the expected record. It keeps its timestamp, unless it has to win over another partition.
func (r *race) repeat() publish.Record {
	record := r.expected.Record()
	again := publish.Record{Key: record.Key, Value: record.Value, Partition: record.Partition, Timestamp: record.Timestamp}
	for _, header := range record.Headers {
		again.Headers = append(again.Headers, publish.Header(header))
	}
	for _, own := range r.ours {
		if own.Partition() != again.Partition && own.Timestamp() >= again.Timestamp.UnixMilli() {
			again.Timestamp = time.UnixMilli(own.Timestamp() + 1)
		}
	}
	return again
}
