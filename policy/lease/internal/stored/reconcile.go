package stored

import (
	"slices"
	"time"
)

// Reconcile brings proxy self's connections in r up to date, and reports whether that
// changed anything. It drops those that self no longer wants or that were
// evicted, and the waiters that have gone. Wanted connections of a dead proxy are
// self's own from before it lost touch with the log and joined under a new id,
// so it takes them back.
func (r *Lease) Reconcile(self string, alive func(proxy string) bool, wanted func(id uint64) bool) bool {
	changed := false
	reconcile := func(before []Connection, changes *int64) (after []Connection) {
		for _, conn := range before {
			if wanted(conn.ID) && !alive(conn.Proxy) {
				conn.Proxy = self
			}
			if conn.Proxy != self || wanted(conn.ID) {
				after = append(after, conn)
			}
		}
		if !slices.Equal(before, after) {
			changed = true
			*changes++
		}
		return after
	}
	before := *r
	r.Connections, r.Waiters, r.Lockouts = reconcile(r.Connections, &r.Changes), nil, nil
	for _, w := range before.Waiters {
		if w.Connections = live(reconcile(w.Connections, new(int64)), func(s Connection) bool { return alive(s.Proxy) }); len(w.Connections) > 0 {
			r.Waiters = append(r.Waiters, w)
		}
	}
	for _, b := range before.Lockouts {
		b.Connections = reconcile(b.Connections, &b.Changes)
		r.Lockouts = append(r.Lockouts, b)
	}
	r.Evicted = live(r.Evicted, func(s Connection) bool { return s.Proxy != self && alive(s.Proxy) })
	return changed || len(r.Waiters) != len(before.Waiters) || len(r.Evicted) != len(before.Evicted)
}

// CutOff reports whether the holder has lost a connection that it did not close.
func (r *Lease) CutOff(alive func(proxy string) bool) bool {
	return r.Interrupted || slices.ContainsFunc(r.Connections, func(s Connection) bool { return !alive(s.Proxy) })
}

// Absence is one unbroken stretch in which the holder, or a locked-out producer, has
// no open connection. A lease that shows the same Absence twice has shown it all
// the time between, so each proxy can time it on its own clock.
type Absence struct {
	Generation, Changes int64
	LockedOut           bool
}

// Absences lists who is away.
func (r *Lease) Absences(alive func(proxy string) bool) []Absence {
	isOpen := func(s Connection) bool { return alive(s.Proxy) }
	var absences []Absence
	if !r.Free && !slices.ContainsFunc(r.Connections, isOpen) {
		absences = append(absences, Absence{Generation: r.Generation, Changes: r.Changes})
	}
	for _, b := range r.Lockouts {
		if !slices.ContainsFunc(b.Connections, isOpen) {
			absences = append(absences, Absence{Generation: b.Generation, Changes: b.Changes, LockedOut: true})
		}
	}
	return absences
}

// Allowance is how long an absence lasts before Lapse is due.
func (r *Lease) Allowance(a Absence) time.Duration {
	if a.LockedOut {
		return r.Lockout
	}
	return r.Grace
}

// Lapse ends the lease, or lifts the lockout, of one that has been away long enough.
func (r *Lease) Lapse(a Absence) {
	if !a.LockedOut {
		r.Expire()
		return
	}
	r.Lockouts = slices.DeleteFunc(slices.Clone(r.Lockouts), func(b Lockout) bool { return b.Generation == a.Generation })
}
