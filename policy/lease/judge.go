package lease

import (
	"errors"
	"fmt"
	"time"

	"penstock/policy/lease/internal/ledger"
)

// judge works out what a write would earn in one view of the log.
func (a *admission) judge(v view, w *write, now time.Time) error {
	w.claim = w.rule.claim(a.producer(w), ledger.Seat{Proxy: v.self, Broker: a.conn.NodeID()})
	w.claim.Vouched, w.claim.Since = a.voucher.vouchesFor(w), a.seniority(v, now)
	w.claim.Newcomer = a.newcomer || a.neverDisplaced(w.ProducerID, a.request.Acks)
	w.seated, w.lease, w.edit = false, nil, edit{resource: w.leased}
	if s := a.liveSeat(w.leased, w.claim.Producer); s != nil {
		if w.seated, w.claim.Seat.Ticket = s.admits(v, w.ProducerID), s.ticket.id; w.seated && s.proven {
			return nil
		}
	} else if len(a.seats) >= maxSeatsPerConnection {
		return errors.New("the connection holds too many leases")
	}
	var err error
	if w.lease, err = v.otherScope(w.leased, w.claim.Producer); w.lease != nil || err != nil {
		w.seated, w.outcome = false, ledger.Wait
		return err
	}
	if w.seated {
		w.lease, w.edit.position, err = v.lease(w.leased.Key())
		return err
	}
	return v.decide(w, a.occupied(v))
}

// decide reads a write's lease, and judges its claim.
func (v view) decide(w *write, occupied ledger.Occupied) (err error) {
	w.edit = edit{resource: w.leased}
	if w.lease, w.edit.position, err = v.lease(w.leased.Key()); err != nil {
		return err
	}
	switch w.outcome, w.edit.record = ledger.Decide(w.lease, w.claim, occupied); w.outcome {
	case ledger.Full:
		return errors.New("its holder writes to it over too many connections")
	case ledger.Crowded:
		return fmt.Errorf("too many producers contend for it; at most %d may wait", ledger.MaxWaiters)
	case ledger.Fence:
		w.edit.before = w.lease
	default:
	}
	return nil
}

// neverDisplaced is true of the proxy's own writers, whose producer ids outlast any one
// piece of work, and of a plain producer with acks=0: taken for its own predecessor, it
// would lose every record and never know.
func (h *handler) neverDisplaced(producerID int64, acks int16) bool {
	return h.conn.InProcess() || producerID == ledger.NoID && acks == 0
}

// liveSeat returns the connection's seat on a lease, or its pool's, unless that has been idle too long.
func (h *handler) liveSeat(leased ledger.Resource, p ledger.Producer) *seat {
	if s := h.seats[leased]; s != nil && s.ticket.lapsed() {
		h.vacate(s)
	}
	if p.Pools && h.tickets.isPooled(ticketUse{leased, p}) {
		return h.seatOn(leased, p)
	}
	return h.seats[leased]
}

func (h *handler) identify(clientID string, producerID int64) ledger.Producer {
	return ledger.Producer{
		Principal: ledger.Clip(h.conn.Principal()), Address: h.conn.RemoteAddr().Addr().Unmap().String(),
		ClientID: ledger.Clip(clientID), ID: producerID, Pools: h.member != nil && producerID == ledger.NoID,
	}
}

func (r *Rule) claim(producer ledger.Producer, seat ledger.Seat) ledger.Claim {
	return ledger.Claim{Producer: producer, Seat: seat, Mode: r.Mode, Grace: r.grace(), Lockout: r.lockout()}
}

// occupied knows this proxy's own closed connections before the log does.
func (m *Manager) occupied(v view) ledger.Occupied {
	return func(s ledger.Seat) bool { return v.alive(s.Proxy) && (s.Proxy != v.self || m.tickets.has(s.Ticket)) }
}

// otherScope returns another producer's lease that overlaps leased, as there can
// be while a change of scope rolls out. Each side looks again after taking its
// own lease and before its first write, so at least one sees the other.
func (v view) otherScope(leased ledger.Resource, p ledger.Producer) (*ledger.Record, error) {
	prefix := ledger.Resource{Topic: leased.Topic, Partition: ledger.WholeTopic}.Key()
	if leased.Partition == ledger.WholeTopic {
		prefix = ledger.TopicPrefix(leased.Topic)
	}
	for key := range v.state.Range(prefix) {
		if other, known := ledger.ParseKey(key); known && !other.Trial && other != leased {
			if lease, _, err := v.lease(key); err != nil || !lease.Free && !lease.HeldBy(p) {
				return lease, err
			}
		}
	}
	return nil, nil // there is none, which is no error
}

// oncePerLease keeps the first write under each lease.
func oncePerLease(writes []*write) (first []*write) {
	seen := make(map[ledger.Resource]bool, len(writes))
	for _, w := range writes {
		if !seen[w.leased] {
			seen[w.leased], first = true, append(first, w)
		}
	}
	return first
}

// objectionTo says why a rule keeps a producer out whoever holds the lease.
func (r *Rule) objectionTo(topic string, principal string, producerID int64) (objection, bool) {
	switch {
	case !r.admitsPrincipal(principal):
		return final(reasonPrincipal, fmt.Sprintf("%s is not among the principals that may write to %s", ledger.Clip(principal), topic)), true
	case !r.admits(principal, producerID):
		return final(reasonIdempotence, topic+" takes only idempotent producers; set enable.idempotence=true"), true
	}
	return objection{}, false
}
