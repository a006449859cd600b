package index

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/rawjson"
)

// batch is rows with their index keys. It is made before the index is locked, so that partitions load side by side.
type batch struct {
	rows []preparedRow
	data []byte
	// indexes are those that the rows have keys for.
	indexes []*secondary
	keyMaker
}

type preparedRow struct {
	row   Row
	keys  []indexKey
	batch *batch
}

// prepare leaves out a record with no key, as compaction does.
func (x *Index) prepare(ctx context.Context, records []*kgo.Record, keys [][]byte) *batch {
	b, _ := x.batches.Get().(*batch)
	if b == nil {
		b = new(batch)
	}
	for i, record := range records {
		if key := record.Key; key != nil {
			if keys != nil {
				key = keys[i]
			}
			start := len(b.data)
			b.data = appendRow(b.data, record, key)
			b.rows = append(b.rows, preparedRow{row: Row(rawjson.View(b.data[start:])), batch: b})
		}
	}
	if b.indexes = x.indexList(); x.suspended.Load() || b.findKeys(ctx) != nil {
		b.indexes = nil
	}
	return b
}

// findKeys fails only while the schema registry is away, or once ctx has ended.
func (b *batch) findKeys(ctx context.Context) error {
	for i := range b.rows {
		if r, start := &b.rows[i], len(b.keys); len(b.indexes) > 0 && !r.row.isTombstone() {
			if err := b.add(ctx, b.indexes, r.row); isPassing(err) {
				return err
			}
			r.keys = slices.Clip(b.keys[start:])
		}
	}
	return nil
}

// release is for when nothing holds the batch's rows.
func (b *batch) release(to *sync.Pool) {
	clear(b.rows)
	b.rows, b.data = b.rows[:0], b.data[:0]
	b.reset()
	to.Put(b)
}
