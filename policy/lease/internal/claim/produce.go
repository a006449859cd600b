package claim

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/relay"
	"penstock/policy/lease/internal/sequence"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
	"penstock/wire"
)

func (a *assigner) produce(r *proxy.Request) proxy.Verdict {
	if verdict, decided := a.passOthers(r); decided {
		return verdict
	}
	a.activate()
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict
	}
	parts := a.readParts(request, string(r.ClientID()))
	for _, step := range []func(*part, []*part) (*produce.Refusal, bool){a.checkPart, a.assignPart} {
		for _, p := range parts {
			if refusal, wait := step(p, parts); wait {
				return proxy.Park
			} else if refusal != nil {
				return a.refuse(r, request, parts, p, refusal)
			}
		}
	}
	var claimed []*part
	for _, p := range parts {
		if a.unwritten.Forget(p.Resource); p.rule != nil {
			claimed = append(claimed, p)
			topic := &request.Topics[slices.IndexFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool {
				return t.Topic == p.Address.Topic && t.TopicID == p.Address.ID && len(t.Partitions) > 0
			})]
			topic.Topic, topic.TopicID, topic.Partitions[0].Partition = p.to.Topic, p.to.ID, p.to.Partition
		}
	}
	if len(claimed) > 0 {
		a.parts = parts
		r.Replace(request)
		r.OnReply(readdress(claimed))
	}
	return proxy.Forward
}

// passOthers lets a request that has nothing to do with claims stream on, with
// no allocation. If it does not decide, the request is complete.
func (a *assigner) passOthers(r *proxy.Request) (verdict proxy.Verdict, decided bool) {
	if verdict = a.access.NameTopics(r); verdict != proxy.Forward {
		return verdict, true
	}
	for _, p := range r.Produce().Partitions {
		partition := stored.Resource{Topic: p.Topic, Partition: p.Partition}
		if a.manager.rule(p.Topic) != nil || a.unwritten.Has(partition) || a.leases.Claimed[partition] != "" {
			return proxy.NeedWhole, !r.Complete()
		}
	}
	return r.ForwardIfScanned(), true
}

func (a *assigner) readParts(request *kmsg.ProduceRequest, clientID string) []*part {
	var parts []*part
	for _, topic := range request.Topics {
		name := topic.Topic
		if request.Version >= wire.FirstTopicIDVersion {
			name, _ = a.manager.cluster.TopicName(topic.TopicID)
		}
		for _, partition := range topic.Partitions {
			p := &part{Batch: produce.ReadBatch(topic, partition), rule: a.manager.rule(name), clientID: clientID}
			p.Topic, p.terms.Acks, p.terms.TimeoutMillis = name, request.Acks, request.TimeoutMillis
			if p.Transactional {
				p.terms.TransactionID = request.TransactionID
				// Under the older protocol, AddPartitionsToTxn has chosen already.
				p.underway = request.Version < relay.FirstImplicitVersion || p.Sequence != 0
			}
			parts = append(parts, p)
		}
	}
	return parts
}

// checkPart finds what can be said against a part before any lease is taken.
func (a *assigner) checkPart(p *part, parts []*part) (refusal *produce.Refusal, wait bool) {
	if p.rule != nil {
		if refusal, wait := a.checkRights(p); refusal != nil || wait {
			return refusal, wait
		}
	}
	order := a.unwritten.Check(p.Batch.Batch, time.Now())
	p.oldest = order == sequence.Oldest
	switch via := a.leases.Claimed[p.Resource]; {
	case p.rule != nil && p.Err != nil:
		return produce.Unreadable(p.Err), false
	case p.rule != nil && (p.terms.Acks < -1 || p.terms.Acks > 1):
		return produce.Invalid(kerr.InvalidRequiredAcks.Code, "acks is %d", p.terms.Acks), false
	case p.rule != nil && slices.ContainsFunc(parts, func(other *part) bool { return other != p && other.Topic == p.Topic }):
		return produce.Invalid(kerr.InvalidRequest.Code, "the request names %s twice", p.Topic), false
	case via != "" && (a.manager.rule(via) == nil || !a.leases.Registered(p.Resource)):
		a.unassign(via)
	case via != "":
		// One partition cannot take two runs of sequence numbers from a producer.
		return produce.Final(produce.ReasonInvalid, "%s is claimed through %s; write there instead", p.Resource, via), false
	}
	if order == sequence.Ahead {
		return produce.OutOfOrder(p.Resource), false
	}
	return nil, false
}

func (a *assigner) assignPart(p *part, parts []*part) (refusal *produce.Refusal, wait bool) {
	if p.rule == nil {
		return nil, false
	}
	for _, other := range parts {
		if other.Topic == string(p.rule.Topic) {
			p.avoid = append(p.avoid, other.Partition)
		}
	}
	return a.assign(p)
}

// refuse refuses the whole request, for the reason that an admission does.
func (a *assigner) refuse(r *proxy.Request, request *kmsg.ProduceRequest, parts []*part, cause *part, refusal *produce.Refusal) proxy.Verdict {
	a.reportRefusal(cause, refusal)
	response := gate.ProduceRefusal(request, func(topic string, id [16]byte, partition int32) gate.Refusal {
		if produce.At(topic, id, partition) == cause.Address {
			return refusal.Refusal
		}
		return gate.Refusal{}
	})
	if cause.terms.TransactionID != nil && refusal.Code == kerr.PolicyViolation.Code {
		// The transaction has to abort, so the refused sequence may never be back.
		a.unwritten.Forget(cause.Resource)
		parts = slices.DeleteFunc(parts, func(p *part) bool { return p == cause })
	}
	if !r.ExpectsReply() {
		a.endSearch()
		return gate.AnswerProduce(r, response)
	}
	return a.answerUnwritten(r, response, parts)
}

// answerUnwritten keeps later batches from overtaking those that were not written.
func (a *assigner) answerUnwritten(r *proxy.Request, response *kmsg.ProduceResponse, unwritten []*part) proxy.Verdict {
	now := time.Now()
	for _, p := range unwritten {
		if !a.unwritten.Refused(p.Batch.Batch, now) {
			return r.Close(sequence.ErrFull)
		}
	}
	produce.PutFinalErrorsFirst(response)
	return r.Answer(response)
}

// readdress gives the targets' results back under the claim topics' names.
func readdress(claimed []*part) func(*proxy.Reply) proxy.Verdict {
	return proxy.EditReply(func(response *kmsg.ProduceResponse) bool {
		for _, p := range claimed {
			for i := range response.Topics {
				topic := &response.Topics[i]
				at := slices.IndexFunc(topic.Partitions, func(result relay.Result) bool {
					return produce.At(topic.Topic, topic.TopicID, result.Partition) == p.to
				})
				if at >= 0 {
					result := topic.Partitions[at]
					topic.Partitions = slices.Delete(topic.Partitions, at, at+1)
					produce.AddResult(response, p.Address, result)
					break
				}
			}
		}
		produce.PutFinalErrorsFirst(response)
		return true
	})
}
