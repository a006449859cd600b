package leasing

import (
	"errors"
	"fmt"
	"slices"

	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
)

// Write is one partition's batch in a request that is being decided.
type Write struct {
	produce.Batch
	// Landed says that the batch is known to be in its partition already.
	Landed bool

	// The rest is worked out afresh in each round. Rule is nil if the write needs no lease.
	Rule *rules.Rule
	// Leased is what the lease is on: the partition or its topic.
	Leased  stored.Resource
	Attempt stored.Attempt
	// Admitted says that the lease lists the connection. If not, Outcome is what Attempt earns.
	Admitted bool
	Outcome  stored.Outcome
	// Lease is as the log has it, or nil.
	Lease *stored.Lease
	// Refusal, if set, stops the whole request unless that is held.
	Refusal *produce.Refusal

	registration *registration
	edit         edit
}

// NeedsLease reports whether w is on a leased partition that this connection
// may not yet write to. A batch that has landed needs none: the broker will
// only acknowledge it again.
func (w *Write) NeedsLease() bool {
	return w.Rule != nil && !w.Admitted && (w.Outcome == stored.Grant || w.Outcome == stored.Join || !w.Landed)
}

// Outdated reports whether an admitted write is no longer so in a later view.
func (w *Write) Outdated(v View) bool { return w.Admitted && !w.registration.admits(v, w.ProducerID) }

// ThroughPool reports whether an admitted write's lease was taken by its own pool.
func (w *Write) ThroughPool() bool {
	return w.Attempt.Producer.Pools && w.registration.entry.producer == w.Attempt.Producer
}

// Next is the lease as it would be once w had taken it. It may be changed until then.
func (w *Write) Next() *stored.Lease { return &w.edit.lease }

// Position is where in the control log w's lease last changed.
func (w *Write) Position() int64 { return w.edit.position }

// Explain returns the refusal that w's Outcome calls for, or nil.
func (w *Write) Explain() *produce.Refusal {
	switch w.Outcome {
	case stored.Refuse:
		return produce.Final(produce.ReasonHeld, "%s is leased to %s", w.Leased, w.Lease.Holder)
	case stored.Wait:
		return w.KeptForHolder()
	case stored.Queue:
		holder := "the next in line"
		if !w.Lease.Free {
			holder = w.Lease.Holder.String()
		}
		return produce.Retry(produce.ReasonWaiting, "%s is leased to %s; this producer is number %d in line", w.Leased, holder, w.Lease.Ahead(w.Attempt)+1)
	case stored.LockedOut:
		why, what, holder := produce.ReasonFenced, "taken by a newer producer", ""
		if w.Next().WasRevoked(w.Attempt) {
			why, what = produce.ReasonRevoked, "revoked"
		}
		if !w.Next().Free {
			holder = "; the holder is " + w.Next().Holder.String()
		}
		return produce.Final(why, "this producer's lease on %s was %s, and it may write again once it has been disconnected for %s%s", w.Leased, what, w.Next().Lockout, holder)
	default:
		return nil
	}
}

// KeptForHolder is the refusal of a write whose lease's holder may come back.
func (w *Write) KeptForHolder() *produce.Refusal {
	return produce.Retry(produce.ReasonGrace, "%s is kept for %s, which may reconnect", w.Leased, w.Lease.Holder)
}

// disallowed says why w's rule keeps a producer out whoever holds the lease, or is nil.
func (c *Conn) disallowed(w *Write, producerID int64, transactionalID string) *produce.Refusal {
	switch principal := c.conn.Principal(); {
	case !w.Rule.AllowsPrincipal(principal):
		return produce.Final(produce.ReasonPrincipal, "%s is not among the principals that may write to %s", stored.Clip(principal), w.Leased.Topic)
	case !w.Rule.Allows(principal, producerID):
		return produce.Final(produce.ReasonIdempotence, "%s takes only idempotent producers; set enable.idempotence=true", w.Leased.Topic)
	case w.Transactional && !c.MayTransact(w.Rule, transactionalID):
		return produce.Final(produce.ReasonTransaction, "%q is not among the transactional_ids that may write to %s", stored.Clip(transactionalID), w.Leased.Topic)
	}
	return nil
}

// attempt starts w's Attempt, and finds the connection's registration if it has one.
func (c *Conn) attempt(v View, w *Write, p stored.Producer) {
	w.Attempt = stored.Attempt{
		Producer: p, Connection: stored.Connection{Proxy: v.Self, Broker: c.conn.NodeID()},
		Since: v.State.Next(), Mode: w.Rule.Mode, Grace: w.Rule.Grace, Lockout: w.Rule.Lockout,
	}
	if w.registration = c.current(w.Leased, p); w.registration != nil {
		w.Attempt.Connection.ID = w.registration.entry.id
	}
}

// decide reads a write's lease, and judges its attempt.
func (m *Manager) decide(v View, w *Write) (err error) {
	w.edit = edit{resource: w.Leased}
	if w.Lease, w.edit.position, err = v.lease(w.Leased.Key()); err != nil {
		return err
	}
	switch w.Outcome, w.edit.lease = stored.Decide(w.Lease, w.Attempt, m.isOpen(v)); w.Outcome {
	case stored.Full:
		return errors.New("its holder writes to it over too many connections")
	case stored.Crowded:
		return fmt.Errorf("too many producers contend for it; at most %d may wait", stored.MaxWaiters)
	case stored.Fence:
		w.edit.before = w.Lease
	default:
	}
	return nil
}

// Select returns the writes that keep is true of.
func Select[W any](writes []W, keep func(W) bool) (kept []W) {
	for _, w := range writes {
		if keep(w) {
			kept = append(kept, w)
		}
	}
	return kept
}

// AnyRefused reports whether one of the writes has a Refusal.
func AnyRefused(writes []*Write) bool {
	return slices.ContainsFunc(writes, func(w *Write) bool { return w.Refusal != nil })
}

// oncePerLease keeps the first write under each lease.
func oncePerLease(writes []*Write) []*Write {
	seen := make(map[stored.Resource]bool, len(writes))
	return Select(writes, func(w *Write) bool {
		first := !seen[w.Leased]
		seen[w.Leased] = true
		return first
	})
}
