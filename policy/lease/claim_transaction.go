package lease

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// addTimeoutMillis stands in for the timeout that AddPartitionsToTxn lacks.
const addTimeoutMillis = 10_000

// addPartitions has the claimed partition join the transaction in place of the
// claim topic. The client's own connection carries that to the coordinator.
// Versions from 4 on are for brokers, and have no Topics.
func (c *claimant) addPartitions(r *proxy.Request) proxy.Verdict {
	request, err := decodeAs[*kmsg.AddPartitionsToTxnRequest](r)
	if err != nil {
		return r.Close(err)
	}
	targets := make(map[string]ledger.Resource)
	asked := make(map[ledger.Resource]bool)
	for _, topic := range request.Topics {
		b := bid{
			rule: c.claims.find(topic.Topic), clientID: string(r.ClientID()), transactionalID: &request.TransactionalID,
			acks: -1, timeoutMillis: addTimeoutMillis,
		}
		b.Topic, b.ProducerID, b.Epoch = topic.Topic, max(request.ProducerID, 0), request.ProducerEpoch
		for _, b.Partition = range topic.Partitions {
			if asked[b.Resource] = true; b.rule == nil {
				continue
			}
			c.activate()
			var to *route
			o, wait := c.checkBid(b)
			if o == nil && !wait {
				to, o, wait = c.locate(b)
			}
			switch {
			case wait:
				return proxy.Park
			case o != nil:
				c.reportRefusal(b, *o)
				return r.Answer(addRefusal(request, topic.Topic, o.Code))
			}
			targets[topic.Topic] = to.target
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
	r.OnReply(editReply(func(response *kmsg.AddPartitionsToTxnResponse) {
		for claimTopic, target := range targets {
			code := takeAddResult(response, target, asked[target])
			response.Topics = append(response.Topics, kmsg.AddPartitionsToTxnResponseTopic{
				Topic: claimTopic, Partitions: []kmsg.AddPartitionsToTxnResponseTopicPartition{{ErrorCode: code}},
			})
			c.settleAdd(target, code)
		}
		response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.AddPartitionsToTxnResponseTopic) bool { return len(t.Partitions) == 0 })
	}))
	return proxy.Forward
}

// takeAddResult returns a partition's code, and removes it unless told to keep it.
func takeAddResult(response *kmsg.AddPartitionsToTxnResponse, target ledger.Resource, keep bool) int16 {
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

// settleAdd frees a partition that was taken for a transaction which the
// coordinator has turned down.
func (c *claimant) settleAdd(target ledger.Resource, code int16) {
	s := c.seats[target]
	switch {
	case s == nil || s.proven:
	case code == 0:
		// A proven seat's writes do not wait for an evicted holder's proxies.
		v, ok := c.view()
		lease, _, err := v.lease(s.key)
		s.proven = ok && err == nil && lease != nil && lease.Settled(v.alive)
	case code != kerr.ConcurrentTransactions.Code && isRejection(code):
		c.withdraw([]*seat{s})
	}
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
