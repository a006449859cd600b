package index

import (
	"cmp"
	"context"
	"slices"

	"github.com/tidwall/btree"

	"penstock/sow/internal/rowheader"
)

// maxLoadedTombstoneBytes is enough for the tombstones that a producer's delay can put out of order.
const maxLoadedTombstoneBytes = 8 << 20

// TombstoneLimit is how much of a limit the tombstones of a table in place may take, beside those that hide a
// row. While it loads, one partition may be read long before another that has an older value of the key.
func TombstoneLimit(limit int64, loaded bool) int64 {
	if loaded {
		return min(limit/4, maxLoadedTombstoneBytes)
	}
	return limit / 4
}

// superseded has the records that are not rows, in a topic that producers write. Kafka compacts
// each partition alone, and by a key's bytes, so it may keep several records of one key.
// The latest is the row, unless it is a tombstone.
type superseded struct {
	loaded bool
	// byKey has each key's records beside its row: older ones, and tombstones.
	byKey map[string][]Row
	// tombstones has the tombstones that may be forgotten, oldest first.
	tombstones     *btree.BTreeG[Row]
	tombstoneBytes int64
	// bytes is the memory of all of them.
	bytes int64
}

// recordOverhead is what the map and the tree add to a record.
const recordOverhead = 92

func cost(row Row) int64 { return int64(len(row)) + recordOverhead }

func newSuperseded() *superseded {
	return &superseded{byKey: map[string][]Row{}, tombstones: btree.NewBTreeGOptions(func(a, b Row) bool {
		return cmp.Or(cmp.Compare(a.Timestamp(), b.Timestamp()), byPosition(a, b)) < 0
	}, btree.Options{NoLocks: true})}
}

// set takes records that have memory of their own.
func (s *superseded) set(key string, records []Row) {
	for _, r := range s.byKey[key] {
		s.bytes -= cost(r)
	}
	for _, r := range records {
		s.bytes += cost(r)
	}
	// The map's key is a part of a record, and must not keep one that has gone.
	if delete(s.byKey, key); len(records) > 0 {
		s.byKey[records[0].Key()] = records
	}
}

func (x *Index) setSuperseded(key string, records []Row) {
	if len(records) > 0 || x.superseded.byKey[key] != nil {
		x.superseded.set(key, records)
		x.saveSuperseded(key, records)
	}
}

// listTombstone passes over any other record.
func (s *superseded) listTombstone(r Row) {
	if r.isTombstone() {
		s.tombstones.Set(r)
		s.tombstoneBytes += cost(r)
	}
}

func byPosition(a, b Row) int {
	return cmp.Or(cmp.Compare(a.Partition(), b.Partition()), cmp.Compare(a.Offset(), b.Offset()))
}

// IsLaterThan reports whether r is later than another record of its key: by offset in one
// partition, and otherwise by timestamp, and then by partition.
func (r Row) IsLaterThan(other Row) bool {
	if r.Partition() != other.Partition() && r.Timestamp() != other.Timestamp() {
		return r.Timestamp() > other.Timestamp()
	}
	return byPosition(r, other) > 0
}

// Latest gives the record that counts, of some of one key, which it sorts. It is empty if there are none.
func Latest(records []Row) (latest Row) {
	slices.SortFunc(records, byPosition)
	for i, r := range records {
		endsPartition := i+1 == len(records) || records[i+1].Partition() != r.Partition()
		if endsPartition && (latest == "" || r.IsLaterThan(latest)) {
			latest = r
		}
	}
	return latest
}

// replaces reports whether Kafka takes r to replace the other.
func (r Row) replaces(other Row) bool {
	return r.Partition() == other.Partition() && r.StoredKey() == other.StoredKey()
}

// mayHaveOthers reports whether a record, which took the place of old in the tree, may not be the only one of its key.
func (x *Index) mayHaveOthers(row, old Row) bool {
	return x.superseded != nil && (old != "" && !row.replaces(old) || x.superseded.byKey[row.Key()] != nil ||
		row.isTombstone() && (x.Partitions() > 1 || row.hasDecodedKey()))
}

// addToKey adds a record to those of its key, whose row was old.
func (x *Index) addToKey(ctx context.Context, row, old Row) {
	row = row.Clone()
	x.superseded.listTombstone(row)
	x.keepLatest(ctx, row, old, append(x.recordsExcept(row.Key(), old, row.replaces), row), rowheader.Deleted)
}

// recordsExcept lists the records of a key, whose row is shown, and gives up those that have gone.
func (x *Index) recordsExcept(key string, shown Row, gone func(Row) bool) []Row {
	records := slices.Clone(x.superseded.byKey[key])
	if shown != "" {
		records = append(records, shown.Clone())
	}
	return slices.DeleteFunc(records, func(r Row) bool {
		if !gone(r) {
			return false
		}
		if r.isTombstone() {
			x.superseded.removeTombstone(r)
		} else {
			x.store.remove(r)
		}
		return true
	})
}

func (s *superseded) removeTombstone(tombstone Row) {
	if _, listed := s.tombstones.Delete(tombstone); listed {
		s.tombstoneBytes -= cost(tombstone)
	}
}

// keepLatest makes the latest of some records the row of a key, in place of old. like has that key.
func (x *Index) keepLatest(ctx context.Context, like, old Row, records []Row, reason string) {
	change, latest := Change{Old: old}, Latest(records)
	if latest != "" && !latest.isTombstone() {
		x.store.swap(x.keyOf(like), latest)
		change.New, records = latest, slices.DeleteFunc(records, func(r Row) bool { return r == latest })
	} else if x.store.swap(x.keyOf(like), ""); latest != "" && reason != rowheader.Truncated {
		change.Tombstone, change.Reason = latest, rowheader.KnownReason(latest.Header(rowheader.Reason))
	} else {
		change.Reason = reason
	}
	if x.setSuperseded(like.Key(), records); change.Old != change.New {
		x.change(ctx, change)
	}
}

// trimSuperseded takes the records below a partition's start from the keys that have several.
func (x *Index) trimSuperseded(ctx context.Context, number int32, start int64) {
	trimmed := func(r Row) bool { return r.Partition() == number && r.Offset() < start }
	var touched []Row
	for _, records := range x.superseded.byKey {
		if shown := x.store.find(x.keyOf(records[0])); slices.ContainsFunc(records, trimmed) || shown != "" && trimmed(shown) {
			touched = append(touched, records[0])
		}
	}
	for _, like := range touched {
		shown := x.store.find(x.keyOf(like))
		x.keepLatest(ctx, like, shown, x.recordsExcept(like.Key(), shown, trimmed), rowheader.Truncated)
	}
}

// evictTombstones makes room. A tombstone that hides a row stays for as long as that does.
func (x *Index) evictTombstones() {
	r := x.superseded
	if r.tombstoneBytes == 0 {
		return
	}
	room := x.limit.Load() - x.store.bytes()
	for r.tombstoneBytes > TombstoneLimit(x.limit.Load(), r.loaded) || r.tombstoneBytes > 0 && r.bytes > room {
		oldest, _ := r.tombstones.Min()
		r.removeTombstone(oldest)
		if slices.ContainsFunc(r.byKey[oldest.Key()], func(other Row) bool { return !other.isTombstone() }) {
			continue
		}
		x.setSuperseded(oldest.Key(), x.recordsExcept(oldest.Key(), "", func(other Row) bool { return !other.IsLaterThan(oldest) }))
	}
}

// Loaded says that the index has caught up, and needs fewer tombstones from its next Apply on.
func (x *Index) Loaded() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.superseded != nil {
		x.superseded.loaded = true
	}
}

// Superseded lists the older values of a key that the topic still has.
func (x *Index) Superseded(key string) []Row {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.superseded == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(x.superseded.byKey[key]), Row.isTombstone)
}
