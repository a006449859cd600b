package lease

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/policy/lease/internal/ledger"
)

// placement finds a producer its partition, and seats the connection there. It
// is the admission of a write that could go to any partition of the target.
type placement struct {
	*admission
	claimant *claimant
	route    *route
	bid      bid
	// start is where the search begins. Claimants that race seldom share it.
	start int64

	surveyed bool
	target   kafka.Topic
	leader   int32 // of the claim topic
}

// prospects sorts the target's partitions by what they are to one producer.
type prospects struct {
	// own are leased to it, and twins to a connected producer that looks like it.
	own, twins []*write
	free       []*write
	// away have a holder in its grace.
	away []*write
	// lost were revoked from it, or have been another's since it had them.
	lost []*write
	// remembered have it among their former holders, and it has not been told.
	remembered []*write
}

func newPlacement(c *claimant, b bid, to *route) *placement {
	request := &kmsg.ProduceRequest{TransactionID: b.transactionalID, Acks: b.acks, TimeoutMillis: b.timeoutMillis}
	p := &placement{admission: c.beginAdmission(request, b.clientID), claimant: c, route: to, bid: b, start: b.ProducerID}
	if to.pulses == nil {
		to.pulses = make(map[string]int64)
	}
	p.via, p.doubt = b.Topic, doubt{since: time.Now(), pulses: to.pulses}
	if p.start < 0 {
		p.start = rand.Int64() // spread, not secret
	}
	return p
}

func (p *placement) candidate(partition int32) *write {
	w := &write{Batch: p.bid.Batch, rule: p.bid.rule, transactional: p.bid.transactionalID != nil}
	w.Resource = ledger.Resource{Topic: string(p.bid.rule.Topic), Partition: partition}
	w.leased = w.Resource
	return w
}

// advance returns neither an objection nor a wait once the route is set.
func (p *placement) advance() (o *objection, wait bool) {
	now := time.Now()
	p.beginRound(now)
	// What would stop a write to the first partition would stop one to any.
	probe := p.candidate(0)
	p.writes = []*write{probe}
	for _, step := range []func(time.Time) bool{p.checkRights, p.readLeases, p.survey} {
		if step(now) {
			return nil, true
		}
		if o, objected := p.objections[probe]; objected {
			return &o, false
		}
	}
	// The relay needs no leader, but twins are told apart by sharing a broker.
	if p.bid.ProducerID == ledger.NoID && p.bid.acks != 0 && p.astray() {
		return rejection(reasonInvalid, kerr.NotLeaderForPartition, "broker %d leads %s", p.leader, p.bid.Topic), false
	}
	return p.choose(now)
}

// astray reports that the connection leads to another broker than the claim topic's.
func (p *placement) astray() bool {
	return p.conn.NodeID() >= 0 && p.leader >= 0 && p.conn.NodeID() != p.leader
}

// survey fetches the topics and the log as they are now, since the producer may
// have got its partition through another proxy a moment ago.
func (p *placement) survey(time.Time) bool {
	if p.surveyed {
		return false
	}
	return p.background(questionTimeout, func(ctx context.Context) func() {
		var target kafka.Topic
		claimTopic, err := p.cluster.EnsureTopic(ctx, ClaimTopicSpec(p.bid.Topic))
		if err == nil {
			err = kafka.WhileSettling(ctx, func() (err error) {
				target, err = p.cluster.Describe(ctx, string(p.bid.rule.Topic))
				return err
			})
		}
		if err == nil {
			_, err = p.log.Sync(ctx)
		}
		return func() {
			if p.surveyed, p.target, p.failure = true, target, err; err == nil {
				p.leader = claimTopic.Leaders[0]
			}
		}
	})
}

func (p *placement) choose(now time.Time) (o *objection, wait bool) {
	v, _ := p.view()
	var found prospects
	count := int64(len(p.target.Leaders))
	// Which former holder a plain producer is can be said only once all are known.
	p.newcomer = p.bid.ProducerID == ledger.NoID
	for i := range count {
		w := p.candidate(int32((p.start%count + i) % count))
		if err := p.judge(v, w, now); err != nil {
			return new(undecided(w.Resource, err)), false
		}
		switch {
		case w.seated && (p.claimed[w.Resource] == p.bid.Topic || w.claim.Producer.Pools && p.seats[w.Resource].ticket.producer == w.claim.Producer):
			p.settle(w)
			return nil, false
		case w.seated:
		case !p.voucher.asked && w.lease != nil && w.lease.Holder.Claim == p.via && w.lease.NeedsVouching(p.producer(w)):
			return nil, p.askVoucher()
		default:
			p.classify(v, w, &found)
		}
	}
	p.withdraw() // a seat that was asked for and not won
	if p.mayBeAnyOfSeveral(v, found) {
		return rejection(claimLost, kerr.PolicyViolation, "%d producers like this one had partitions of %s, and after a reconnect the proxy cannot tell which was whose; "+
			"set enable.idempotence=true, or give each its own client id", len(found.own)+len(found.twins), p.target.Name), false
	}
	if p.newcomer && len(found.remembered) == 1 && len(found.own)+len(found.twins) == 0 {
		w := found.remembered[0]
		p.newcomer = false
		if err := p.judge(v, w, now); err == nil && w.outcome == ledger.Barred && !w.claim.Newcomer {
			found.lost = append(found.lost, w)
		}
	}
	if len(found.own) > 0 {
		return nil, p.take(slices.MinFunc(found.own, p.byKinship), now)
	}
	if len(found.lost) > 0 {
		// To move it elsewhere in silence would split what it is writing.
		if w := found.lost[0]; !p.enlist(found.lost[:1]) {
			return new(barredFrom(w)), false
		}
		return nil, true
	}
	if p.bid.underway {
		return rejection(claimLost, kerr.PolicyViolation, "the transaction has lost its partition of %s; abort it", p.target.Name), false
	}
	// Unlike a rival's, a twin's seat may be this producer's own last connection.
	if len(found.twins) > 0 && !p.justRefused(now) && p.letSettle(now) {
		return nil, true
	}
	if ghosts := slices.DeleteFunc(found.twins, func(w *write) bool { return !p.mayBeOwnGhost(w.lease.Seats) }); len(ghosts) > 0 {
		return p.holdOr(keptFor(ghosts[0]), now)
	}
	return p.takeFree(v, found, now)
}

// mayBeAnyOfSeveral reports whether a plain producer looks like several holders, of which one
// may be in mid-file on another connection. A guess could give it another's partition.
func (p *placement) mayBeAnyOfSeveral(v view, found prospects) bool {
	if p.bid.ProducerID != ledger.NoID || p.bid.acks == 0 || len(found.own)+len(found.twins) < 2 {
		return false
	}
	known := slices.ContainsFunc(found.own, func(w *write) bool { return w.Resource == p.route.target || w.claim.Producer.Pools })
	return !known && slices.ContainsFunc(found.own, func(w *write) bool {
		return w.lease.CutOff(v.alive) || len(w.lease.Live(p.occupied(v))) > 0
	})
}

func (p *placement) classify(v view, w *write, found *prospects) {
	if w.lease.Remembers(w.claim.Producer) {
		found.remembered = append(found.remembered, w)
	}
	switch {
	case w.outcome == ledger.Join:
		// Twins on two brokers would otherwise take one lease from each other in turn.
		if w.idempotent() || w.claim.Producer.Pools || len(w.edit.record.Seats) == 1 || !p.astray() {
			found.own = append(found.own, w)
		}
	case w.outcome == ledger.Grant:
		if !slices.Contains(p.bid.avoid, w.Partition) {
			found.free = append(found.free, w)
		}
	case w.outcome == ledger.Barred:
		// A twin's bar closes that one partition, and no other.
		if w.idempotent() || w.lease.Knows(w.claim) {
			found.lost = append(found.lost, w)
		}
	case len(w.lease.Live(p.occupied(v))) == 0:
		found.away = append(found.away, w)
	case !w.idempotent() && w.lease.Holder == p.producer(w):
		found.twins = append(found.twins, w)
	}
}

// byKinship orders the leases that a producer could call its own. Only plain
// twins have several, and one that nobody sits at is the likelier.
func (p *placement) byKinship(a, b *write) int {
	rank := func(w *write) int {
		if w.Resource == p.route.target {
			return 0
		}
		return len(w.edit.record.Seats)
	}
	return rank(a) - rank(b)
}

// byAvailability orders free partitions: the one that the producer had last, and then
// those to which nobody is likely to come back, the longest unused first.
func byAvailability(a, b *write) int {
	rank := func(w *write) int64 {
		switch {
		case w.lease.LastHeldBy(w.claim.Producer):
			return -1
		case w.lease == nil || w.lease.Last == 0:
			return 0
		}
		return w.edit.position
	}
	return cmp.Compare(rank(a), rank(b))
}

func (p *placement) holdOr(refusal objection, now time.Time) (o *objection, wait bool) {
	if p.holdOut(now) {
		return nil, true
	}
	return &refusal, false
}

func (p *placement) takeFree(v view, found prospects, now time.Time) (o *objection, wait bool) {
	full := fmt.Sprintf("all %d partitions of %s are leased", len(p.target.Leaders), p.target.Name)
	waits := p.bid.rule.Mode == ledger.ModeWait
	switch {
	case waits && !p.hasTurn(v, len(found.free)):
		if p.busy {
			return nil, true
		}
		return p.holdOr(retry(reasonWaiting, full+"; the producer waits in line"), now)
	case len(found.free) > 0 && p.bid.Sequence != 0 && !p.bid.oldest && !p.bid.rule.fencing():
		// Its earlier batch may have been refused on another connection. Where
		// there are stamps, the Manager sees to that.
		return new(outOfOrder(p.bid.Resource)), false
	case len(found.free) > 0 && p.bid.acks != 0 && p.conn.ClientHungUp():
		return new(retry(reasonUnavailable, "the client has gone")), false
	case len(found.free) > 0:
		return nil, p.take(slices.MinFunc(found.free, byAvailability), now)
	case len(found.away) > 0:
		return p.holdOr(keptFor(found.away[0]), now)
	case !p.justRefused(now) && p.letSettle(now):
		return nil, true
	}
	p.refusedAt = now
	return rejection(claimExhausted, kerr.PolicyViolation, "%s, so %s has none to give", full, p.bid.Topic), false
}

func (p *placement) take(w *write, now time.Time) (wait bool) {
	if seats := w.edit.record.Seats; !w.idempotent() && !w.claim.Producer.Pools {
		// A plain producer may be mistaken for its twin, so they never share.
		w.edit.record.Seats = seats[len(seats)-1:]
	}
	p.writes, p.claimed[w.Resource] = []*write{w}, p.bid.Topic
	return p.takeSeats(now)
}

// settle makes w's partition the route, and drops every other that was tried.
func (p *placement) settle(w *write) {
	delete(p.taken, p.seats[w.Resource])
	delete(p.claimed, w.Resource)
	p.claimant.unroute(p.bid.Topic)
	p.claimed[w.Resource] = p.bid.Topic
	p.route.target, p.route.topicID, p.route.pulses = w.Resource, p.target.ID, nil
	p.claimant.leaveLine(p.route)
}
