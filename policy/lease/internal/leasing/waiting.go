package leasing

import (
	"slices"
	"time"

	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
)

const (
	// waitHold is how long a waiter's request is held before it is told to retry.
	// Clients with few retries last longer so, and a handover is prompt.
	waitHold = 2 * time.Second
	// A request that follows such an answer within pipelineWindow was sent before it.
	// Holding each of those in turn could outlast the client's timeout.
	pipelineWindow = 20 * time.Millisecond
	// waitPatience is how long a waiter keeps its place without asking again.
	waitPatience = 15 * time.Second
)

// AwaitChange holds the request until the log changes. It gives up at the deadline, at a drain, or
// at the client's exit, after which the request would only take the lease from a live producer.
// An acks=0 client believes its write done, so that waits regardless, and again after the deadline.
func (a *Acquisition) AwaitChange(now time.Time) (wait bool) {
	wanted := !a.manager.Draining() && !a.leases.conn.ClientHungUp()
	return (wanted || a.request.Acks == 0) && a.Hold.Until(a.Hold.Deadline, now)
}

// WaitInLine takes a place in the line of each queued write, and holds the request for
// a while. It leaves the lines of the granted ones: its turn has come there, but the
// holder that it waits for elsewhere may need those too. It keeps its seniority.
func (a *Acquisition) WaitInLine(queued, granted []*Write, now time.Time) (wait bool) {
	c := a.leases
	for _, w := range granted {
		c.Release(w.Leased)
	}
	if a.queuedAt.IsZero() {
		a.queuedAt, a.pipelined = now, now.Sub(c.waitedAt) < pipelineWindow
	}
	c.waitingSince, c.waitedAt = queued[0].Attempt.Since, now
	if a.Enlist(queued) {
		return true
	}
	v, _ := a.manager.View()
	connected := slices.ContainsFunc(queued, func(w *Write) bool { return a.manager.HolderConnected(v, w.Lease) })
	return holdsInLine(a.request.Acks, a.pipelined, connected, now.Sub(a.queuedAt)) && a.AwaitChange(now)
}

// holdsInLine reports whether a waiter's request is held on, and not yet told to retry.
func holdsInLine(acks int16, pipelined, holderConnected bool, waited time.Duration) bool {
	return acks == 0 || !pipelined && (waited < waitHold || !holderConnected)
}

// Enlist has each write's lease list this connection as waiting or locked out.
// It does not wait if they already do, or time is up.
func (a *Acquisition) Enlist(writes []*Write) (wait bool) {
	var edits []edit
	for _, w := range oncePerLease(writes) {
		if a.leases.renew(w) {
			edits = append(edits, w.edit)
		}
	}
	return time.Now().Before(a.Hold.Deadline) && a.Submit(newChange(edits))
}

// renew notes that a waiting or locked-out producer has tried again, and reports
// whether w's edit has to be stored.
func (c *Conn) renew(w *Write) bool {
	c.registerFor(w).entry.waiting.Store(w.Outcome == stored.Queue)
	return w.Lease.NeedsStoring(w.Outcome, w.Attempt)
}

// AwaitEvictions holds a new holder's first write until its evicted predecessor's
// proxies have stopped forwarding. Stamps make that needless, if both have them.
func (a *Acquisition) AwaitEvictions(writes []*Write, now time.Time) (wait bool) {
	v, _ := a.manager.View()
	transactional := func(l stored.Lockout) bool { return l.Producer.TransactionalID != "" }
	for _, w := range writes {
		if !w.Admitted || w.Rule == nil || w.Lease == nil || w.Lease.EvictionsSeen(v.Alive) {
			continue
		}
		if !w.Rule.Fencing || w.Transactional || slices.ContainsFunc(w.Lease.Lockouts, transactional) {
			w.Refusal = produce.Retry(produce.ReasonGrace, "a proxy has yet to stop forwarding for the last holder of %s", w.Leased)
		}
	}
	return AnyRefused(writes) && a.AwaitChange(now)
}
