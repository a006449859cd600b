package lease

import (
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/proxy"
)

// claimant is one connection's side of its claims. It shares the handler's seats.
type claimant struct {
	*handler
	// routes is keyed by claim topic, and nil until the connection uses one.
	routes map[string]*route
	// unwritten knows batches by the client's names for their partitions.
	unwritten sequence.Gaps

	// These belong to the request in hand.
	placement *placement
	delivery  *delivery
}

// route is where a connection's writes to one claim topic go, or last went.
type route struct {
	target  ledger.Resource
	topicID [16]byte
	// place is its key in the line for a partition, while it waits.
	place string
	// pulses outlasts a request, which may be held for less than a heartbeat.
	pulses map[string]int64
}

// bid is a producer's use of a claim topic, or of another in the same request.
type bid struct {
	sequence.Batch
	rule            *Rule // nil for another topic
	clientID        string
	transactionalID *string
	acks            int16
	timeoutMillis   int32

	// underway says that the producer's transaction has a partition already.
	underway bool
	// oldest says that the batch is known to follow no refused one.
	oldest bool
	// avoid lists the target's partitions that the request names itself.
	avoid []int32
}

// Request readdresses what a request has for claim topics.
func (c *claimant) Request(r *proxy.Request) (verdict proxy.Verdict) {
	c.delivery = nil
	if c.placement != nil && c.placement.busy {
		return proxy.Park
	}
	if r.Key() == kmsg.Produce {
		verdict = c.produce(r)
	} else {
		verdict = c.addPartitions(r)
	}
	if verdict != proxy.Park {
		c.endPlacement()
	}
	return verdict
}

// Close leaves the seats to the handler, which is closed next.
func (c *claimant) Close() {
	c.endPlacement()
	for _, to := range c.routes {
		c.leaveLine(to)
	}
	if c.routes != nil {
		c.claims.users.Add(-1)
	}
}

func (c *claimant) activate() {
	if c.routes == nil {
		c.routes, c.claimed = make(map[string]*route), make(map[ledger.Resource]string)
		c.claims.users.Add(1)
	}
}

// checkBid makes sure that the broker would let the client do all that the proxy
// is about to do for it. It comes before any look at a lease.
func (c *claimant) checkBid(b bid) (o *objection, wait bool) {
	answer, subject := c.access.Partition(b.Topic, b.Partition), b.String()
	if target := string(b.rule.Topic); answer == gate.Granted {
		answer, subject = c.access.Topic(target, kmsg.ACLOperationWrite), "its target, "+target
		if answer.Code() == kerr.UnknownTopicOrPartition.Code {
			return new(retry(reasonUnavailable, fmt.Sprintf("%s, the target of %s, does not exist; create it", target, b.Topic))), false
		}
	}
	if answer == gate.Granted && b.transactionalID != nil {
		answer, subject = c.access.Transaction(*b.transactionalID), "this transactional id"
	}
	if answer == gate.Granted || answer == gate.Pending {
		return nil, answer == gate.Pending
	}
	return &objection{reasonInvalid, gate.Refusal{Code: answer.Code(), Message: "the client cannot write to " + subject}}, false
}

// locate returns the route of a bid, and leases a partition if it has none.
func (c *claimant) locate(b bid) (to *route, o *objection, wait bool) {
	if to = c.routes[b.Topic]; to == nil {
		to = new(route)
		c.routes[b.Topic] = to
	}
	if to.target.Topic != "" && to.target.Topic != string(b.rule.Topic) { // a reload has changed it
		c.endPlacement()
		c.unroute(b.Topic)
		to.target = ledger.Resource{}
	}
	// A seat that a placement has won again is given back, unless that placement settles on it.
	placing := c.placement != nil && c.placement.route == to
	if s := c.seats[to.target]; s != nil && c.claimed[to.target] == b.Topic && !placing {
		if v, ok := c.view(); ok && s.admits(v, b.ProducerID) {
			c.leaveLine(to)
			return to, nil, false
		}
	}
	if !placing || c.placement.bid.rule.Topic != b.rule.Topic {
		c.endPlacement()
		c.placement = newPlacement(c, b, to)
	}
	c.placement.bid = b // a reload may have changed its rule during the wait
	if o, wait = c.placement.advance(); o != nil || wait {
		return nil, o, wait
	}
	return to, nil, false
}

// unroute gives up the connection's seat under a claim topic.
func (c *claimant) unroute(claimTopic string) {
	for resource, via := range c.claimed {
		if via != claimTopic {
			continue
		}
		if s := c.seats[resource]; s != nil {
			c.vacate(s)
		}
		delete(c.claimed, resource)
	}
}

func (c *claimant) endPlacement() {
	if p := c.placement; p != nil {
		p.end()
		p.withdraw()
		maps.DeleteFunc(c.claimed, func(r ledger.Resource, _ string) bool { return c.seats[r] == nil })
		c.placement = nil
	}
}

// seatCheck returns a test of the connection's seat that any goroutine may run.
func (c *claimant) seatCheck(target ledger.Resource, producerID int64) func(view) bool {
	s := c.seats[target]
	if s == nil {
		return func(view) bool { return false }
	}
	private := *s
	return func(v view) bool { return private.admits(v, producerID) }
}

func (c *claimant) bidder(b bid) ledger.Producer {
	p := c.identify(b.clientID, b.ProducerID)
	if b.transactionalID != nil {
		p.TransactionalID = ledger.Clip(*b.transactionalID)
	}
	return p
}

func rejection(why reason, code *kerr.Error, format string, args ...any) *objection {
	return &objection{why, gate.Refusal{Code: code.Code, Message: fmt.Sprintf(format, args...)}}
}
