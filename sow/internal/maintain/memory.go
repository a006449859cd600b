package maintain

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/krecord"
)

// rememberedCost is what a row takes beside its bytes.
const rememberedCost = 180

// recall is how much a maintainer knows of its table.
type recall int

const (
	forgetful   recall = iota
	keepsStamps        // versions and deadlines
	keepsValues        // those, and the values that deltas change
)

// memory follows from the table's records alone, so a new owner has the same.
type memory struct {
	recall    recall
	rows      map[string]*remembered
	deadlines *btree.BTreeG[*remembered]
	bytes     int64
}

type remembered struct {
	key      string
	value    []byte
	version  expr.Value
	ownTTL   string
	deadline int64 // in milliseconds since 1970; zero for never
}

func newMemory(recall recall) *memory {
	soonest := func(a, b *remembered) bool {
		return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.key, b.key)) < 0
	}
	return &memory{recall: recall, rows: map[string]*remembered{}, deadlines: btree.NewBTreeGOptions(soonest, btree.Options{NoLocks: true})}
}

func (r *remembered) cost() int64 {
	return int64(rememberedCost + len(r.key) + len(r.value) + len(r.ownTTL) + r.version.Size())
}

// beats accepts nil. Versions that both spell numbers are compared as numbers.
func (r *remembered) beats(version expr.Value) bool {
	if r == nil || r.version.IsNull() {
		return false
	}
	if held, offered := r.version.AsNumber(), version.AsNumber(); !held.IsNull() && !offered.IsNull() {
		return expr.Compare(held, offered) > 0
	}
	return expr.Compare(r.version, version) > 0
}

// find passes over a row that had expired by then, whether or not its tombstone
// has been written yet.
func (m *memory) find(key []byte, at int64) *remembered {
	if row := m.rows[string(key)]; row != nil && (row.deadline == 0 || at < row.deadline) {
		return row
	}
	return nil
}

// learn takes one of the table's own records.
func (m *memory) learn(record *kgo.Record, lifetime time.Duration) {
	if m.recall == forgetful {
		return
	}
	if old := m.rows[string(record.Key)]; old != nil {
		delete(m.rows, old.key)
		if m.bytes -= old.cost(); old.deadline != 0 {
			m.deadlines.Delete(old)
		}
	}
	if record.Value == nil {
		return
	}
	row, written := &remembered{key: string(record.Key)}, record.Timestamp.UnixMilli()
	// The maintainer wrote these headers, or checked them.
	for _, header := range record.Headers {
		switch header.Key {
		case versionHeader:
			row.version, _ = expr.FromJSON(header.Value)
			row.version = row.version.Clone()
		case krecord.TTLHeader:
			lifetime, _ = parseLifetime(header.Value)
			row.ownTTL = string(header.Value)
		case TimeHeader:
			written, _ = strconv.ParseInt(string(header.Value), 10, 64)
		}
	}
	if m.recall == keepsValues {
		row.value = bytes.Clone(record.Value)
	}
	// A timestamp at the end of time would wrap round.
	if deadline := written + max(lifetime.Milliseconds(), 1); lifetime > 0 && deadline > written {
		row.deadline = deadline
		m.deadlines.Set(row)
	}
	if row.value != nil || row.deadline != 0 || !row.version.IsNull() {
		m.rows[row.key] = row
		m.bytes += row.cost()
	}
}

// expired gives a row whose time was up by then.
func (m *memory) expired(at int64) (key string, found bool) {
	if first, some := m.deadlines.Min(); some && first.deadline <= at {
		return first.key, true
	}
	return "", false
}

// nextDeadline is zero if there is none.
func (m *memory) nextDeadline() time.Time {
	if first, found := m.deadlines.Min(); found {
		return time.UnixMilli(first.deadline)
	}
	return time.Time{}
}
