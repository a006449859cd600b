package sourced

import (
	"bytes"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/internal/rawjson"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

const forEver = math.MaxInt64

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
	// The level keepsRecent uses recent, and the others the store.
	recent               recentKeys
	store                state.Store
	deadlines, evictable *state.Timeline
	// It lacks nothing that matters to a record whose timestamp is after evictedUpTo.
	evictedUpTo int64
	// hasMerged is set once it has been given a row made by a delta.
	hasMerged bool

	// found and made spare the level keepsRecent its allocations.
	found, made keyState
	// last is what the store has under lastKey, which spares a put its own reading.
	last             *keyState
	lastKey, scratch []byte
}

// keyState is what a key has: a row, or a record of its deletion. It is never changed.
type keyState struct {
	key string
	applied.Origin
	digest uint32
	// noted means that UnversionedAt is from setUnversionedDelete, so the topic lacks it.
	noted   bool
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

func newKeyStates(p retention, store state.Store) *keyStates {
	return &keyStates{
		retention: p, recent: newRecentKeys(), store: store,
		deadlines: state.NewTimeline(store, deadlinesSpace), evictable: state.NewTimeline(store, evictableSpace),
	}
}

func (ks *keyStates) bytes() int64 { return ks.recent.bytes() + ks.store.Bytes() }

// get gives what a key has, or nil, for a record of some time. At the level keepsRecent that is good only until the next call.
func (ks *keyStates) get(key []byte, at int64) (*keyState, error) {
	if ks.level > keepsRecent {
		k := ks.read(rawjson.View(key))
		return k, ks.store.Err()
	}
	origin, found := ks.recent.get(rawjson.View(key), at)
	if !found {
		return nil, nil
	}
	ks.found = keyState{key: rawjson.View(key), Origin: origin}
	return &ks.found, nil
}

// read sets last and lastKey.
func (ks *keyStates) read(key string) *keyState {
	if len(ks.lastKey) == 0 || string(ks.lastKey[1:]) != key {
		ks.last, ks.lastKey = nil, append(append(ks.lastKey[:0], statesSpace), key...)
		if stored, found := ks.store.Get(ks.lastKey); found {
			ks.last = readKeyState(key, bytes.Clone(stored))
		}
	}
	return ks.last
}

// release lets go of the records that it was last given, and so of their fetch.
func (ks *keyStates) release() {
	ks.found, ks.made, ks.last, ks.lastKey = keyState{}, keyState{}, nil, ks.lastKey[:0]
}

// detailsOrZero accepts nil.
func (k *keyState) detailsOrZero() details {
	if k == nil || k.details == nil {
		return details{}
	}
	return *k.details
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

// stateOf is what to keep of one of the table's own records. It is nil if that is nothing. It refers
// to the record's bytes, and at the level keepsRecent is good only until the next call.
func (ks *keyStates) stateOf(record *kgo.Record, from applied.Origin) *keyState {
	if ks.level == keepsRecent && !ks.multiPartition {
		return nil
	}
	if ks.level == keepsRecent {
		ks.made = keyState{key: rawjson.View(record.Key), Origin: from}
		return &ks.made
	}
	k := &keyState{key: rawjson.View(record.Key), Origin: from}
	var d details
	lifetime := ks.ttl
	// The maintainer wrote these headers, or checked them.
	for _, header := range record.Headers {
		switch {
		case header.Key == rowheader.Version:
			d.version, _ = expr.FromJSON(header.Value)
		case header.Key == headers.TTL && record.Value != nil:
			lifetime, _ = parseTTL(header.Value)
			d.ownTTL = string(header.Value)
		}
	}
	if record.Value != nil {
		written := rowheader.SourceTime(record)
		if k.digest = rowheader.Digest(record, written); ks.level == keepsValues {
			d.value = record.Value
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
	ks.hasMerged = ks.hasMerged || k.Kind == applied.Merged
	until := ks.neededUntil(k)
	needed := until >= max(before, 1)
	if !needed {
		ks.evictedUpTo = max(ks.evictedUpTo, until)
	}
	switch {
	case ks.level > keepsRecent && needed:
		ks.write(k.key, k)
	case ks.level > keepsRecent:
		ks.write(k.key, nil)
	case needed:
		ks.recent.set(k.key, k.Origin)
	default:
		ks.recent.set(k.key, applied.Origin{})
	}
}

// write gives a key of the store its state, which may be nil.
func (ks *keyStates) write(key string, k *keyState) {
	old := ks.read(key)
	if old != nil {
		ks.schedule(old, (*state.Timeline).Remove)
	}
	if ks.last = k; k != nil {
		ks.scratch = k.appendTo(ks.scratch[:0])
		ks.store.Set(ks.lastKey, ks.scratch)
		ks.schedule(k, (*state.Timeline).Add)
	} else if old != nil {
		ks.store.Delete(ks.lastKey)
	}
}

// schedule changes the timelines that the key of lastKey is on, with that state.
func (ks *keyStates) schedule(k *keyState, change func(*state.Timeline, int64, []byte)) {
	if deadline := k.detailsOrZero().deadline; deadline != 0 {
		change(ks.deadlines, deadline, ks.lastKey[1:])
	}
	if until := ks.neededUntil(k); until != forEver {
		change(ks.evictable, until, ks.lastKey[1:])
	}
}

// setUnversionedDelete is for a delete with no version that was read after a later record. The key's next record stores it.
func (ks *keyStates) setUnversionedDelete(key string, at int64) {
	if k := ks.read(key); k != nil && at > k.LastUnversioned() {
		noted := *k
		noted.UnversionedAt, noted.noted = at, true
		ks.put(&noted, 0)
	}
}

// unversionedDeletes gives what setUnversionedDelete has been told, which the topic lacks.
func (ks *keyStates) unversionedDeletes() map[string]int64 {
	if !ks.hasVersions {
		return nil
	}
	times := map[string]int64{}
	for key, stored := range state.Each(ks.store, statesSpace) {
		if k := readKeyState(rawjson.View(key), stored); k.noted {
			times[k.key] = k.UnversionedAt
		}
	}
	return times
}

// firstEvictable is a time before which nothing that it has stops mattering.
func (ks *keyStates) firstEvictable() int64 {
	if until, _, found := ks.evictable.First(); found {
		return until
	}
	return ks.recent.earliest()
}

// evict drops what matters only before some time, which is above zero.
func (ks *keyStates) evict(before int64) {
	ks.evictedUpTo = max(ks.evictedUpTo, ks.recent.evict(before))
	for until, key, found := ks.evictable.First(); found && until < before; until, key, found = ks.evictable.First() {
		ks.write(rawjson.View(key), nil)
		ks.evictedUpTo = max(ks.evictedUpTo, until)
	}
}

// expired gives a row whose time was up by then, or nil.
func (ks *keyStates) expired(at int64) *keyState {
	if deadline, key, found := ks.deadlines.First(); found && deadline <= at {
		return ks.read(rawjson.View(key))
	}
	return nil
}

// nextDeadline is zero if there is none.
func (ks *keyStates) nextDeadline() time.Time {
	if deadline, _, found := ks.deadlines.First(); found {
		return time.UnixMilli(deadline)
	}
	return time.Time{}
}
