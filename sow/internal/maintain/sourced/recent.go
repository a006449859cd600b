package sourced

import (
	"hash/maphash"
	"math/bits"
	"unsafe"

	"penstock/sow/internal/maintain/applied"
)

// maxYoungKeys fit in a processor's cache.
const maxYoungKeys = 4096

// recentKeys has the origins of the keys at the level keepsRecent, which every record of most
// tables passes through. It holds no pointers, and knows a key by 128 bits of hash.
//
// A record competes only with those of its own time or later, and few of them are not among the
// last to be set. So those have a small table of their own, and move to the large one together.
type recentKeys struct {
	seeds      [2]maphash.Seed
	young, old originTable
}

func newRecentKeys() recentKeys {
	return recentKeys{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
}

func (r *recentKeys) len() int { return r.young.len + r.old.len }

func (r *recentKeys) bytes() int64 {
	return int64(len(r.young.slots)+len(r.old.slots)) * int64(unsafe.Sizeof(originSlot{}))
}

func (r *recentKeys) hash(key string) [2]uint64 {
	return [2]uint64{maphash.String(r.seeds[0], key) | 1, maphash.String(r.seeds[1], key)}
}

// get may leave out an origin from before some time.
func (r *recentKeys) get(key string, from int64) (o applied.Origin, found bool) {
	if r.young.len == 0 && r.old.len == 0 {
		return o, false
	}
	hash := r.hash(key)
	slot := r.young.get(hash)
	if slot.isFree() && from <= r.old.latest {
		slot = r.old.get(hash)
	}
	o.Source, o.Number, o.Offset, o.Time, o.Kind = int32(slot.source), slot.partition, slot.offset, slot.time, slot.kind
	return o, slot.time != 0
}

// set deletes the key if the origin has no time.
func (r *recentKeys) set(key string, o applied.Origin) {
	if o.Time == 0 {
		if _, found := r.get(key, 0); !found {
			return
		}
	}
	if r.young.len == maxYoungKeys {
		r.age()
	}
	r.young.makeRoom(1)
	r.young.set(&originSlot{hash: r.hash(key), time: o.Time, offset: o.Offset, partition: o.Number, source: int16(o.Source), kind: o.Kind})
}

// age moves the young keys to the old.
func (r *recentKeys) age() {
	r.old.makeRoom(r.young.len)
	for i := range r.young.slots {
		if slot := &r.young.slots[i]; !slot.isFree() {
			r.old.set(slot)
		}
	}
	clear(r.young.slots)
	r.young = originTable{slots: r.young.slots}
}

// earliest is a time before which it has no key.
func (r *recentKeys) earliest() int64 { return min(r.young.earliest(), r.old.earliest()) }

// evict drops the keys from before some time, and gives the latest of their times.
func (r *recentKeys) evict(before int64) (upTo int64) {
	r.age()
	kept := 0
	for i := range r.old.slots {
		if at := r.old.slots[i].time; at >= before {
			kept++
		} else {
			upTo = max(upTo, at)
		}
	}
	r.young = originTable{}
	r.old.resize(2*kept, before)
	return upTo
}

// originTable is a hash table whose slots are in about the order of their hashes, so that a copy walks both tables from end to end.
type originTable struct {
	slots []originSlot
	len   int
	// No origin has a time outside these.
	first, latest int64
}

// originSlot stands for no origin if its time is zero.
type originSlot struct {
	hash         [2]uint64
	time, offset int64
	partition    int32
	source       int16
	kind         applied.Kind
}

func (s *originSlot) isFree() bool { return s.hash[0] == 0 }

func (t *originTable) earliest() int64 {
	if t.len == 0 {
		return forEver
	}
	return t.first
}

// find gives the slot that has a hash, or else the free one that it would take.
func (t *originTable) find(hash [2]uint64) *originSlot {
	at, _ := bits.Mul64(hash[0], uint64(len(t.slots)))
	for !t.slots[at].isFree() && t.slots[at].hash != hash {
		if at++; at == uint64(len(t.slots)) {
			at = 0
		}
	}
	return &t.slots[at]
}

func (t *originTable) get(hash [2]uint64) originSlot {
	if t.len == 0 {
		return originSlot{}
	}
	return *t.find(hash)
}

// set needs room.
func (t *originTable) set(origin *originSlot) {
	t.first, t.latest = min(t.earliest(), origin.time), max(t.latest, origin.time)
	slot := t.find(origin.hash)
	if slot.isFree() {
		t.len++
	}
	*slot = *origin
}

func (t *originTable) makeRoom(more int) {
	if t.len+more > len(t.slots)*3/4 {
		t.resize(2*(t.len+more), 0)
	}
}

// resize keeps the slots from some time on.
func (t *originTable) resize(slots int, from int64) {
	old := t.slots
	*t = originTable{slots: make([]originSlot, slots)}
	for i := range old {
		if slot := &old[i]; !slot.isFree() && slot.time >= from {
			t.set(slot)
		}
	}
}
