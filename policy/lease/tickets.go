package lease

import (
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"penstock/policy/lease/internal/ledger"
)

// The states of a ticket. Its handler makes it used, and the keeper makes it
// quiet and then lapsed, so the two cannot both win.
const (
	used int32 = iota
	quiet
	lapsed
)

// interruptionMemory outlasts any wait for the control log that a proxy's seats survive.
const interruptionMemory = time.Minute

// ticket is one connection's wish for a seat: as the holder, in line or barred. The
// connections of a pool share theirs, so that the log sees them as one.
type ticket struct {
	id uint64
	ticketUse
	// users belongs to tickets.mu.
	users   int
	state   atomic.Int32
	waiting atomic.Bool
	// quietSince belongs to the keeper.
	quietSince time.Time
}

// ticketUse is what a ticket is for.
type ticketUse struct {
	resource ledger.Resource
	producer ledger.Producer
}

// use notes a write. It returns false if the ticket has lapsed.
func (t *ticket) use() bool {
	return t.state.Load() == used || t.state.CompareAndSwap(quiet, used)
}

func (t *ticket) lapsed() bool { return t.state.Load() == lapsed }

// tickets is the set of seats that this proxy's connections want. Handlers add
// and remove; the keeper makes the control log follow.
type tickets struct {
	mu     sync.Mutex
	last   uint64
	wanted map[uint64]*ticket
	pooled map[ticketUse]*ticket
	// interrupted says when a ticket was cancelled by no wish of its client's.
	interrupted map[uint64]time.Time
}

// newTickets starts at a random number, so that a proxy knows its own seats by
// their tickets even after its id has changed.
func newTickets() *tickets {
	return &tickets{
		last:   rand.Uint64(), // unique, not secret
		wanted: make(map[uint64]*ticket), pooled: make(map[ticketUse]*ticket), interrupted: make(map[uint64]time.Time),
	}
}

// issue returns a new ticket, or the one that the producer's pool has.
func (t *tickets) issue(use ticketUse) *ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	issued := t.pooled[use]
	if issued == nil {
		t.last++
		issued = &ticket{id: t.last, ticketUse: use}
		if t.wanted[issued.id] = issued; use.producer.Pools {
			t.pooled[use] = issued
		}
	}
	issued.users++
	return issued
}

func (t *tickets) isPooled(use ticketUse) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pooled[use] != nil
}

// cancel ends one connection's use of a ticket.
func (t *tickets) cancel(cancelled *ticket, interrupted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cancelled.users--; cancelled.users > 0 || cancelled.lapsed() {
		return
	}
	if t.remove(cancelled); interrupted {
		t.interrupted[cancelled.id] = time.Now()
	}
}

func (t *tickets) remove(ended *ticket) {
	delete(t.wanted, ended.id)
	delete(t.pooled, ended.ticketUse)
}

func (t *tickets) wasInterrupted(id uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.interrupted[id].IsZero()
}

func (t *tickets) forgetInterruptions(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.interrupted, func(_ uint64, at time.Time) bool { return now.Sub(at) > interruptionMemory })
}

func (t *tickets) has(id uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.wanted[id] != nil
}

// count returns how many tickets are waiting, or how many are not.
func (t *tickets) count(waiting bool) (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, each := range t.wanted {
		if each.waiting.Load() == waiting {
			count++
		}
	}
	return count
}

// sweep cancels the tickets that have not been used within their limit, of which
// zero is none, and returns their resources.
func (t *tickets) sweep(now time.Time, limit func(*ticket) time.Duration) (idle []ledger.Resource) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, each := range t.wanted {
		switch allowed := limit(each); {
		case allowed == 0:
		case each.state.CompareAndSwap(used, quiet):
			each.quietSince = now
		case now.Sub(each.quietSince) >= allowed && each.state.CompareAndSwap(quiet, lapsed):
			t.remove(each)
			idle = append(idle, each.resource)
		}
	}
	return idle
}
