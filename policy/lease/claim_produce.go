package lease

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/claim"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/proxy"
	"penstock/wire"
)

// part is one partition of a Produce request, as the client addressed it.
type part struct {
	bid
	address replyKey
	flaw    error
	// to and target are set for a write to a claim topic.
	to     replyKey
	target ledger.Resource
}

func (c *claimant) produce(r *proxy.Request) proxy.Verdict {
	if verdict, decided := c.passOthers(r); decided {
		return verdict
	}
	c.activate()
	c.joinPool(r)
	request, err := decodeAs[*kmsg.ProduceRequest](r)
	if err != nil {
		return r.Close(err)
	}
	parts := c.readParts(request, string(r.ClientID()))
	for _, step := range []func(*part, []*part) (*objection, bool){c.checkPart, c.routePart} {
		for _, p := range parts {
			if o, wait := step(p, parts); wait {
				return proxy.Park
			} else if o != nil {
				return c.refuseProduce(r, request, parts, p, *o)
			}
		}
	}
	d := &delivery{parts: parts}
	for _, p := range parts {
		if c.unwritten.Forget(p.Resource); p.rule != nil {
			d.claimed = append(d.claimed, p)
			topic := &request.Topics[slices.IndexFunc(request.Topics, p.address.names)]
			topic.Topic, topic.TopicID, topic.Partitions[0].Partition = p.to.topic, p.to.id, p.to.partition
		}
	}
	if len(d.claimed) > 0 {
		c.delivery = d
		r.Replace(request)
		r.OnReply(readdress(d.claimed))
	}
	return proxy.Forward
}

// passOthers lets a request that has nothing to do with claims stream on, with
// no allocation. If it does not decide, the request is complete.
func (c *claimant) passOthers(r *proxy.Request) (verdict proxy.Verdict, decided bool) {
	concerned := false
	scan := wire.ScanProduce(r.Body(), r.Version())
	for scan.Next() {
		topic, verdict, ok := c.access.ProduceTopic(r, scan.Topic, scan.TopicID)
		if !ok {
			return verdict, true
		}
		resource := ledger.Resource{Topic: topic, Partition: scan.Partition}
		concerned = concerned || c.claims.find(topic) != nil || c.unwritten.Has(resource) || c.claimed[resource] != ""
	}
	switch err := scan.Err(); {
	case err == nil && !concerned:
		return proxy.Forward, true
	case (err == nil || errors.Is(err, wire.ErrShort)) && !r.Complete():
		return proxy.NeedWhole, true
	}
	return verdict, false
}

func (c *claimant) readParts(request *kmsg.ProduceRequest, clientID string) []*part {
	var parts []*part
	for _, topic := range request.Topics {
		name := topic.Topic
		if request.Version >= firstVersionWithTopicIDs {
			name, _ = c.cluster.TopicName(topic.TopicID)
		}
		for _, partition := range topic.Partitions {
			p := &part{address: replyKey{topic.Topic, topic.TopicID, partition.Partition}}
			p.bid = bid{rule: c.claims.find(name), clientID: clientID, acks: request.Acks, timeoutMillis: request.TimeoutMillis}
			var header wire.BatchHeader
			if p.Batch, header, p.flaw = readBatch(name, partition); p.ProducerID != ledger.NoID && header.Transactional() {
				p.transactionalID = request.TransactionID
				// Under the older protocol, AddPartitionsToTxn has chosen already.
				p.underway = request.Version < claim.FirstImplicitVersion || p.Sequence != 0
			}
			parts = append(parts, p)
		}
	}
	return parts
}

// checkPart raises what can be said against a part before any lease is taken.
func (c *claimant) checkPart(p *part, parts []*part) (o *objection, wait bool) {
	if p.rule != nil {
		if o, wait := c.checkBid(p.bid); o != nil || wait {
			return o, wait
		}
	}
	standing := c.unwritten.Check(p.Batch, time.Now())
	p.oldest = standing == sequence.Oldest
	switch via := c.claimed[p.Resource]; {
	case p.rule != nil && p.flaw != nil:
		return rejection(reasonInvalid, kerr.InvalidRecord, "cannot read the batch: %v", p.flaw), false
	case p.rule != nil && (p.acks < -1 || p.acks > 1):
		return rejection(reasonInvalid, kerr.InvalidRequiredAcks, "acks is %d", p.acks), false
	case p.rule != nil && slices.ContainsFunc(parts, func(other *part) bool { return other != p && other.Topic == p.Topic }):
		return rejection(reasonInvalid, kerr.InvalidRequest, "the request names %s twice", p.Topic), false
	case via != "" && (c.claims.find(via) == nil || c.seats[p.Resource] == nil):
		c.unroute(via)
	case via != "":
		// One partition cannot take two runs of sequence numbers from a producer.
		return rejection(reasonInvalid, kerr.PolicyViolation, "%s is claimed through %s; write there instead", p.Resource, via), false
	}
	if standing == sequence.Ahead {
		return new(outOfOrder(p.Resource)), false
	}
	return nil, false
}

func (c *claimant) routePart(p *part, parts []*part) (o *objection, wait bool) {
	if p.rule == nil {
		return nil, false
	}
	for _, other := range parts {
		if other.Topic == string(p.rule.Topic) {
			p.avoid = append(p.avoid, other.Partition)
		}
	}
	to, o, wait := c.locate(p.bid)
	if to != nil {
		p.target, p.to = to.target, replyKey{topic: to.target.Topic, partition: to.target.Partition}
		if p.address.topic == "" {
			p.to.topic, p.to.id = "", to.topicID
		}
	}
	return o, wait
}

// refuseProduce refuses the whole request, for the reason that admission does.
func (c *claimant) refuseProduce(r *proxy.Request, request *kmsg.ProduceRequest, parts []*part, culprit *part, o objection) proxy.Verdict {
	c.reportRefusal(culprit.bid, o)
	response := gate.ProduceRefusal(request, func(topic string, id [16]byte, partition int32) gate.Refusal {
		if (replyKey{topic, id, partition}) == culprit.address {
			return o.Refusal
		}
		return gate.Refusal{}
	})
	if culprit.transactionalID != nil && o.Code == kerr.PolicyViolation.Code {
		// The transaction has to abort, so the refused sequence may never be back.
		c.unwritten.Forget(culprit.Resource)
		parts = slices.DeleteFunc(parts, func(p *part) bool { return p == culprit })
	}
	if !r.ExpectsReply() {
		c.endPlacement()
		return gate.AnswerProduce(r, response)
	}
	return c.answerUnwritten(r, response, parts)
}

// answerUnwritten keeps later batches from overtaking those that were not written.
func (c *claimant) answerUnwritten(r *proxy.Request, response *kmsg.ProduceResponse, unwritten []*part) proxy.Verdict {
	now := time.Now()
	for _, p := range unwritten {
		if !c.unwritten.Refused(p.Batch, now) {
			return r.Close(errors.New("too many partitions have refused batches outstanding"))
		}
	}
	putFinalErrorsFirst(response)
	return r.Answer(response)
}

// readdress gives the targets' results back under the claim topics' names.
func readdress(claimed []*part) func(*proxy.Reply) proxy.Verdict {
	return editReply(func(response *kmsg.ProduceResponse) {
		for _, p := range claimed {
			for i := range response.Topics {
				topic := &response.Topics[i]
				at := slices.IndexFunc(topic.Partitions, func(result claim.Result) bool {
					return replyKey{topic.Topic, topic.TopicID, result.Partition} == p.to
				})
				if at >= 0 {
					result := topic.Partitions[at]
					topic.Partitions = slices.Delete(topic.Partitions, at, at+1)
					addResult(response, p.address, result)
					break
				}
			}
		}
		putFinalErrorsFirst(response)
	})
}
