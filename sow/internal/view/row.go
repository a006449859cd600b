package view

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/wire/records"
)

// What each part of the state takes beside the bytes that it holds. A test
// holds their sum to the live heap.
const (
	rowCost       = 110
	outputCost    = 60
	joinInputCost = 80
	headerCost    = 50
	treeEntryCost = 16
	publishedCost = 70
	dirtyKeyCost  = 80
	memberCost    = 90
	groupCost     = 200
	aggregateCost = 200
)

// row is what the engine keeps of one record of a source.
type row struct {
	key               string
	offset, timestamp int64
	partition         int32
	// deleted marks a tombstone of a table in place, which hides the key's older rows in other partitions.
	deleted bool
	// older is the same key's row in another partition, which this one beats.
	older *row
	// joinInput is set on either side of a join, unless the row cannot be used.
	joinInput *joinInput
	contribution
}

// contribution is what a row gives to the view: a row of it, a member of a group, or nothing.
type contribution struct {
	output *output
	member *member
}

type output struct {
	value   []byte
	headers []kgo.RecordHeader
}

func newRow(record *kgo.Record) *row {
	return &row{key: string(record.Key), offset: record.Offset, timestamp: record.Timestamp.UnixMilli(), partition: record.Partition, deleted: record.Value == nil}
}

// contributed accepts nil.
func (r *row) contributed() contribution {
	if r == nil {
		return contribution{}
	}
	return r.contribution
}

func (r *row) cost() int {
	cost := rowCost + len(r.key)
	if r.deleted {
		cost += treeEntryCost
	}
	if r.output != nil {
		cost += outputCost + len(r.output.value) + records.HeadersSize(r.output.headers, headerCost)
	}
	if r.member != nil {
		cost += memberCost + valuesSize(r.member.arguments)
	}
	if r.joinInput != nil {
		cost += joinInputCost + len(r.joinInput.value) + len(r.joinInput.target) + records.HeadersSize(r.joinInput.headers, headerCost)
	}
	return cost
}

// sourceRows has the rows of each key, the one that counts first. As in a read by
// key, that is the latest by timestamp, and then the one in the highest partition.
type sourceRows map[string]*row

// replace puts r, which may be nil, where a partition's row of a key was.
func (t sourceRows) replace(key string, partition int32, r *row) (old *row) {
	first := t[key]
	for link := &first; *link != nil; link = &(*link).older {
		if (*link).partition == partition {
			old, *link = *link, (*link).older
			break
		}
	}
	if r != nil {
		link := &first
		for *link != nil && byAge(r, *link) {
			link = &(*link).older
		}
		r.older, *link = *link, r
	}
	if first == nil {
		delete(t, key)
	} else {
		t[first.key] = first
	}
	return old
}

// below lists the rows that lie below their partition's start, oldest first.
func (t sourceRows) below(starts []int64) []*row {
	var found []*row
	for _, r := range t {
		for ; r != nil; r = r.older {
			if int(r.partition) < len(starts) && r.offset < starts[r.partition] {
				found = append(found, r)
			}
		}
	}
	slices.SortFunc(found, compareAge)
	return found
}

// tombstones lists one table's tombstones, so that the oldest can be forgotten.
type tombstones struct {
	byAge *btree.BTreeG[*row]
	bytes int64
}

// replace accepts nil for either row.
func (d *tombstones) replace(old, r *row) {
	if old != nil && old.deleted {
		if _, listed := d.byAge.Delete(old); listed {
			d.bytes -= int64(old.cost())
		}
	}
	if r != nil && r.deleted {
		d.byAge.Set(r)
		d.bytes += int64(r.cost())
	}
}

// evictable gives a tombstone that there is no room for, or nil. One that hides a row stays for as long as that does.
func (d *tombstones) evictable(room int64) *row {
	for d.bytes > room {
		oldest, _ := d.byAge.Min()
		d.replace(oldest, nil)
		hidden := oldest.older
		for hidden != nil && hidden.deleted {
			hidden = hidden.older
		}
		if hidden == nil {
			return oldest
		}
	}
	return nil
}

func compareAge(a, b *row) int {
	if a.timestamp != b.timestamp {
		return cmp.Compare(a.timestamp, b.timestamp)
	}
	return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(a.offset, b.offset))
}

func byAge(a, b *row) bool { return compareAge(a, b) < 0 }

func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}
