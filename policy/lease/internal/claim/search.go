package claim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
	"penstock/policy/lease/internal/waitlist"
	"penstock/proxy"
)

// search finds a producer its partition of the target, and takes that lease.
type search struct {
	manager    *Manager
	conn       *proxy.Conn
	assigner   *assigner
	leases     *leasing.Acquisition
	assignment *assignment
	part       *part
	// start is where the search begins. Producers that race seldom share it.
	start int64

	described bool
	target    kafka.Topic
	leader    int32 // of the claim topic
}

func (a *assigner) beginSearch(p *part, to *assignment) *search {
	s := &search{manager: a.manager, conn: a.conn, assigner: a, leases: a.leases.Acquire(&p.terms, p.clientID), assignment: to, start: p.ProducerID}
	if to.heartbeats == nil {
		to.heartbeats = make(map[string]int64)
	}
	s.leases.ForClaim(p.Topic, to.heartbeats)
	if s.start < 0 {
		s.start = rand.Int64() // spread, not secret
	}
	return s
}

// write is the part as if it were addressed to a partition of the target.
func (s *search) write(partition int32) *leasing.Write {
	w := &leasing.Write{Batch: s.part.Batch, Rule: s.part.rule}
	w.Resource = stored.Resource{Topic: string(s.part.rule.Topic), Partition: partition}
	w.Leased, w.Transactional = w.Resource, s.part.terms.TransactionID != nil
	return w
}

// advance returns neither a refusal nor a wait once the assignment is set.
func (s *search) advance(now time.Time) (refusal *produce.Refusal, wait bool) {
	s.leases.Hold.BeginRound(now)
	// What would stop a write to the first partition would stop one to any.
	first := []*leasing.Write{s.write(0)}
	if s.leases.CheckRights(first) || first[0].Refusal == nil && s.leases.ReadLeases(first, now) {
		return nil, true
	}
	switch {
	case first[0].Refusal != nil:
		return first[0].Refusal, false
	case !s.described:
		return nil, s.leases.Hold.Ask(s.describe)
	case !s.part.Idempotent() && s.part.terms.Acks != 0 && s.atWrongBroker():
		// The relay needs no leader, but lookalikes are told apart by sharing a broker.
		return produce.Invalid(kerr.NotLeaderForPartition.Code, "broker %d leads %s", s.leader, s.part.Topic), false
	}
	return s.choose(now)
}

// atWrongBroker reports that the connection leads to another broker than the claim topic's.
func (s *search) atWrongBroker() bool {
	return s.conn.NodeID() >= 0 && s.leader >= 0 && s.conn.NodeID() != s.leader
}

// describe fetches the topics and the log as they are now, since the producer may
// have got its partition through another proxy a moment ago.
func (s *search) describe(ctx context.Context) error {
	s.described = true
	claimTopic, err := s.manager.cluster.EnsureTopic(ctx, TopicSpec(s.part.Topic))
	if err != nil {
		return err
	}
	s.leader = claimTopic.Leaders[0]
	if err = kafka.WhileSettling(ctx, func() (err error) {
		s.target, err = s.manager.cluster.Describe(ctx, string(s.part.rule.Topic))
		return err
	}); err == nil {
		_, err = s.manager.log.Sync(ctx)
	}
	return err
}

// choose judges a write to each partition, and ends the search if one is admitted.
func (s *search) choose(now time.Time) (refusal *produce.Refusal, wait bool) {
	v, _ := s.manager.leases.View()
	var found candidates
	count := int64(len(s.target.Leaders))
	// Which former holder a plain producer is can be said only once all are known.
	s.leases.Newcomer = !s.part.Idempotent()
	for i := range count {
		w := s.write(int32((s.start%count + i) % count))
		if err := s.leases.Judge(v, w, now); err != nil {
			return produce.Undecided(w.Resource, err), false
		}
		switch {
		case w.Admitted && (s.assigner.leases.Claimed[w.Resource] == s.part.Topic || w.ThroughPool()):
			s.finish(w)
			return nil, false
		case w.Admitted:
		case s.leases.Unconfirmed(w) && w.Lease.Holder.ClaimTopic == s.part.Topic:
			return nil, s.leases.Confirm()
		default:
			s.classify(v, w, &found)
		}
	}
	s.leases.Withdraw() // a lease that was asked for and not won
	if s.mayBeAnyOfSeveral(v, found) {
		return produce.Final(produce.ReasonLost, "%d producers like this one had partitions of %s, and after a reconnect the proxy cannot tell which was whose; "+
			"set enable.idempotence=true, or give each its own client id", len(found.own)+len(found.lookalikes), s.target.Name), false
	}
	if s.leases.Newcomer && len(found.remembered) == 1 && len(found.own)+len(found.lookalikes) == 0 {
		w := found.remembered[0]
		s.leases.Newcomer = false
		if err := s.leases.Judge(v, w, now); err == nil && w.Outcome == stored.LockedOut && !w.Attempt.Newcomer {
			found.lost = append(found.lost, w)
		}
	}
	return s.takeOwn(v, found, now)
}

// takeOwn keeps a producer to the partition that it has had, if it has had one.
func (s *search) takeOwn(v leasing.View, found candidates, now time.Time) (refusal *produce.Refusal, wait bool) {
	switch {
	case len(found.own) > 0:
		return nil, s.take(slices.MinFunc(found.own, s.byLikelihood))
	case len(found.lost) > 0:
		// To move it elsewhere in silence would split what it is writing.
		if s.leases.Enlist(found.lost[:1]) {
			return nil, true
		}
		return found.lost[0].Explain(), false
	case s.part.underway:
		return produce.Final(produce.ReasonLost, "the transaction has lost its partition of %s; abort it", s.target.Name), false
	case len(found.lookalikes) > 0 && !s.leases.JustRefused(now) && s.leases.AwaitDisconnects(now):
		// A lookalike's connection may be this producer's own last one.
		return nil, true
	}
	if unsure := leasing.Select(found.lookalikes, func(w *leasing.Write) bool { return s.leases.MayBeOwn(w.Lease.Connections) }); len(unsure) > 0 {
		return s.holdOr(unsure[0].KeptForHolder(), now)
	}
	return s.takeFree(v, found, now)
}

func (s *search) takeFree(v leasing.View, found candidates, now time.Time) (refusal *produce.Refusal, wait bool) {
	full := fmt.Sprintf("all %d partitions of %s are leased", len(s.target.Leaders), s.target.Name)
	switch p := s.part; {
	case p.rule.Mode == stored.ModeWait && !s.hasTurn(v, len(found.free)):
		if s.leases.Hold.Busy() {
			return nil, true
		}
		return s.holdOr(produce.Retry(produce.ReasonWaiting, "%s; the producer waits in line", full), now)
	case len(found.free) > 0 && p.Sequence != 0 && !p.oldest && !p.rule.Fencing:
		// Its earlier batch may have been refused on another connection. Where
		// there are stamps, the admission sees to that.
		return produce.OutOfOrder(p.Resource), false
	case len(found.free) > 0 && p.terms.Acks != 0 && s.conn.ClientHungUp():
		return produce.Retry(produce.ReasonUnavailable, "the client has gone"), false
	case len(found.free) > 0:
		return nil, s.take(slices.MinFunc(found.free, byAvailability))
	case len(found.away) > 0:
		return s.holdOr(found.away[0].KeptForHolder(), now)
	case !s.leases.JustRefused(now) && s.leases.AwaitDisconnects(now):
		return nil, true
	}
	s.leases.NoteRefused(now)
	return produce.Final(produce.ReasonExhausted, "%s, so %s has none to give", full, s.part.Topic), false
}

// hasTurn reports whether more partitions are free than producers wait ahead of
// this one. If not, it keeps its place in the line, or starts to take one.
func (s *search) hasTurn(v leasing.View, free int) bool {
	to := s.assignment
	if to.place == "" {
		to.place = waitlist.NewPlace(s.part.Topic)
	}
	position := waitlist.Find(v.State, control.ProxyID(v.Self), s.part.Topic, to.place)
	if free > position.Ahead {
		return true
	}
	s.manager.places.Keep(to.place, time.Now())
	if position.Enter != nil {
		s.leases.Hold.Ask(func(ctx context.Context) error {
			_, err := s.manager.log.Apply(ctx, *position.Enter)
			return err
		})
	}
	return false
}

func (s *search) holdOr(refusal *produce.Refusal, now time.Time) (_ *produce.Refusal, wait bool) {
	if s.leases.AwaitChange(now) {
		return nil, true
	}
	return refusal, false
}

func (s *search) take(w *leasing.Write) (wait bool) {
	if next := w.Next(); !w.Idempotent() && !w.Attempt.Producer.Pools {
		// A plain producer may be mistaken for its lookalike, so they never share.
		next.Connections = next.Connections[len(next.Connections)-1:]
	}
	s.assigner.leases.Claimed[w.Resource] = s.part.Topic
	return s.leases.Submit(s.leases.Take([]*leasing.Write{w}))
}

// finish assigns w's partition, and gives up every other that was tried.
func (s *search) finish(w *leasing.Write) {
	a, to := s.assigner, s.assignment
	s.leases.Keep(w)
	delete(a.leases.Claimed, w.Resource)
	a.unassign(s.part.Topic)
	a.leases.Claimed[w.Resource] = s.part.Topic
	to.target, to.topicID, to.heartbeats = w.Resource, s.target.ID, nil
	a.leaveLine(to)
}
