package lease

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"penstock/internal/control"
	"penstock/policy/lease/internal/ledger"
)

const (
	// settleTime lets news of a holder's disconnection arrive before a refusal.
	settleTime = 500 * time.Millisecond
	// A connection that was refused within settledFor is refused again at once.
	settledFor = time.Second
)

// doubt is how far a request has come in making sure that its rival is there.
type doubt struct {
	since  time.Time
	synced bool
	// pulses is each doubted proxy's latest record when it was first doubted.
	pulses map[string]int64
}

// checkRivals refuses writes to partitions whose holder is connected. Clients
// do not retry that, so it first rules out every way of being wrong.
func (a *admission) checkRivals(now time.Time) bool {
	if !a.voucher.asked && slices.ContainsFunc(a.writes, func(w *write) bool {
		return w.needsSeat() && w.lease != nil && w.lease.NeedsVouching(a.producer(w))
	}) {
		return a.askVoucher()
	}
	opposed := a.selectOutcome(ledger.Refuse)
	if len(opposed) == 0 {
		// A producer that is locked out may reconnect before the log has its close, and pass for a newcomer.
		return a.awaitNews(a.selectWrites(func(w *write) bool { return w.needsSeat() && len(w.twinSeats()) > 0 }), now)
	}
	a.withdraw()
	if !a.justRefused(now) {
		if waiting := a.awaitNews(opposed, now); waiting || len(a.objections) > 0 {
			return waiting
		}
	}
	// Failing the retry of a batch that landed would let a client reuse its sequences.
	if a.askHistory(opposed) {
		return true
	}
	for _, w := range opposed {
		a.objections[w] = final(reasonHeld, fmt.Sprintf("%s is leased to %s", w.leased, w.lease.Holder))
	}
	return false
}

// awaitNews holds writes whose outcome rests on a connection that may have closed, until the log would know of that.
func (a *admission) awaitNews(doubted []*write, now time.Time) bool {
	if len(doubted) == 0 {
		a.doubt = doubt{}
		return false
	}
	if a.doubt.since.IsZero() {
		a.doubt = doubt{since: now, pulses: make(map[string]int64)}
	}
	if a.letSettle(now) {
		return true
	}
	for _, w := range doubted {
		if a.mayBeOwnGhost(w.twinSeats()) {
			a.objections[w] = retry(reasonGrace, fmt.Sprintf("%s lists a like producer on a proxy that has yet to show that it is alive", w.leased))
		}
	}
	return len(a.objections) > 0 && a.holdOut(now)
}

// justRefused reports whether the doubt began within settledFor of the connection's last refusal.
func (a *admission) justRefused(now time.Time) bool {
	return cmp.Or(a.doubt.since, now).Sub(a.refusedAt) <= settledFor
}

// letSettle gives news of a disconnection time to arrive.
func (a *admission) letSettle(now time.Time) (wait bool) {
	return a.holdUntil(a.doubt.since.Add(settleTime), now) || !a.doubt.synced && a.syncLog()
}

// twinSeats lists the connections that keep a plain producer from being taken for the holder, or for one that is locked out.
func (w *write) twinSeats() []ledger.Seat {
	switch {
	case w.idempotent() || w.lease == nil:
		return nil
	case w.outcome == ledger.Refuse && w.lease.Holder == w.claim.Producer:
		return w.lease.Seats
	case w.lease.Knows(w.claim):
		return nil // it was doubted before it got its place in line
	case w.outcome == ledger.Grant || w.outcome == ledger.Fence || w.outcome == ledger.Queue:
		return w.lease.BarredSeats(w.claim.Producer)
	}
	return nil
}

// mayBeOwnGhost reports whether a plain producer's twin may be its own former
// connection, to a proxy that has died unnoticed. That is so until the proxy
// writes to the log again.
func (a *admission) mayBeOwnGhost(twin []ledger.Seat) bool {
	v, _ := a.view()
	silent := false
	for _, s := range twin {
		if peer, alive := v.state.Proxy(control.ProxyID(s.Proxy)); alive && s.Proxy != v.self {
			if _, doubted := a.doubt.pulses[s.Proxy]; !doubted {
				a.doubt.pulses[s.Proxy] = peer.Sequence
			}
			silent = silent || a.doubt.pulses[s.Proxy] == peer.Sequence
		}
	}
	return silent
}

// awaitGrace holds the request while an absent holder may come back. It takes
// no seat meanwhile, so two requests never wait for each other.
func (a *admission) awaitGrace(now time.Time) bool {
	waiting := a.selectOutcome(ledger.Wait)
	if len(waiting) == 0 {
		return false
	}
	a.withdraw()
	for _, w := range waiting {
		a.objections[w] = keptFor(w)
	}
	return a.holdOut(now)
}

// holdOut holds the request until its deadline, a drain, or its client's exit,
// after which it would only take the lease from a live producer. An acks=0
// client believes its write done, so that waits regardless, and again after the deadline.
func (a *admission) holdOut(now time.Time) bool {
	wanted := !a.draining.Load() && !a.conn.ClientHungUp()
	return (wanted || a.request.Acks == 0) && a.holdUntil(a.deadline, now)
}

func keptFor(w *write) objection {
	return retry(reasonGrace, fmt.Sprintf("%s is kept for %s, which may reconnect", w.leased, w.lease.Holder))
}
