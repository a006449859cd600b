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
	hasVersions    bool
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
func (k *keyState) detailsOrZero() details {
	if k == nil || k.details == nil {
		return details{}
	}
	return *k.details
}

func (k *keyState) cost() int64 {
	cost := keyStateCost + len(k.key)
	if d := k.details; d != nil {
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
func (ks *keyStates) asOf(k *keyState, at int64) *keyState {
	if deadline := k.detailsOrZero().deadline; deadline != 0 && at >= deadline {
		k = k.afterExpiry()
	}
	if k != nil && !k.IsLive() && k.details != nil && at-k.DeletedAt > ks.keepDeletes {
		return &keyState{key: k.key, Origin: k.Origin}
	}
	return k
}

func (k *keyState) afterExpiry() *keyState {
	gone := &keyState{key: k.key, Origin: k.Origin, details: &details{version: k.details.version}}
	gone.Kind, gone.DeletedAt = applied.Deleted, k.details.deadline
	return gone
}

// stateOf is what to keep of one of the table's own records. It is nil if that is nothing.
func (ks *keyStates) stateOf(record *kgo.Record, from applied.Origin) *keyState {
	if ks.level == keepsRecent && !ks.multiPartition {
		return nil
	}
	k := &keyState{key: string(record.Key), Origin: from}
	if ks.level == keepsRecent {
		return k
	}
	var d details
	lifetime := ks.ttl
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
		if k.digest = rowheader.Digest(record, written); ks.level == keepsValues {
			d.value = bytes.Clone(record.Value)
		}
		// A timestamp at the end of time would wrap round.
		if deadline := written + max(lifetime.Milliseconds(), 1); lifetime > 0 && deadline > written {
			d.deadline, d.keySchema = deadline, rowheader.KeySchemaOf(record.Headers)
		}
	}
	if d.value != nil || d.deadline != 0 || !d.version.IsNull() {
		k.details = new(d)
	}
	return k
}

// neededUntil is the latest timestamp of a record whose outcome k could change.
func (ks *keyStates) neededUntil(k *keyState) (until int64) {
	if k.IsLive() && ks.level > keepsRecent {
		return forEver
	}
	if ks.multiPartition && k.Source != applied.UnknownSource {
		until = k.Time
	}
	// A delete with no version hands its time on to the key's next record, for a higher version that comes late.
	if !k.detailsOrZero().version.IsNull() || ks.hasVersions && ks.multiPartition && k.Kind == applied.Unversioned {
		until = max(until, min(k.DeletedAt, forEver-ks.keepDeletes)+ks.keepDeletes)
	}
	return until
}

// put accepts nil. It evicts k at once if that matters only before some time.
func (ks *keyStates) put(k *keyState, before int64) {
	if k == nil {
		return
	}
	if old := ks.byKey[k.key]; old != nil {
		if ks.bytes -= old.cost(); old.detailsOrZero().deadline != 0 {
			ks.deadlines.Delete(old)
		}
	}
	ks.hasMerged = ks.hasMerged || k.Kind == applied.Merged
	until := ks.neededUntil(k)
	if until < max(before, 1) {
		delete(ks.byKey, k.key)
		ks.evictedUpTo = max(ks.evictedUpTo, until)
		return
	}
	ks.byKey[k.key], ks.bytes, ks.firstEvictable = k, ks.bytes+k.cost(), min(ks.firstEvictable, until)
	if k.detailsOrZero().deadline != 0 {
		ks.deadlines.Set(k)
	}
}

// setUnversionedDelete is for a delete with no version that was read after a later record. The key's next record stores it.
func (ks *keyStates) setUnversionedDelete(key string, at int64) {
	if k := ks.byKey[key]; k != nil && at > k.LastUnversioned() {
		noted := *k
		noted.UnversionedAt = at
		ks.put(&noted, 0)
	}
}

// unversionedDeletes gives what setUnversionedDelete has been told, which the topic lacks.
func (ks *keyStates) unversionedDeletes() map[string]int64 {
	times := map[string]int64{}
	for key, k := range ks.byKey {
		if k.UnversionedAt != 0 {
			times[key] = k.UnversionedAt
		}
	}
	return times
}

// evict drops what matters only before some time.
func (ks *keyStates) evict(before int64) {
	had := len(ks.byKey)
	ks.firstEvictable = forEver
	for key, k := range ks.byKey {
		if until := ks.neededUntil(k); until < before {
			delete(ks.byKey, key)
			ks.bytes, ks.evictedUpTo = ks.bytes-k.cost(), max(ks.evictedUpTo, until)
		} else {
			ks.firstEvictable = min(ks.firstEvictable, until)
		}
	}
	// A map never shrinks.
	if len(ks.byKey) < had/4 {
		rows := make(map[string]*keyState, len(ks.byKey))
		maps.Copy(rows, ks.byKey)
		ks.byKey = rows
	}
}

// expired gives a row whose time was up by then, or nil.
func (ks *keyStates) expired(at int64) *keyState {
	if first, some := ks.deadlines.Min(); some && first.details.deadline <= at {
		return first
	}
	return nil
}

// nextDeadline is zero if there is none.
func (ks *keyStates) nextDeadline() time.Time {
	if first, found := ks.deadlines.Min(); found {
		return time.UnixMilli(first.details.deadline)
	}
	return time.Time{}
}
