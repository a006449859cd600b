package lease

import (
	"fmt"
	"slices"
	"time"

	"penstock/policy/lease/internal/ledger"
)

const (
	// waitHold is how long a waiter's request is held before it is told to retry.
	// Clients with few retries last longer so, and a handover is prompt.
	waitHold = 2 * time.Second
	// A request that follows such an answer within pipelined was sent before it.
	// Holding each of those in turn could outlast the client's timeout.
	pipelined = 20 * time.Millisecond
	// waitPatience is how long a waiter keeps its place without asking again.
	waitPatience = 15 * time.Second
)

// waiting is a connection's side of its places in line.
type waiting struct {
	// since is the log position at which it took the first of them.
	since  int64
	toldAt time.Time
}

// seniority is the Since of this connection's claims.
func (h *handler) seniority(v view, now time.Time) int64 {
	if h.line.since != 0 && now.Sub(h.line.toldAt) < waitPatience {
		return h.line.since
	}
	return v.state.Next()
}

// awaitTurn takes a place in each line that the request needs, and holds it for
// a while. It takes no lease meanwhile.
func (a *admission) awaitTurn(now time.Time) bool {
	queued := a.selectOutcome(ledger.Queue)
	if len(queued) == 0 {
		return false
	}
	if a.askHistory(queued) {
		return true
	}
	a.withdraw()
	for _, w := range a.selectOutcome(ledger.Grant) {
		// Its turn has come here, but the holder that it waits for elsewhere may
		// need this one too. It keeps its seniority.
		if s := a.seats[w.leased]; s != nil {
			a.vacate(s)
		}
	}
	if a.queuedAt.IsZero() {
		a.queuedAt, a.impatient = now, now.Sub(a.line.toldAt) < pipelined
	}
	a.line = waiting{since: queued[0].claim.Since, toldAt: now}
	if a.enlist(queued) {
		return true
	}
	for _, w := range queued {
		a.objections[w] = inLine(w)
	}
	switch {
	case a.request.Acks == 0:
	case a.impatient:
		return false
	case now.Sub(a.queuedAt) >= waitHold && slices.ContainsFunc(queued, a.holderIsConnected):
		return false
	}
	return a.holdOut(now)
}

func (a *admission) holderIsConnected(w *write) bool {
	v, _ := a.view()
	return len(w.lease.Live(a.occupied(v))) > 0
}

// enlist has the log list this connection among the waiters, or the barred, of
// each write's lease. It returns false if the log already does, or time is up.
func (a *admission) enlist(writes []*write) bool {
	var edits []edit
	for _, w := range oncePerLease(writes) {
		if a.standFor(w) {
			edits = append(edits, w.edit)
		}
	}
	return time.Now().Before(a.deadline) && a.submit(edits)
}

// standFor renews a waiter's or a barred producer's ticket, and reports whether
// w's edit has to be stored.
func (h *handler) standFor(w *write) bool {
	s := h.seatOn(w.leased, w.claim.Producer)
	s.ticket.use()
	s.ticket.waiting.Store(w.outcome == ledger.Queue)
	w.edit.record.Number(s.ticket.id)
	return w.lease.IsNews(w.outcome, w.claim)
}

func inLine(w *write) objection {
	holder := "the next in line"
	if !w.lease.Free {
		holder = w.lease.Holder.String()
	}
	return retry(reasonWaiting, fmt.Sprintf("%s is leased to %s; this producer is number %d in line", w.leased, holder, w.lease.Ahead(w.claim)+1))
}
