package claim

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// assigner readdresses what one connection's requests have for claim topics.
type assigner struct {
	manager   *Manager
	conn      *proxy.Conn
	senders   *senders
	admission *admission.Handler
	leases    *leasing.Conn
	access    *gate.Access

	// assignments is keyed by claim topic, and nil until the connection uses one.
	assignments map[string]*assignment
	// unwritten knows batches by the client's names for their partitions.
	unwritten sequence.Gaps

	// These belong to the request in hand. parts is set if it was readdressed.
	search *search
	parts  []*part
}

// assignment is where a connection's writes to one claim topic go, or last went.
type assignment struct {
	target  stored.Resource
	topicID [16]byte
	// place is its key in the line for a partition, while it waits.
	place string
	// heartbeats outlasts a request, which may be held for less than a heartbeat.
	heartbeats map[string]int64
}

// part is one partition of a request, as the client addressed it.
type part struct {
	produce.Batch
	rule     *rules.Rule // nil unless it is a claim topic's
	clientID string
	// terms has the request's acks and timeout, and the batch's transactional id.
	terms kmsg.ProduceRequest

	// underway says that the producer's transaction has a partition already.
	underway bool
	// oldest says that the batch is known to follow no refused one.
	oldest bool
	// avoid lists the target's partitions that the request names itself.
	avoid []int32

	// target and to say where a claim topic's part goes.
	target stored.Resource
	to     produce.Address
}

func (a *assigner) Request(r *proxy.Request) (verdict proxy.Verdict) {
	a.parts = nil
	if a.search != nil && a.search.leases.Hold.Busy() {
		return proxy.Park
	}
	if r.Key() == kmsg.Produce {
		verdict = a.produce(r)
	} else {
		verdict = a.addPartitions(r)
	}
	if verdict != proxy.Park {
		a.endSearch()
	}
	return verdict
}

// Close leaves the leases to the admission's handler, which is closed next.
func (a *assigner) Close() {
	a.endSearch()
	for _, to := range a.assignments {
		a.leaveLine(to)
	}
	if a.assignments != nil {
		a.manager.users.Add(-1)
	}
}

// Idle is false for good once the connection has used a claim topic, so that parts is never an earlier request's.
func (a *assigner) Idle() bool { return a.assignments == nil }

func (a *assigner) activate() {
	if a.assignments == nil {
		a.assignments, a.leases.Claimed = make(map[string]*assignment), make(map[stored.Resource]string)
		a.manager.users.Add(1)
		a.conn.Handler(a.senders)
	}
}

// checkRights makes sure that the broker would let the client do all that the proxy
// is about to do for it. It comes before any look at a lease.
func (a *assigner) checkRights(p *part) (refusal *produce.Refusal, wait bool) {
	answer, subject := a.access.Partition(p.Topic, p.Partition), p.String()
	if target := string(p.rule.Topic); answer == gate.Granted {
		answer, subject = a.access.Topic(target, kmsg.ACLOperationWrite), "its target, "+target
		if answer.Code() == kerr.UnknownTopicOrPartition.Code {
			return produce.Retry(produce.ReasonUnavailable, "%s, the target of %s, does not exist; create it", target, p.Topic), false
		}
	}
	if answer == gate.Granted && p.terms.TransactionID != nil {
		answer, subject = a.access.Transaction(*p.terms.TransactionID), "this transactional id"
	}
	if answer == gate.Granted || answer == gate.Pending {
		return nil, answer == gate.Pending
	}
	return produce.Invalid(answer.Code(), "the client cannot write to %s", subject), false
}

// assign says where a claim topic's part goes, and leases a partition if the producer has none.
func (a *assigner) assign(p *part) (refusal *produce.Refusal, wait bool) {
	to := a.assignments[p.Topic]
	if to == nil {
		to = new(assignment)
		a.assignments[p.Topic] = to
	}
	if to.target.Topic != "" && to.target.Topic != string(p.rule.Topic) { // a reload has changed it
		a.endSearch()
		a.unassign(p.Topic)
		to.target = stored.Resource{}
	}
	// A lease that a search has won again is given back, unless that search ends with it.
	searching := a.search != nil && a.search.assignment == to
	if !searching && a.leases.Claimed[to.target] == p.Topic && a.leases.Admits(to.target, p.ProducerID) {
		a.leaveLine(to)
	} else {
		if !searching || a.search.part.rule.Topic != p.rule.Topic {
			a.endSearch()
			a.search = a.beginSearch(p, to)
		}
		a.search.part = p // a reload may have changed its rule during the wait
		if refusal, wait = a.search.advance(time.Now()); refusal != nil || wait {
			return refusal, wait
		}
	}
	p.target, p.to = to.target, produce.Address{Topic: to.target.Topic, Partition: to.target.Partition}
	if p.Address.Topic == "" {
		p.to.Topic, p.to.ID = "", to.topicID
	}
	return nil, false
}

// unassign gives up the connection's leases under a claim topic.
func (a *assigner) unassign(claimTopic string) {
	for partition, via := range a.leases.Claimed {
		if via == claimTopic {
			a.leases.Release(partition)
			delete(a.leases.Claimed, partition)
		}
	}
}

func (a *assigner) endSearch() {
	if a.search != nil {
		a.search.leases.End()
		maps.DeleteFunc(a.leases.Claimed, func(partition stored.Resource, _ string) bool { return !a.leases.Registered(partition) })
		a.search = nil
	}
}

func (a *assigner) leaveLine(to *assignment) {
	if to.place != "" && a.manager.places.Leave(to.place) {
		a.manager.log.Submit(control.Command{Delete: []string{to.place}}, func(control.Result, error) {}) // or else the sweep does
	}
	to.place = ""
}

func (a *assigner) reportRefusal(p *part, refusal *produce.Refusal) {
	a.manager.report.refusals.WithLabelValues(string(refusal.Reason)).Inc()
	if a.leases.MayLog(refusal.Reason, time.Now()) {
		a.manager.report.refused(p.Topic, p.producer(a.leases), refusal)
	}
}

func (p *part) producer(leases *leasing.Conn) stored.Producer {
	producer := leases.Identify(p.clientID, p.ProducerID)
	if id := p.terms.TransactionID; id != nil {
		producer.TransactionalID = stored.Clip(*id)
	}
	return producer
}
