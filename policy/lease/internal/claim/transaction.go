package claim

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// addTimeoutMillis stands in for the timeout that AddPartitionsToTxn lacks.
const addTimeoutMillis = 10_000

// addPartitions has the claimed partition join the transaction in place of the
// claim topic. The client's own connection carries that to the coordinator.
// Versions from 4 on are for brokers, and have no Topics.
func (a *assigner) addPartitions(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.AddPartitionsToTxnRequest](r)
	if request == nil {
		return verdict
	}
	targets := make(map[string]stored.Resource)
	asked := make(map[stored.Resource]bool)
	for _, topic := range request.Topics {
		p := &part{
			rule: a.manager.rule(topic.Topic), clientID: string(r.ClientID()),
			terms: kmsg.ProduceRequest{TransactionID: &request.TransactionalID, Acks: -1, TimeoutMillis: addTimeoutMillis},
		}
		p.Topic, p.ProducerID, p.Epoch = topic.Topic, max(request.ProducerID, 0), request.ProducerEpoch
		for _, p.Partition = range topic.Partitions {
			if asked[p.Resource] = true; p.rule == nil {
				continue
			}
			a.activate()
			refusal, wait := a.checkRights(p)
			if refusal == nil && !wait {
				refusal, wait = a.assign(p)
			}
			switch {
			case wait:
				return proxy.Park
			case refusal != nil:
				a.reportRefusal(p, refusal)
				return r.Answer(addRefusal(request, topic.Topic, refusal.Code))
			}
			targets[topic.Topic] = p.target
		}
	}
	if len(targets) == 0 {
		return proxy.Forward
	}
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return targets[t.Topic].Topic != "" })
	for _, target := range targets {
		i := slices.IndexFunc(request.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return t.Topic == target.Topic })
		if i < 0 {
			i, request.Topics = len(request.Topics), append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: target.Topic})
		}
		if !asked[target] {
			request.Topics[i].Partitions = append(request.Topics[i].Partitions, target.Partition)
		}
	}
	r.Replace(request)
	r.OnReply(proxy.EditReply(func(response *kmsg.AddPartitionsToTxnResponse) bool {
		for claimTopic, target := range targets {
			code := takeAddResult(response, target, asked[target])
			response.Topics = append(response.Topics, kmsg.AddPartitionsToTxnResponseTopic{
				Topic: claimTopic, Partitions: []kmsg.AddPartitionsToTxnResponseTopicPartition{{ErrorCode: code}},
			})
			a.leases.AddedToTransaction(target, code)
		}
		response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.AddPartitionsToTxnResponseTopic) bool { return len(t.Partitions) == 0 })
		return true
	}))
	return proxy.Forward
}

// takeAddResult returns a partition's code, and removes it unless told to keep it.
func takeAddResult(response *kmsg.AddPartitionsToTxnResponse, target stored.Resource, keep bool) int16 {
	for i, topic := range response.Topics {
		for j, result := range topic.Partitions {
			if topic.Topic != target.Topic || result.Partition != target.Partition {
				continue
			}
			if !keep {
				response.Topics[i].Partitions = slices.Delete(topic.Partitions, j, j+1)
			}
			return result.ErrorCode
		}
	}
	return kerr.UnknownServerError.Code
}

// addRefusal has every partition retried, or blames the claim topic alone.
func addRefusal(request *kmsg.AddPartitionsToTxnRequest, claimTopic string, code int16) kmsg.Response {
	return gate.AddPartitionsRefusal(request, func(topic string) int16 {
		switch {
		case kerr.IsRetriable(kerr.ErrorForCode(code)) && code != kerr.UnknownTopicOrPartition.Code:
			return kerr.CoordinatorLoadInProgress.Code
		case topic == claimTopic || code == kerr.TransactionalIDAuthorizationFailed.Code:
			return code
		}
		return kerr.OperationNotAttempted.Code
	})
}
