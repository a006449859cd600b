package index

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"
)

// maxLoadedDeleteBytes is enough for the tombstones that a producer's delay can put out of order.
const maxLoadedDeleteBytes = 8 << 20

// DeleteRoom is how much of a limit the tombstones of a table in place may take, beside those that hide a
// row. While it loads, one partition may be read long before another that has an older value of the key.
func DeleteRoom(limit int64, loaded bool) int64 {
	if loaded {
		return min(limit/4, maxLoadedDeleteBytes)
	}
	return limit / 4
}

// rivals is for a topic that producers write. Kafka compacts each partition alone, and by a key's
// bytes, so it may keep several records of one key. The latest is the row, unless it is a tombstone.
type rivals struct {
	loaded bool
	// others has each key's records beside its row: older ones, and tombstones.
	others map[string][]Row
	// deletes has the tombstones that may be forgotten, oldest first.
	deletes     *btree.BTreeG[Row]
	deleteBytes int64
}

// NewInPlace is New for a topic that producers write, in which a key has one row whatever its partitions.
func NewInPlace(budget *Budget, limit int64) *Index {
	x := New(budget, limit)
	x.rows = newTree(byKeyAlone)
	x.rivals = &rivals{others: map[string][]Row{}, deletes: btree.NewBTreeGOptions(func(a, b Row) bool {
		return cmp.Or(cmp.Compare(a.Timestamp(), b.Timestamp()), byPlace(a, b)) < 0
	}, btree.Options{NoLocks: true})}
	return x
}

func byPlace(a, b Row) int {
	return cmp.Or(cmp.Compare(a.Partition(), b.Partition()), cmp.Compare(a.Offset(), b.Offset()))
}

// Follows reports whether r is later than another record of its key: by offset in one
// partition, and otherwise by timestamp, and then by partition.
func (r Row) Follows(other Row) bool {
	if r.Partition() != other.Partition() && r.Timestamp() != other.Timestamp() {
		return r.Timestamp() > other.Timestamp()
	}
	return byPlace(r, other) > 0
}

// Latest gives the record that counts, of some of one key, which it sorts. It is empty if there are none.
func Latest(records []Row) (latest Row) {
	slices.SortFunc(records, byPlace)
	for i, r := range records {
		endsPartition := i+1 == len(records) || records[i+1].Partition() != r.Partition()
		if endsPartition && (latest == "" || r.Follows(latest)) {
			latest = r
		}
	}
	return latest
}

// compacts reports whether Kafka takes r to replace the other.
func (r Row) compacts(other Row) bool {
	return r.Partition() == other.Partition() && r.StoredKey() == other.StoredKey()
}

// contested reports whether a record, which took the place of old in the tree, may have rivals.
func (x *Index) contested(row, old Row) bool {
	return x.rivals != nil && (old != "" && !row.compacts(old) || x.rivals.others[row.Key()] != nil ||
		row.isTombstone() && (x.Partitions() > 1 || row.hasDecodedKey()))
}

// contest adds a record to those of its key, whose row was old.
func (x *Index) contest(row, old Row) {
	if row.isTombstone() {
		x.rivals.deletes.Set(row)
		x.rivals.deleteBytes += cost(row)
		x.size += cost(row)
	}
	kept := x.without(row.Key(), old, func(r Row) bool {
		replaced := row.compacts(r)
		if replaced && !r.isTombstone() {
			x.replaced = append(x.replaced, r.Offset())
		}
		return replaced
	})
	x.choose(row, old, append(kept, row), ReasonDeleted)
}

// without lists the records of a key, whose row is shown, and gives up those that have gone.
func (x *Index) without(key string, shown Row, gone func(Row) bool) []Row {
	records := x.rivals.others[key]
	if shown != "" {
		records = append(records, shown)
	}
	return slices.DeleteFunc(records, func(r Row) bool {
		if !gone(r) {
			return false
		}
		if x.size -= cost(r); r.isTombstone() {
			x.rivals.unlist(r)
		}
		return true
	})
}

func (r *rivals) unlist(tombstone Row) {
	if _, listed := r.deletes.Delete(tombstone); listed {
		r.deleteBytes -= cost(tombstone)
	}
}

// choose makes the latest of some records the row of a key, in place of old. like has that key.
func (x *Index) choose(like, old Row, records []Row, reason string) {
	change, latest := Change{Old: old}, Latest(records)
	if latest != "" && !latest.isTombstone() {
		x.rows.Set(keyed(latest))
		change.New, records = latest, slices.DeleteFunc(records, func(r Row) bool { return r == latest })
	} else if x.rows.Delete(keyed(like)); latest != "" && reason != reasonTruncated {
		change.Tombstone, change.Reason = latest, KnownReason(latest.Header(ReasonHeader))
	} else {
		change.Reason = reason
	}
	// The map's key is a part of a record, and must not keep one that has gone.
	if delete(x.rivals.others, like.Key()); len(records) > 0 {
		x.rivals.others[records[0].Key()] = records
	}
	if change.Old != change.New {
		x.note(change)
	}
}

// trimRivals takes the records below a partition's start from the keys that have several.
func (x *Index) trimRivals(number int32, start int64) {
	trimmed := func(r Row) bool { return r.Partition() == number && r.Offset() < start }
	var touched []Row
	for _, records := range x.rivals.others {
		if shown, _ := x.rows.Get(keyed(records[0])); slices.ContainsFunc(records, trimmed) || shown.row != "" && trimmed(shown.row) {
			touched = append(touched, records[0])
		}
	}
	for _, like := range touched {
		shown, _ := x.rows.Get(keyed(like))
		x.choose(like, shown.row, x.without(like.Key(), shown.row, func(r Row) bool {
			if trimmed(r) && !r.isTombstone() {
				(*x.partitions.Load())[number].rows.Delete(atOffset(r.Offset(), ""))
			}
			return trimmed(r)
		}), reasonTruncated)
	}
}

// forgetDeletes makes room. A tombstone that hides a row stays for as long as that does.
func (x *Index) forgetDeletes() {
	r := x.rivals
	for r.deleteBytes > DeleteRoom(x.limit.Load(), r.loaded) || r.deleteBytes > 0 && x.size > x.limit.Load() {
		oldest, _ := r.deletes.Min()
		r.unlist(oldest)
		if slices.ContainsFunc(r.others[oldest.Key()], func(other Row) bool { return !other.isTombstone() }) {
			continue
		}
		left := x.without(oldest.Key(), "", func(other Row) bool { return !other.Follows(oldest) })
		if delete(r.others, oldest.Key()); len(left) > 0 {
			r.others[left[0].Key()] = left
		}
	}
}

// Loaded says that the index has caught up, and needs fewer tombstones from its next Apply on.
func (x *Index) Loaded() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.rivals != nil {
		x.rivals.loaded = true
	}
}

// Hidden lists the older values of a key that the topic still has.
func (x *Index) Hidden(key string) []Row {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.rivals == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(x.rivals.others[key]), Row.isTombstone)
}
