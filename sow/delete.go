package sow

import (
	"context"
	"strconv"
	"time"

	"penstock/internal/krecord"
	"penstock/internal/publish"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain"
)

const (
	maxDeleteRecords = 1000
	maxDeleteBytes   = 1 << 20
)

// Deletion says which rows to delete, and how to write for the caller.
type Deletion struct {
	Table string
	// Key, or else Filter, finds the rows.
	Key    *string
	Filter string
	// Write appends tombstones to a topic, as a producer would.
	Write func(topic string, tombstones []publish.Record) error
}

// Delete writes a tombstone for each row that matches in a current snapshot: to
// the table's source, so that a rebuild does not bring the row back.
func (m *Manager) Delete(ctx context.Context, d Deletion) error {
	e, err := m.find(ctx, d.Table, Current)
	if err != nil {
		return err
	}
	if e.Kind == define.View {
		return conflictf("%s is a view, which follows the table that it is made from; delete the rows there", e.Name)
	}
	batches, records, bytes, wrote := map[string][]publish.Record{}, 0, 0, false
	flush := func() error {
		for topic, batch := range batches {
			if err := d.Write(topic, batch); err != nil {
				return err
			}
			wrote = true
		}
		clear(batches)
		records, bytes = 0, 0
		return nil
	}
	err = m.Query(ctx, Query{Tables: []string{e.Name}, Key: d.Key, Filter: d.Filter, Consistency: Current}, func(found Record) error {
		topic, tombstone := e.tombstone(found)
		batches[topic] = append(batches[topic], tombstone)
		if records, bytes = records+1, bytes+len(tombstone.Key); records < maxDeleteRecords && bytes < maxDeleteBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err == nil && wrote {
		// The caller's next write may go to another partition, and be read first.
		// The tombstones are durable whether or not this wait succeeds.
		_, _ = m.reach(ctx, []string{e.Name}, Current)
	}
	return err
}

func (e entry) tombstone(found Record) (topic string, tombstone publish.Record) {
	tombstone = publish.Record{Key: []byte(found.Row.Key()), Partition: found.Row.Partition()}
	if !e.Maintained() {
		return e.Name, tombstone
	}
	tombstone.Partition = publish.AnyPartition
	tombstone.Headers = []publish.Header{{Key: krecord.OpHeader, Value: []byte(maintain.OpDelete)}, {Key: maintain.TableHeader, Value: []byte(e.Name)}}
	// A rebuild merges partitions by time, and the row's producer may have a clock that is ahead.
	written, err := strconv.ParseInt(string(found.Row.Header(maintain.TimeHeader)), 10, 64)
	if err != nil {
		written = found.Row.Timestamp()
	}
	if after := time.UnixMilli(written + 1); after.After(time.Now()) {
		tombstone.Timestamp = after
	}
	if e.Source.IsGlob() {
		return string(found.Row.Header(maintain.TopicHeader)), tombstone
	}
	return string(e.Source), tombstone
}
