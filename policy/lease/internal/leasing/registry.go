package leasing

import (
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"penstock/policy/lease/internal/stored"
)

// The states of an entry. Its connection makes it used, and the reconciler makes it
// quiet and then lapsed, so the two cannot both win.
const (
	used int32 = iota
	quiet
	lapsed
)

// interruptionMemory outlasts any wait for the control log that a proxy's leases survive.
const interruptionMemory = time.Minute

// registryEntry is the part of a registration that the reconciler sees. The
// connections of a pool share theirs, so that the log sees them as one.
type registryEntry struct {
	id uint64
	registryKey
	// users belongs to registry.mu.
	users   int
	state   atomic.Int32
	waiting atomic.Bool
	// quietSince belongs to the reconciler.
	quietSince time.Time
}

// registryKey is what an entry is for.
type registryKey struct {
	resource stored.Resource
	producer stored.Producer
}

// use notes a write. It returns false if the entry has lapsed.
func (e *registryEntry) use() bool {
	return e.state.Load() == used || e.state.CompareAndSwap(quiet, used)
}

func (e *registryEntry) lapsed() bool { return e.state.Load() == lapsed }

// registry has the registrations of all of this proxy's connections. They add
// and remove; the reconciler makes the control log follow.
type registry struct {
	mu     sync.Mutex
	last   uint64
	wanted map[uint64]*registryEntry
	pooled map[registryKey]*registryEntry
	// interrupted says when an entry was cancelled by no wish of its client's.
	interrupted map[uint64]time.Time
}

// newRegistry starts at a random number, so that a proxy knows its connections in a
// lease by their ids even after its own id has changed.
func newRegistry() *registry {
	return &registry{
		last:   rand.Uint64(), // unique, not secret
		wanted: make(map[uint64]*registryEntry), pooled: make(map[registryKey]*registryEntry), interrupted: make(map[uint64]time.Time),
	}
}

// add returns a new entry, or the one that the producer's pool has.
func (r *registry) add(key registryKey) *registryEntry {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.pooled[key]
	if entry == nil {
		r.last++
		entry = &registryEntry{id: r.last, registryKey: key}
		if r.wanted[entry.id] = entry; key.producer.Pools {
			r.pooled[key] = entry
		}
	}
	entry.users++
	return entry
}

func (r *registry) isPooled(key registryKey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pooled[key] != nil
}

// cancel ends one connection's use of an entry.
func (r *registry) cancel(cancelled *registryEntry, interrupted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cancelled.users--; cancelled.users > 0 || cancelled.lapsed() {
		return
	}
	if r.remove(cancelled); interrupted {
		r.interrupted[cancelled.id] = time.Now()
	}
}

func (r *registry) remove(ended *registryEntry) {
	delete(r.wanted, ended.id)
	delete(r.pooled, ended.registryKey)
}

func (r *registry) wasInterrupted(id uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.interrupted[id].IsZero()
}

func (r *registry) forgetInterruptions(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.interrupted, func(_ uint64, at time.Time) bool { return now.Sub(at) > interruptionMemory })
}

func (r *registry) has(id uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wanted[id] != nil
}

// count returns how many entries are waiting, or how many are not.
func (r *registry) count(waiting bool) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, each := range r.wanted {
		if each.waiting.Load() == waiting {
			count++
		}
	}
	return count
}

// sweep cancels the entries that have not been used within their limit, of which
// zero is none, and returns their resources.
func (r *registry) sweep(now time.Time, limit func(*registryEntry) time.Duration) (idle []stored.Resource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, each := range r.wanted {
		switch allowed := limit(each); {
		case allowed == 0:
		case each.state.CompareAndSwap(used, quiet):
			each.quietSince = now
		case now.Sub(each.quietSince) >= allowed && each.state.CompareAndSwap(quiet, lapsed):
			r.remove(each)
			idle = append(idle, each.resource)
		}
	}
	return idle
}
