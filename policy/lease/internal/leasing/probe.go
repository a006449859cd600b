package leasing

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
)

const (
	// disconnectDelay lets news of a holder's disconnection arrive before a refusal.
	disconnectDelay = 500 * time.Millisecond
	// A connection that was refused within refusalMemory is refused again at once.
	refusalMemory = time.Second
)

// probe tracks the check that the connections which stand in a request's way are still open.
type probe struct {
	since  time.Time
	synced bool
	// heartbeats has each of their proxies' latest record when it was first looked at.
	heartbeats map[string]int64
}

// Probe holds writes whose outcome rests on a connection that may have closed, until the log would know of that.
func (a *Acquisition) Probe(writes []*Write, now time.Time) (wait bool) {
	if a.probe.since.IsZero() {
		a.probe = probe{since: now, heartbeats: make(map[string]int64)}
	}
	if a.AwaitDisconnects(now) {
		return true
	}
	for _, w := range writes {
		if a.MayBeOwn(w.Lookalikes()) {
			w.Refusal = produce.Retry(produce.ReasonGrace, "%s lists a like producer on a proxy that has yet to show that it is alive", w.Leased)
		}
	}
	return AnyRefused(writes) && a.AwaitChange(now)
}

// EndProbe has the next Probe start afresh.
func (a *Acquisition) EndProbe() { a.probe = probe{} }

// NoteRefused notes that the request is refused at the end of a probe.
func (a *Acquisition) NoteRefused(now time.Time) { a.leases.refusedAt = now }

// JustRefused reports that the connection was refused so shortly before that it needs no probe.
func (a *Acquisition) JustRefused(now time.Time) bool {
	return cmp.Or(a.probe.since, now).Sub(a.leases.refusedAt) <= refusalMemory
}

// AwaitDisconnects gives news of a disconnection time to reach the log, and then reads the log to its end.
func (a *Acquisition) AwaitDisconnects(now time.Time) (wait bool) {
	return a.Hold.Until(a.probe.since.Add(disconnectDelay), now) || !a.probe.synced && a.Hold.Ask(func(ctx context.Context) error {
		a.probe.synced = true
		_, err := a.manager.log.Sync(ctx)
		return err
	})
}

// Lookalikes lists the connections that keep a plain producer from being taken for the holder, or for one that is locked out.
func (w *Write) Lookalikes() []stored.Connection {
	switch {
	case w.Idempotent() || w.Lease == nil:
		return nil
	case w.Outcome == stored.Refuse && w.Lease.Holder == w.Attempt.Producer:
		return w.Lease.Connections
	case w.Lease.Lists(w.Attempt):
		return nil // it was probed before it got its place in line
	case w.Outcome == stored.Grant || w.Outcome == stored.Fence || w.Outcome == stored.Queue:
		return w.Lease.LockedOutConnections(w.Attempt.Producer)
	}
	return nil
}

// MayBeOwn reports whether one of a plain producer's lookalikes may be its own former
// connection, to a proxy that has died unnoticed. That is so until the proxy
// writes to the log again.
func (a *Acquisition) MayBeOwn(lookalikes []stored.Connection) bool {
	v, _ := a.manager.View()
	silent := false
	for _, c := range lookalikes {
		if peer, alive := v.State.Proxy(control.ProxyID(c.Proxy)); alive && c.Proxy != v.Self {
			if _, noted := a.probe.heartbeats[c.Proxy]; !noted {
				a.probe.heartbeats[c.Proxy] = peer.Sequence
			}
			silent = silent || a.probe.heartbeats[c.Proxy] == peer.Sequence
		}
	}
	return silent
}

// transactionOwner is the producer id that the coordinator has for the request's transactional id.
type transactionOwner struct {
	asked, found bool
	producerID   int64
}

// Unconfirmed reports whether w is the holder's if its transactional id is its own, which has yet to be asked.
func (a *Acquisition) Unconfirmed(w *Write) bool {
	return !a.owner.asked && w.Lease != nil && w.Lease.NeedsConfirming(w.Attempt.Producer)
}

// Confirm asks the coordinator whose the request's transactional id is.
func (a *Acquisition) Confirm() (wait bool) {
	a.owner.asked = true
	return a.Hold.Ask(func(ctx context.Context) error {
		request := kmsg.NewPtrDescribeTransactionsRequest()
		request.TransactionalIDs = []string{*a.request.TransactionID}
		response, err := request.RequestWith(ctx, a.manager.cluster.Kafka())
		if err == nil && len(response.TransactionStates) == 1 {
			state := response.TransactionStates[0]
			a.owner.found, a.owner.producerID = state.ErrorCode == 0, state.ProducerID
			if state.ErrorCode != kerr.TransactionalIDNotFound.Code {
				err = kerr.ErrorForCode(state.ErrorCode)
			}
		}
		return a.manager.Retriable("DescribeTransactions", err)
	})
}
