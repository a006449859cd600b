package stored

import "slices"

const (
	// maxLockouts bounds the producers that a lease locks out. The oldest goes.
	maxLockouts = 64
	maxEvicted  = 256
)

// Lockout keeps out a holder that was fenced or revoked, until it has had no
// open connection for as long as Lease.Lockout says.
type Lockout struct {
	Producer Producer `json:"producer"`
	// Generation is that of the lease that it lost. If that is no longer known, a negative number sets it apart.
	Generation int64 `json:"generation"`
	Revoked    bool  `json:"revoked,omitempty"`
	// Changes counts the changes to Connections.
	Changes     int64        `json:"moves,omitempty"`
	Connections []Connection `json:"seats,omitempty"`
}

// lockoutOf returns the index of the producer's lockout, or -1. Plain producers may look alike,
// so a lockout's own connection counts first, and then being the holder.
func (r *Lease) lockoutOf(attempt Attempt, holds bool) int {
	lockout := slices.IndexFunc(r.Lockouts, func(b Lockout) bool { return comesOver(b.Producer, b.Connections, attempt) })
	if lockout >= 0 || holds {
		return lockout
	}
	return slices.IndexFunc(r.Lockouts, func(b Lockout) bool { return isSame(b.Producer, b.Connections, attempt) })
}

// WasRevoked reports whether a locked-out producer's lease was revoked, not fenced.
func (r *Lease) WasRevoked(attempt Attempt) bool {
	lockout := r.lockoutOf(attempt, false)
	return lockout >= 0 && r.Lockouts[lockout].Revoked
}

// LockedOutConnections returns the connections of the locked-out producers that look like p.
func (r *Lease) LockedOutConnections(p Producer) (conns []Connection) {
	for _, b := range r.Lockouts {
		if b.Producer == p {
			conns = append(conns, b.Connections...)
		}
	}
	return conns
}

// restartLockout lists a locked-out producer's connection, which starts its lockout again.
func (r Lease) restartLockout(lockout int, conn Connection) Lease {
	b := &r.Lockouts[lockout]
	conns, fits := withConnection(b.Connections, conn)
	if len(conns) > 1 && (!fits || r.oversized()) {
		conns, _ = withConnection(b.Connections[1:], conn)
	}
	b.Connections = conns
	b.Changes++
	return r
}

func (r *Lease) evict(revoked bool) {
	lockout := Lockout{Producer: r.Holder, Generation: r.Generation, Revoked: revoked, Connections: r.Connections}
	r.Evicted = append(r.Evicted, r.Connections...)
	r.rememberHolder()
	r.release()
	r.addLockout(lockout)
}

// addLockout returns the new lockout's index.
func (r *Lease) addLockout(lockout Lockout) int {
	r.Lockouts = append(r.Lockouts, lockout)
	for len(r.Lockouts) > maxLockouts || len(r.Lockouts) > 1 && r.oversized() {
		r.Lockouts = r.Lockouts[1:]
	}
	return len(r.Lockouts) - 1
}

func (r *Lease) release() {
	r.Free, r.Generation, r.Changes, r.Holder, r.Connections, r.Interrupted = true, 0, 0, Producer{}, nil, false
}

// Revoke takes the lease from its holder, which is locked out.
func (r *Lease) Revoke() {
	if !r.Free {
		r.evict(true)
	}
}

// Unused reports whether r is the lease that was granted at a log position, with
// no other connection in it and nobody in line for it.
func (r *Lease) Unused(grant int64) bool {
	return !r.Free && r.Generation == grant && r.Changes == 0 && len(r.Waiters) == 0
}

// Expire frees a lease whose grace has run out.
func (r *Lease) Expire() {
	r.rememberHolder()
	r.End()
}

// End frees a lease as if it had never been granted, since nothing was written under it.
func (r *Lease) End() {
	// The lockout of a lookalike that has gone would otherwise fall on this holder.
	r.Lockouts = slices.DeleteFunc(slices.Clone(r.Lockouts), func(b Lockout) bool { return b.Producer == r.Holder && len(b.Connections) == 0 })
	r.release()
}

// EvictionsSeen reports whether every evicted holder's proxy has stopped forwarding:
// it has seen the eviction, or it has died.
func (r *Lease) EvictionsSeen(alive func(proxy string) bool) bool {
	return !slices.ContainsFunc(r.Evicted, func(s Connection) bool { return alive(s.Proxy) })
}
