package history

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
)

// rowOverhead is what the tree and the allocator add to a row.
const rowOverhead = 48

// Pages yields the rows that keep accepts, in the order of their keys. Each page
// is one reading of the topic, and holds as many of the next rows as fit in
// memory, so the table may be of any size.
func (s *Snapshot) Pages(ctx context.Context, keep func(index.Row) (bool, error)) iter.Seq2[iter.Seq[index.Row], error] {
	return func(yield func(iter.Seq[index.Row], error) bool) {
		for from := index.Row(""); ; {
			current := &page{keep: keep, from: from, bytesLeft: s.pageBytes, rows: btree.NewBTreeGOptions(s.precedes, btree.Options{NoLocks: true})}
			if err := s.fill(ctx, current); err != nil {
				yield(nil, failure.Of(s.table.Name, err))
				return
			}
			if from = current.before; !yield(current.live, nil) || from == "" {
				return
			}
		}
	}
}

func (s *Snapshot) fill(ctx context.Context, into *page) error {
	apply := func(record *kgo.Record) error {
		if record.Key == nil || record.Attrs.IsControl() {
			return nil
		}
		key, err := keys.Read(ctx, s.table.Keys, record)
		if err != nil || s.Key != nil && string(key.Text) != *s.Key {
			return err
		}
		return into.apply(record, key.Text)
	}
	for partition, end := range s.ends {
		// Nothing is read after the last partition that its records would have to hide.
		into.keepsTombstones = s.table.inPlace() && partition < len(s.ends)-1
		if err := s.read(ctx, int32(partition), end, true, apply); err != nil {
			return err
		}
	}
	if time.Since(s.at) > s.lag {
		return errors.New("the time left the history while the query ran, so Kafka may have compacted its rows; ask for a later one")
	}
	return nil
}

// precedes keeps a maintained table's partitions apart, since a rebuild that moves a key deletes it in one and writes it in another.
func (s *Snapshot) precedes(a, b index.Row) bool {
	if keyA, keyB := a.Key(), b.Key(); keyA != keyB || s.table.inPlace() {
		return keyA < keyB
	}
	return a.Partition() < b.Partition()
}

// page replays the keys in a range, which includes from and not before. Its upper
// bound only comes down, so every key below it has been followed from the start.
type page struct {
	keep         func(index.Row) (bool, error)
	from, before index.Row // empty for none
	bytesLeft    int
	rows         *btree.BTreeG[index.Row]
	// keepsTombstones keeps a record that is no row, without its value, in case a further partition has an older one of its key.
	keepsTombstones bool
}

func (p *page) live(yield func(index.Row) bool) {
	p.rows.Scan(func(row index.Row) bool { return row.ValueBytes() == nil || yield(row) })
}

func (p *page) apply(record *kgo.Record, key []byte) (err error) {
	row := index.NewDecodedRow(record, key)
	if p.from != "" && p.rows.Less(row, p.from) || p.before != "" && !p.rows.Less(row, p.before) {
		return nil
	}
	if held, found := p.rows.Get(row); found && !row.IsLaterThan(held) {
		return nil
	}
	kept := record.Value != nil
	if kept {
		if kept, err = p.keep(row); err != nil {
			return err
		}
	}
	if !kept && p.keepsTombstones {
		row, kept = index.NewRow(&kgo.Record{Key: key, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp}), true
	}
	var old index.Row
	if kept {
		old, _ = p.rows.Set(row)
		p.bytesLeft -= len(row) + rowOverhead
	} else {
		old, _ = p.rows.Delete(row)
	}
	if old != "" {
		p.bytesLeft += len(old) + rowOverhead
	}
	for p.bytesLeft < 0 && p.rows.Len() > 1 {
		p.before, _ = p.rows.PopMax()
		p.bytesLeft += len(p.before) + rowOverhead
	}
	return nil
}
