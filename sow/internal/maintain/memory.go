package maintain

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/krecord"
	"penstock/sow/internal/keys"
)

const (
	// These are what a key takes beside its bytes.
	rememberedCost, detailsCost = 120, 100

	forEver = math.MaxInt64
)

// recall is how much a maintainer knows of its table.
type recall int

const (
	keepsRecent recall = iota // only the keys that a record in another partition may yet compete for
	keepsKeys                 // every row's key, origin, version and deadline
	keepsValues               // those, and the values that deltas change
)

// policy is what a memory must keep. Its times are in milliseconds.
type policy struct {
	recall recall
	// competing is set if the sources have more than one partition.
	competing bool
	lifetime  time.Duration
	// keepDeletes is how long a deleted row's version counts.
	keepDeletes int64
}

// memory follows from the table's records, so a new owner has the same, but for what noteNulled adds.
type memory struct {
	policy
	rows      map[string]*remembered
	deadlines *btree.BTreeG[*remembered]
	bytes     int64
	// It lacks nothing that matters to a record whose timestamp is after forgotten. Nothing
	// that it has stops mattering before soonest.
	forgotten, soonest int64
	// hasMerged is set once it has been given a row that came of a delta.
	hasMerged bool
}

// remembered is what a key has: a row, or the memory of its deletion. It is never changed.
type remembered struct {
	key string
	origin
	digest  uint32
	details *details // nil for none
}

type details struct {
	value    []byte
	version  expr.Value
	ownTTL   string
	deadline int64 // in milliseconds since 1970; zero for never
	// keySchema is for the tombstone, and so goes with a deadline.
	keySchema keys.Schema
}

func newMemory(p policy) *memory {
	soonest := func(a, b *remembered) bool {
		return cmp.Or(cmp.Compare(a.details.deadline, b.details.deadline), cmp.Compare(a.key, b.key)) < 0
	}
	return &memory{policy: p, rows: map[string]*remembered{}, deadlines: btree.NewBTreeGOptions(soonest, btree.Options{NoLocks: true}), soonest: forEver}
}

// more accepts nil.
func (r *remembered) more() details {
	if r == nil || r.details == nil {
		return details{}
	}
	return *r.details
}

func (r *remembered) cost() int64 {
	cost := rememberedCost + len(r.key)
	if d := r.details; d != nil {
		cost += detailsCost + len(d.value) + len(d.ownTTL) + len(d.keySchema) + d.version.Size()
	}
	return int64(cost)
}

// compareVersions is 0 if either is null. Two that both spell numbers are compared as numbers.
func compareVersions(a, b expr.Value) int {
	if a.IsNull() || b.IsNull() {
		return 0
	}
	if x, y := a.AsNumber(), b.AsNumber(); !x.IsNull() && !y.IsNull() {
		return expr.Compare(x, y)
	}
	return expr.Compare(a, b)
}

// asOf is what a key has for a record of some time: its row may have expired by then, whether or not the
// tombstone has been written, and a deleted row's version may have lapsed. It accepts nil.
func (m *memory) asOf(r *remembered, at int64) *remembered {
	if deadline := r.more().deadline; deadline != 0 && at >= deadline {
		r = r.afterExpiry()
	}
	if r != nil && !r.isLive() && r.details != nil && at-r.since > m.keepDeletes {
		return &remembered{key: r.key, origin: r.origin}
	}
	return r
}

func (r *remembered) afterExpiry() *remembered {
	gone := &remembered{key: r.key, origin: r.origin, details: &details{version: r.details.version}}
	gone.kind, gone.since = deleted, r.details.deadline
	return gone
}

// remember is what to keep of one of the table's own records. It is nil if that is nothing.
func (m *memory) remember(record *kgo.Record, from origin) *remembered {
	if m.recall == keepsRecent && !m.competing {
		return nil
	}
	row := &remembered{key: string(record.Key), origin: from}
	if m.recall == keepsRecent {
		return row
	}
	var d details
	lifetime := m.lifetime
	// The maintainer wrote these headers, or checked them.
	for _, header := range record.Headers {
		switch {
		case header.Key == versionHeader:
			d.version, _ = expr.FromJSON(header.Value)
			d.version = d.version.Clone()
		case header.Key == krecord.TTLHeader && record.Value != nil:
			lifetime, _ = parseLifetime(header.Value)
			d.ownTTL = string(header.Value)
		}
	}
	if record.Value != nil {
		written := writtenAt(record)
		if row.digest = digestOf(record, written); m.recall == keepsValues {
			d.value = bytes.Clone(record.Value)
		}
		// A timestamp at the end of time would wrap round.
		if deadline := written + max(lifetime.Milliseconds(), 1); lifetime > 0 && deadline > written {
			d.deadline, d.keySchema = deadline, keys.SchemaOf(record.Headers)
		}
	}
	if d.value != nil || d.deadline != 0 || !d.version.IsNull() {
		row.details = new(d)
	}
	return row
}

// mattersUntil is the latest timestamp of a record whose fate r could change.
func (m *memory) mattersUntil(r *remembered) (until int64) {
	if r.isLive() && m.recall > keepsRecent {
		return forEver
	}
	if m.competing && r.source != unknownSource {
		until = r.time
	}
	if !r.more().version.IsNull() {
		until = max(until, min(r.since, forEver-m.keepDeletes)+m.keepDeletes)
	}
	return until
}

// put accepts nil. It forgets r at once if that matters only before some time.
func (m *memory) put(r *remembered, before int64) {
	if r == nil {
		return
	}
	if old := m.rows[r.key]; old != nil {
		if m.bytes -= old.cost(); old.more().deadline != 0 {
			m.deadlines.Delete(old)
		}
	}
	m.hasMerged = m.hasMerged || r.kind == merged
	until := m.mattersUntil(r)
	if until < max(before, 1) {
		delete(m.rows, r.key)
		m.forgotten = max(m.forgotten, until)
		return
	}
	m.rows[r.key], m.bytes, m.soonest = r, m.bytes+r.cost(), min(m.soonest, until)
	if r.more().deadline != 0 {
		m.deadlines.Set(r)
	}
}

// noteNulled is for a delete with no version that was read after a later record. The key's next record stores it.
func (m *memory) noteNulled(key string, at int64) {
	if r := m.rows[key]; r != nil && at > r.lastNulled() {
		noted := *r
		noted.nulledAt = at
		m.put(&noted, 0)
	}
}

// nulledKeys gives what noteNulled must be told, for another memory to know as much.
func (m *memory) nulledKeys() map[string]int64 {
	times := map[string]int64{}
	for key, r := range m.rows {
		if r.nulledAt != 0 {
			times[key] = r.nulledAt
		}
	}
	return times
}

// forget drops what matters only before some time.
func (m *memory) forget(before int64) {
	had := len(m.rows)
	m.soonest = forEver
	for key, r := range m.rows {
		if until := m.mattersUntil(r); until < before {
			delete(m.rows, key)
			m.bytes, m.forgotten = m.bytes-r.cost(), max(m.forgotten, until)
		} else {
			m.soonest = min(m.soonest, until)
		}
	}
	// A map never shrinks.
	if len(m.rows) < had/4 {
		rows := make(map[string]*remembered, len(m.rows))
		maps.Copy(rows, m.rows)
		m.rows = rows
	}
}

// expired gives a row whose time was up by then, or nil.
func (m *memory) expired(at int64) *remembered {
	if first, some := m.deadlines.Min(); some && first.details.deadline <= at {
		return first
	}
	return nil
}

// nextDeadline is zero if there is none.
func (m *memory) nextDeadline() time.Time {
	if first, found := m.deadlines.Min(); found {
		return time.UnixMilli(first.details.deadline)
	}
	return time.Time{}
}
