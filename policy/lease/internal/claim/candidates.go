package claim

import (
	"cmp"
	"slices"

	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/stored"
)

// candidates sorts the target's partitions by what they are to one producer.
type candidates struct {
	// own are leased to it, and lookalikes to a connected producer that looks like it.
	own, lookalikes []*leasing.Write
	free            []*leasing.Write
	// away have a holder in its grace.
	away []*leasing.Write
	// lost were revoked from it, or have been another's since it had them.
	lost []*leasing.Write
	// remembered have it among their former holders, and it has not been told.
	remembered []*leasing.Write
}

func (s *search) classify(v leasing.View, w *leasing.Write, found *candidates) {
	if w.Lease.Remembers(w.Attempt.Producer) {
		found.remembered = append(found.remembered, w)
	}
	switch {
	case w.Outcome == stored.Join:
		// Lookalikes on two brokers would otherwise take one lease from each other in turn.
		if w.Idempotent() || w.Attempt.Producer.Pools || len(w.Next().Connections) == 1 || !s.atWrongBroker() {
			found.own = append(found.own, w)
		}
	case w.Outcome == stored.Grant:
		if !slices.Contains(s.part.avoid, w.Partition) {
			found.free = append(found.free, w)
		}
	case w.Outcome == stored.LockedOut:
		// A lookalike's lockout closes that one partition, and no other.
		if w.Idempotent() || w.Lease.Lists(w.Attempt) {
			found.lost = append(found.lost, w)
		}
	case !s.manager.leases.HolderConnected(v, w.Lease):
		found.away = append(found.away, w)
	case !w.Idempotent() && w.Lease.Holder == w.Attempt.Producer:
		found.lookalikes = append(found.lookalikes, w)
	}
}

// mayBeAnyOfSeveral reports whether a plain producer looks like several holders, of which one
// may be in mid-file on another connection. A guess could give it another's partition.
func (s *search) mayBeAnyOfSeveral(v leasing.View, found candidates) bool {
	if s.part.Idempotent() || s.part.terms.Acks == 0 || len(found.own)+len(found.lookalikes) < 2 {
		return false
	}
	known := slices.ContainsFunc(found.own, func(w *leasing.Write) bool { return w.Resource == s.assignment.target || w.Attempt.Producer.Pools })
	return !known && slices.ContainsFunc(found.own, func(w *leasing.Write) bool {
		return w.Lease.CutOff(v.Alive) || s.manager.leases.HolderConnected(v, w.Lease)
	})
}

// byLikelihood orders the leases that a producer could call its own. Only plain
// lookalikes have several, and one that lists no other connection is the likelier.
func (s *search) byLikelihood(a, b *leasing.Write) int {
	rank := func(w *leasing.Write) int {
		if w.Resource == s.assignment.target {
			return 0
		}
		return len(w.Next().Connections)
	}
	return rank(a) - rank(b)
}

// byAvailability orders free partitions: the one that the producer had last, and then
// those to which nobody is likely to come back, the longest unused first.
func byAvailability(a, b *leasing.Write) int {
	rank := func(w *leasing.Write) int64 {
		switch {
		case w.Lease.LastHeldBy(w.Attempt.Producer):
			return -1
		case w.Lease == nil || w.Lease.Last == 0:
			return 0
		}
		return w.Position()
	}
	return cmp.Compare(rank(a), rank(b))
}
