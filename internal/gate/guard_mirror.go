package gate

import (
	"bytes"
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/proxy"
)

// MirrorMaker 2's default filter takes in the topics that another cluster's proxies own, and with the
// identity policy it writes them to the same names here. One refusal ends its task, and with it the
// mirroring of users' topics. So those writes are acknowledged and left out: this side makes its own.

// fromConnect knows the producers of Kafka Connect, on which MirrorMaker runs, by their default client ids.
func fromConnect(r *proxy.Request) bool {
	return bytes.HasPrefix(r.ClientID(), []byte("connector-producer-")) || fromMirrorMaker(r)
}

func fromMirrorMaker(r *proxy.Request) bool {
	return bytes.Contains(r.ClientID(), []byte("MirrorSourceConnector"))
}

// isMirrored reports whether a Connect producer's write to a topic comes from a mirror. A connector may have any
// name, but nothing but a mirror would write to the internal topics.
func (h *guardHandler) isMirrored(r *proxy.Request, topic string) bool {
	return h.client.Owns(topic) && (h.client.Internal(topic) || fromMirrorMaker(r))
}

// judgeMirrored refuses a mirrored write with PolicyViolation, which mirroredCode turns into success.
func (h *guardHandler) judgeMirrored(r *proxy.Request, topic string) Refusal {
	if !h.isMirrored(r, topic) {
		return Refusal{}
	}
	if !h.loggedMirror {
		h.loggedMirror = true
		h.conn.Logger().Warn("leaving out MirrorMaker's copies of topics that this deployment writes itself; add them to its topics.exclude", zap.String("topic", topic))
	}
	return h.access.hideFromUnauthorized(h.judge(topic), topic, kmsg.ACLOperationWrite)
}

func mirroredCode(why Refusal) int16 {
	if why.Code == kerr.PolicyViolation.Code {
		return 0
	}
	return why.Code
}

// dropMirrored decides a Connect producer's Produce if it has mirrored writes, and nothing else that the guard would refuse.
func (h *guardHandler) dropMirrored(r *proxy.Request) (_ proxy.Verdict, decided bool) {
	if !r.Complete() {
		return proxy.NeedWhole, true
	}
	mirrored := false
	for _, p := range r.Produce().Partitions {
		if h.access.NameTopic(r, &p) != Granted || h.client.Owns(p.Topic) && !h.isMirrored(r, p.Topic) {
			return proxy.Forward, false
		}
		mirrored = mirrored || h.isMirrored(r, p.Topic)
	}
	if !mirrored || !r.ExpectsReply() {
		return proxy.Forward, false
	}
	defer h.access.stopClock()()
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return verdict, true
	}
	nameOf := func(t kmsg.ProduceRequestTopic) string {
		p := proxy.ProducePartition{Topic: t.Topic, TopicID: t.TopicID}
		h.access.NameTopic(r, &p)
		return p.Topic
	}
	return Withhold(r, request, &request.Topics,
		func(t kmsg.ProduceRequestTopic) Refusal { return h.judgeMirrored(r, nameOf(t)) },
		func(reply *kmsg.ProduceResponse, t kmsg.ProduceRequestTopic, why Refusal) {
			topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				// With no offset, MirrorMaker translates no group's place. It logs an error each time, which no group of an internal topic is worth.
				partition := kmsg.NewProduceResponseTopicPartition()
				partition.Partition, partition.ErrorCode = p.Partition, mirroredCode(why)
				if name, _ := h.client.TopicName(t.TopicID); !h.client.Internal(cmp.Or(t.Topic, name)) {
					partition.BaseOffset = -1
				}
				topic.Partitions = append(topic.Partitions, partition)
			}
			reply.Topics = append(reply.Topics, topic)
		}), true
}

// dropMirroredPartitions keeps mirrored topics out of the transactions of a mirror that runs exactly once.
func (h *guardHandler) dropMirroredPartitions(r *proxy.Request, request *kmsg.AddPartitionsToTxnRequest) (_ proxy.Verdict, decided bool) {
	for _, t := range request.Topics {
		if h.client.Owns(t.Topic) && !h.isMirrored(r, t.Topic) {
			return proxy.Forward, false
		}
	}
	if len(request.Transactions) > 0 || h.client.IsJobID(request.TransactionalID) {
		return proxy.Forward, false
	}
	return Withhold(r, request, &request.Topics,
		func(t kmsg.AddPartitionsToTxnRequestTopic) Refusal { return h.judgeMirrored(r, t.Topic) },
		func(reply *kmsg.AddPartitionsToTxnResponse, t kmsg.AddPartitionsToTxnRequestTopic, why Refusal) {
			topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
			for _, partition := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: partition, ErrorCode: mirroredCode(why)})
			}
			reply.Topics = append(reply.Topics, topic)
		}), true
}
