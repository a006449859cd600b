package stored

import (
	"slices"
	"time"
)

// maxConnections bounds one producer's connections. A real producer needs one for each
// broker that it writes to.
const maxConnections = 32

// Outcome is what an attempt earns.
type Outcome int

const (
	// Grant starts a new lease.
	Grant Outcome = iota
	// Join adds another connection of the holder.
	Join
	// Wait means that the holder is away and may still come back.
	Wait
	// Refuse means that the holder is connected.
	Refuse
	// Full means that the producer is the holder, but has too many connections.
	Full
	// Fence starts a new lease, and locks out the holder of the old one.
	Fence
	// Queue means that the producer has a place in line.
	Queue
	// Crowded means that the lease has no room for the producer.
	Crowded
	// LockedOut means that the producer lost the lease, and has not yet stayed away.
	LockedOut
)

// Attempt is a connection's request to write under a lease.
type Attempt struct {
	Producer   Producer
	Connection Connection
	// Confirmed says that the transaction coordinator pairs the producer's id
	// with its transactional id.
	Confirmed bool
	// Since is the log position at which the connection began to wait, for this
	// lease or for another.
	Since int64
	// Newcomer says not to take the producer for a former holder that it looks like.
	Newcomer bool

	Mode           Mode
	Grace, Lockout time.Duration
}

// IsOpen reports whether a connection may still be writing.
type IsOpen func(Connection) bool

// Decide judges an attempt on a resource whose lease is r, or nil if it has none.
// For Grant, Join and Fence it also returns the lease to store. So it does for
// Queue and LockedOut, but that need be stored only if NeedsStoring says so.
func Decide(r *Lease, attempt Attempt, isOpen IsOpen) (Outcome, Lease) {
	next := r.present(isOpen)
	next.Grace, next.Lockout = attempt.Grace, attempt.Lockout
	conns := next.Live(isOpen)
	holds := !next.Free && isSame(next.Holder, conns, attempt)
	lockout := next.lockoutOf(attempt, holds)
	if lockout < 0 && !holds && next.displaced(attempt) {
		next.Waiters = slices.DeleteFunc(next.Waiters, func(w Waiter) bool { return isSame(w.Producer, w.Connections, attempt) })
		lockout = next.addLockout(Lockout{Producer: attempt.Producer, Generation: -attempt.Since})
	}
	if lockout >= 0 {
		next.Forget(attempt.Producer) // it is told now, and the lockout takes over
		return LockedOut, next.restartLockout(lockout, attempt.Connection)
	}
	place := next.placeOf(attempt)
	switch {
	case holds:
		return next.join(attempt, conns)
	case next.Free && (attempt.Mode != ModeWait || place == 0 || len(next.Waiters) == 0):
		return Grant, next.start(attempt, place)
	case attempt.Mode == ModeWait:
		return next.enqueue(attempt, place)
	case attempt.Mode == ModeFence && len(next.Evicted) >= maxEvicted:
		return Crowded, Lease{}
	case attempt.Mode == ModeFence:
		next.evict(false)
		return Fence, next.start(attempt, place)
	case len(conns) == 0:
		return Wait, Lease{}
	}
	return Refuse, Lease{}
}

func (r Lease) start(attempt Attempt, place int) Lease {
	if place >= 0 {
		r.Waiters = slices.Delete(r.Waiters, place, place+1)
	}
	r.Free, r.Generation, r.Changes, r.Holder, r.Connections = false, 0, 0, attempt.Producer, []Connection{attempt.Connection}
	return r
}

func (r Lease) join(attempt Attempt, conns []Connection) (Outcome, Lease) {
	if r.Holder.ID != attempt.Producer.ID && !slices.Contains(conns, attempt.Connection) {
		// The coordinator has confirmed this producer id, so whoever named the
		// transactional id with another one is out of date or was posing.
		conns = nil
	}
	conns, fits := withConnection(conns, attempt.Connection)
	if !fits {
		return Full, Lease{}
	}
	r.Waiters = slices.DeleteFunc(r.Waiters, func(w Waiter) bool { return isListed(w.Producer, w.Connections, attempt) })
	r.Holder, r.Connections, r.Interrupted = attempt.Producer, conns, false
	r.Changes++
	return Join, r
}

// withConnection returns conns with conn at their end, unless they are too many.
func withConnection(conns []Connection, conn Connection) ([]Connection, bool) {
	others := slices.DeleteFunc(slices.Clone(conns), func(s Connection) bool { return s == conn })
	if len(others) >= maxConnections {
		return conns, false
	}
	return append(others, conn), true
}

// Live returns a copy of the holder's connections that are open.
func (r *Lease) Live(isOpen IsOpen) []Connection { return live(r.Connections, isOpen) }

func live(conns []Connection, isOpen IsOpen) (kept []Connection) {
	for _, conn := range conns {
		if isOpen(conn) {
			kept = append(kept, conn)
		}
	}
	return kept
}

// present returns a copy of r that shares nothing with it, less the waiters and
// the evicted connections that have gone.
func (r *Lease) present(isOpen IsOpen) Lease {
	if r == nil {
		return Lease{Free: true}
	}
	next := *r
	next.Connections, next.Evicted, next.Waiters, next.Lockouts = slices.Clone(r.Connections), slices.Clone(r.Evicted), nil, nil
	for _, w := range r.Waiters {
		if w.Connections = live(w.Connections, isOpen); len(w.Connections) > 0 {
			next.Waiters = append(next.Waiters, w)
		}
	}
	for _, b := range r.Lockouts {
		b.Connections = live(b.Connections, isOpen)
		next.Lockouts = append(next.Lockouts, b)
	}
	return next
}

// NeedsStoring reports whether a Queue or a LockedOut outcome has yet to be stored in r.
func (r *Lease) NeedsStoring(outcome Outcome, attempt Attempt) bool {
	return !r.Lists(attempt) || outcome == LockedOut && r.Remembers(attempt.Producer)
}

// Lists reports whether r lists the attempt's own connection as waiting or locked out.
func (r *Lease) Lists(attempt Attempt) bool {
	return r != nil && (slices.ContainsFunc(r.Waiters, func(w Waiter) bool { return isListed(w.Producer, w.Connections, attempt) }) ||
		slices.ContainsFunc(r.Lockouts, func(b Lockout) bool { return isListed(b.Producer, b.Connections, attempt) }))
}
