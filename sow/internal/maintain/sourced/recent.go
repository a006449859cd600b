package sourced

import (
	"hash/maphash"
	"math/bits"
	"unsafe"

	"penstock/sow/internal/maintain/applied"
)

// recentKeys has the origins of the keys at the level keepsRecent, which every record of most tables
// passes through. It is a hash table with no pointers, in which a key is known by 128 bits of hash.
type recentKeys struct {
	seeds [2]maphash.Seed
	slots []recentKey
	len   int
	// No key has a time before earliest.
	earliest int64
}

// recentKey is free while its hash is zero, and stands for no origin while its time is.
type recentKey struct {
	hash         [2]uint64
	time, offset int64
	partition    int32
	source       int16
	kind         applied.Kind
}

func newRecentKeys() recentKeys {
	return recentKeys{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, earliest: forEver}
}

func (r *recentKeys) bytes() int64 { return int64(len(r.slots)) * int64(unsafe.Sizeof(recentKey{})) }

func (r *recentKeys) hash(key string) [2]uint64 {
	return [2]uint64{maphash.String(r.seeds[0], key) | 1, maphash.String(r.seeds[1], key)}
}

// slot gives the one that has a hash, or else the free one that it would take. The slots
// are in about the order of their hashes, so that a resize walks both tables from end to end.
func (r *recentKeys) slot(hash [2]uint64) *recentKey {
	at, _ := bits.Mul64(hash[0], uint64(len(r.slots)))
	for r.slots[at].hash[0] != 0 && r.slots[at].hash != hash {
		if at++; at == uint64(len(r.slots)) {
			at = 0
		}
	}
	return &r.slots[at]
}

func (r *recentKeys) get(key string) (o applied.Origin, found bool) {
	if r.len == 0 {
		return o, false
	}
	slot := r.slot(r.hash(key))
	o.Source, o.Number, o.Offset, o.Time, o.Kind = int32(slot.source), slot.partition, slot.offset, slot.time, slot.kind
	return o, slot.time != 0
}

// set takes an origin whose time is above zero.
func (r *recentKeys) set(key string, o applied.Origin) {
	if r.len >= len(r.slots)*4/5 {
		r.resize(2*r.len+8, 1)
	}
	hash := r.hash(key)
	slot := r.slot(hash)
	if slot.hash[0] == 0 {
		r.len++
	}
	*slot = recentKey{hash: hash, time: o.Time, offset: o.Offset, partition: o.Number, source: int16(o.Source), kind: o.Kind}
	r.earliest = min(r.earliest, o.Time)
}

func (r *recentKeys) delete(key string) {
	if r.len > 0 {
		r.slot(r.hash(key)).time = 0
	}
}

// evict drops the keys from before some time, and gives the latest of their times.
func (r *recentKeys) evict(before int64) (upTo int64) {
	kept := 0
	for i := range r.slots {
		if at := r.slots[i].time; at >= before {
			kept++
		} else {
			upTo = max(upTo, at)
		}
	}
	r.resize(2*kept, before)
	return upTo
}

// resize keeps the keys from some time on, which is above zero.
func (r *recentKeys) resize(slots int, from int64) {
	old := r.slots
	r.slots, r.len, r.earliest = make([]recentKey, slots), 0, forEver
	for i := range old {
		if key := &old[i]; key.time >= from {
			*r.slot(key.hash), r.len, r.earliest = *key, r.len+1, min(r.earliest, key.time)
		}
	}
}
