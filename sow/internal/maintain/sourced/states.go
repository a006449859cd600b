package sourced

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/rowheader"
)

const (
	// These are what a key takes beside its bytes.
	keyStateCost, detailsCost = 120, 100

	forEver = math.MaxInt64
)

// level is how much a maintainer keeps of its table.
type level int

const (
	keepsRecent level = iota // only the keys that a record in another partition may yet compete for
	keepsKeys                // every row's key, origin, version and deadline
	keepsValues              // those, and the values that deltas change
)

// retention is what keyStates must keep. Its times are in milliseconds.
type retention struct {
	level level
	// multiPartition is set if the sources have more than one partition.
	multiPartition bool
	ttl            time.Duration
	// keepDeletes is how long a deleted row's version counts.
	keepDeletes int64
}

// keyStates follows from the table's records, so a new owner has the same, but for what setUnversionedDelete adds.
type keyStates struct {
	retention
	byKey     map[string]*keyState
	deadlines *btree.BTreeG[*keyState]
	bytes     int64
	// It lacks nothing that matters to a record whose timestamp is after evictedUpTo. Nothing
	// that it has stops mattering before firstEvictable.
	evictedUpTo, firstEvictable int64
	// hasMerged is set once it has been given a row made by a delta.
	hasMerged bool
}

// keyState is what a key has: a row, or a record of its deletion. It is never changed.
type keyState struct {
	key string
	applied.Origin
	digest  uint32
	details *details // nil for none
}

type details struct {
	value    []byte
	version  expr.Value
	ownTTL   string
	deadline int64 // in milliseconds since 1970; zero for never
	// keySchema is for the tombstone, and so goes with a deadline.
	keySchema rowheader.KeySchema
}

func newKeyStates(p retention) *keyStates {
	byDeadline := func(a, b *keyState) bool {
		return cmp.Or(cmp.Compare(a.details.deadline, b.details.deadline), cmp.Compare(a.key, b.key)) < 0
	}
	return &keyStates{retention: p, byKey: map[string]*keyState{}, deadlines: btree.NewBTreeGOptions(byDeadline, btree.Options{NoLocks: true}), firstEvictable: forEver}
}

// detailsOrZero accepts nil.
func (r *keyState) detailsOrZero() details {
	if r == nil || r.details == nil {
		return details{}
	}
	return *r.details
}

func (r *keyState) cost() int64 {
	cost := keyStateCost + len(r.key)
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
func (m *keyStates) asOf(r *keyState, at int64) *keyState {
	if deadline := r.detailsOrZero().deadline; deadline != 0 && at >= deadline {
		r = r.afterExpiry()
	}
	if r != nil && !r.IsLive() && r.details != nil && at-r.DeletedAt > m.keepDeletes {
		return &keyState{key: r.key, Origin: r.Origin}
	}
	return r
}

func (r *keyState) afterExpiry() *keyState {
	gone := &keyState{key: r.key, Origin: r.Origin, details: &details{version: r.details.version}}
	gone.Kind, gone.DeletedAt = applied.Deleted, r.details.deadline
	return gone
}

// stateOf is what to keep of one of the table's own records. It is nil if that is nothing.
func (m *keyStates) stateOf(record *kgo.Record, from applied.Origin) *keyState {
	if m.level == keepsRecent && !m.multiPartition {
		return nil
	}
	row := &keyState{key: string(record.Key), Origin: from}
	if m.level == keepsRecent {
		return row
	}
	var d details
	lifetime := m.ttl
	// The maintainer wrote these headers, or checked them.
	for _, header := range record.Headers {
		switch {
		case header.Key == rowheader.Version:
			d.version, _ = expr.FromJSON(header.Value)
			d.version = d.version.Clone()
		case header.Key == headers.TTL && record.Value != nil:
			lifetime, _ = parseTTL(header.Value)
			d.ownTTL = string(header.Value)
		}
	}
	if record.Value != nil {
		written := rowheader.SourceTime(record)
		if row.digest = rowheader.Digest(record, written); m.level == keepsValues {
			d.value = bytes.Clone(record.Value)
		}
		// A timestamp at the end of time would wrap round.
		if deadline := written + max(lifetime.Milliseconds(), 1); lifetime > 0 && deadline > written {
			d.deadline, d.keySchema = deadline, rowheader.KeySchemaOf(record.Headers)
		}
	}
	if d.value != nil || d.deadline != 0 || !d.version.IsNull() {
		row.details = new(d)
	}
	return row
}

// neededUntil is the latest timestamp of a record whose fate r could change.
func (m *keyStates) neededUntil(r *keyState) (until int64) {
	if r.IsLive() && m.level > keepsRecent {
		return forEver
	}
	if m.multiPartition && r.Source != applied.UnknownSource {
		until = r.Time
	}
	if !r.detailsOrZero().version.IsNull() {
		until = max(until, min(r.DeletedAt, forEver-m.keepDeletes)+m.keepDeletes)
	}
	return until
}

// put accepts nil. It evicts r at once if that matters only before some time.
func (m *keyStates) put(r *keyState, before int64) {
	if r == nil {
		return
	}
	if old := m.byKey[r.key]; old != nil {
		if m.bytes -= old.cost(); old.detailsOrZero().deadline != 0 {
			m.deadlines.Delete(old)
		}
	}
	m.hasMerged = m.hasMerged || r.Kind == applied.Merged
	until := m.neededUntil(r)
	if until < max(before, 1) {
		delete(m.byKey, r.key)
		m.evictedUpTo = max(m.evictedUpTo, until)
		return
	}
	m.byKey[r.key], m.bytes, m.firstEvictable = r, m.bytes+r.cost(), min(m.firstEvictable, until)
	if r.detailsOrZero().deadline != 0 {
		m.deadlines.Set(r)
	}
}

// setUnversionedDelete is for a delete with no version that was read after a later record. The key's next record stores it.
func (m *keyStates) setUnversionedDelete(key string, at int64) {
	if r := m.byKey[key]; r != nil && at > r.LastUnversioned() {
		noted := *r
		noted.UnversionedAt = at
		m.put(&noted, 0)
	}
}

// unversionedDeletes gives what setUnversionedDelete has been told, which the topic lacks.
func (m *keyStates) unversionedDeletes() map[string]int64 {
	times := map[string]int64{}
	for key, r := range m.byKey {
		if r.UnversionedAt != 0 {
			times[key] = r.UnversionedAt
		}
	}
	return times
}

// evict drops what matters only before some time.
func (m *keyStates) evict(before int64) {
	had := len(m.byKey)
	m.firstEvictable = forEver
	for key, r := range m.byKey {
		if until := m.neededUntil(r); until < before {
			delete(m.byKey, key)
			m.bytes, m.evictedUpTo = m.bytes-r.cost(), max(m.evictedUpTo, until)
		} else {
			m.firstEvictable = min(m.firstEvictable, until)
		}
	}
	// A map never shrinks.
	if len(m.byKey) < had/4 {
		rows := make(map[string]*keyState, len(m.byKey))
		maps.Copy(rows, m.byKey)
		m.byKey = rows
	}
}

// expired gives a row whose time was up by then, or nil.
func (m *keyStates) expired(at int64) *keyState {
	if first, some := m.deadlines.Min(); some && first.details.deadline <= at {
		return first
	}
	return nil
}

// nextDeadline is zero if there is none.
func (m *keyStates) nextDeadline() time.Time {
	if first, found := m.deadlines.Min(); found {
		return time.UnixMilli(first.details.deadline)
	}
	return time.Time{}
}
