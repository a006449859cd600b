package leasing

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/hold"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
	"penstock/wire"
)

const (
	// outageHold rides out a start or a blip of the control log, which some
	// clients' few retries would not. A connection pays it once for each outage.
	outageHold = 3 * time.Second

	maxLeasesPerConnection = 1 << 17
)

// Acquisition is one request's way to the leases that it needs. A method that returns
// true for wait has started something, after which the request is offered again.
// Otherwise it has passed the writes that it was given, or set their Refusal.
type Acquisition struct {
	Hold *hold.Request
	// Newcomer says that no former holder which looks like the producer is to be taken for it.
	Newcomer bool

	manager  *Manager
	leases   *Conn
	request  *kmsg.ProduceRequest
	clientID string
	// claimTopic is the one for which a partition is being chosen, if any.
	claimTopic string

	// taken are the registrations that were made for this request.
	taken map[*registration]struct{}
	probe probe
	owner transactionOwner
	// queuedAt is when it first had to wait in line. pipelined says that it was
	// sent before the connection's last request was told to retry.
	queuedAt  time.Time
	pipelined bool
}

// Acquire begins with a request, of which it needs no topics. End must follow.
func (c *Conn) Acquire(request *kmsg.ProduceRequest, clientID string) *Acquisition {
	c.manager.report.pending.Inc()
	return &Acquisition{
		Hold: hold.Begin(c.conn, c.manager.log, request), manager: c.manager, leases: c,
		request: request, clientID: clientID, taken: make(map[*registration]struct{}),
	}
}

// ForClaim has the acquisition choose a partition for a claim topic. Its probe goes
// on from the heartbeats that the producer's earlier requests have noted.
func (a *Acquisition) ForClaim(claimTopic string, heartbeats map[string]int64) {
	a.claimTopic, a.probe = claimTopic, probe{since: time.Now(), heartbeats: heartbeats}
}

// End gives back the leases that were not kept.
func (a *Acquisition) End() {
	a.Hold.End()
	a.manager.report.pending.Dec()
	a.Withdraw()
}

// CheckRights finds each write's rule. It comes first, so that a client learns nothing of
// a lease, and leaves nothing in the log, unless it may write to a partition that exists.
func (a *Acquisition) CheckRights(writes []*Write) (wait bool) {
	set, access := a.manager.Rules(), a.leases.access
	seen, producers := make(map[stored.Resource]bool), make(map[stored.Resource]int64)
	for _, w := range writes {
		answer := gate.Granted
		if a.request.Version >= wire.FirstTopicIDVersion {
			w.Topic, answer = access.TopicName(w.Address.ID)
		}
		if w.Rule, w.Refusal = set.Enforced(w.Topic), nil; answer == gate.Granted && w.Rule != nil {
			answer = access.Partition(w.Topic, w.Partition)
		}
		switch {
		case answer == gate.Pending:
			return true
		case answer != gate.Granted:
			w.Refusal = produce.Invalid(answer.Code(), "")
		case w.Rule == nil:
		case w.Err != nil:
			w.Refusal = produce.Unreadable(w.Err)
		case seen[w.Resource]:
			w.Refusal = produce.Invalid(kerr.InvalidRequest.Code, "the request names %s twice", w.Resource)
		default:
			a.applyRule(w, producers)
		}
		seen[w.Resource] = true
	}
	return false
}

// applyRule finds the lease that a write needs, if its producer may have one.
func (a *Acquisition) applyRule(w *Write, producers map[stored.Resource]int64) {
	w.Leased = w.Rule.Leased(w.Resource)
	if w.Refusal = a.leases.disallowed(w, w.ProducerID, kafka.OrEmpty(a.request.TransactionID)); w.Refusal != nil {
		if reg := a.leases.registrations[w.Leased]; reg != nil && (w.Refusal.Reason == produce.ReasonPrincipal || reg.producerID == w.ProducerID) {
			a.leases.Release(w.Leased) // the rule has changed under a holder
		}
	} else if w.Rule.Shared() {
		w.Rule = nil
	} else if other, seen := producers[w.Leased]; seen && other != w.ProducerID {
		w.Refusal = produce.Invalid(kerr.InvalidRequest.Code, "the request has two producers for %s", w.Leased)
	}
	producers[w.Leased] = w.ProducerID
}

// ReadLeases judges each write that has a rule, or fails closed.
func (a *Acquisition) ReadLeases(writes []*Write, now time.Time) (wait bool) {
	governed := Select(writes, func(w *Write) bool { return w.Rule != nil })
	if len(governed) == 0 {
		return false
	}
	v, ok := a.manager.View()
	switch c := a.leases; {
	case a.manager.leaving.Load():
		a.Hold.Err = errors.New("the proxy is shutting down")
	case ok:
		c.unavailableSince = time.Time{}
	case a.Hold.Err == nil:
		c.unavailableSince = cmp.Or(c.unavailableSince, now)
		if a.Hold.Until(c.unavailableSince.Add(outageHold), now) {
			return true
		}
		a.Hold.Err = cmp.Or(a.manager.log.Ready(), errors.New("the control log is not available"))
	}
	for _, w := range governed {
		err := a.Hold.Err
		if err == nil {
			err = a.Judge(v, w, now)
		}
		if err != nil {
			w.Refusal = produce.Undecided(w.Resource, err)
		}
	}
	return false
}

// Judge works out what a write would earn in one view of the log.
func (a *Acquisition) Judge(v View, w *Write, now time.Time) (err error) {
	c := a.leases
	c.attempt(v, w, a.producer(w))
	w.Attempt.Confirmed = a.owner.found && a.owner.producerID == w.ProducerID
	w.Attempt.Newcomer = a.Newcomer || c.neverDisplaced(w.ProducerID, a.request.Acks)
	if c.waitingSince != 0 && now.Sub(c.waitedAt) < waitPatience {
		w.Attempt.Since = c.waitingSince
	}
	w.Admitted, w.Lease, w.edit = false, nil, edit{resource: w.Leased}
	if reg := w.registration; reg != nil {
		if w.Admitted = reg.admits(v, w.ProducerID); w.Admitted && reg.accepted {
			return nil
		}
	} else if len(c.registrations) >= maxLeasesPerConnection {
		return errors.New("the connection holds too many leases")
	}
	if w.Lease, err = v.otherScope(w.Leased, w.Attempt.Producer); w.Lease != nil || err != nil {
		w.Admitted, w.Outcome = false, stored.Wait
		return err
	}
	if w.Admitted {
		w.Lease, w.edit.position, err = v.lease(w.Leased.Key())
		return err
	}
	return a.manager.decide(v, w)
}

func (a *Acquisition) producer(w *Write) stored.Producer {
	p := a.leases.Identify(a.clientID, w.ProducerID)
	if p.ClaimTopic = cmp.Or(a.claimTopic, a.leases.Claimed[w.Resource]); p.ClaimTopic != "" && p.Pools {
		p.Pools = a.leases.PoolWritesElsewhere()
	}
	// The broker checks the right to a transactional id only for such batches.
	if w.Transactional && a.request.TransactionID != nil {
		p.TransactionalID = stored.Clip(*a.request.TransactionID)
	}
	return p
}

// otherScope returns another producer's lease that overlaps leased, as there can
// be while a change of scope rolls out. Each side looks again after taking its
// own lease and before its first write, so at least one sees the other.
func (v View) otherScope(leased stored.Resource, p stored.Producer) (*stored.Lease, error) {
	prefix := stored.Resource{Topic: leased.Topic, Partition: stored.WholeTopic}.Key()
	if leased.Partition == stored.WholeTopic {
		prefix = stored.TopicPrefix(leased.Topic)
	}
	for key := range v.State.Range(prefix) {
		if other, known := stored.ParseKey(key); known && !other.Trial && other != leased {
			if lease, _, err := v.lease(key); err != nil || !lease.Free && !lease.HeldBy(p) {
				return lease, err
			}
		}
	}
	return nil, nil // there is none, which is no error
}

// ReportRefusal counts and logs a request that is refused because of w.
func (a *Acquisition) ReportRefusal(w *Write, now time.Time) {
	a.manager.report.refusals.WithLabelValues(string(w.Refusal.Reason)).Inc()
	if w.Refusal.Reason == produce.ReasonHeld {
		a.NoteRefused(now)
	}
	a.leases.logRefusal(w.Resource, a.producer(w), w, now)
}
