package gate

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/proxy"
)

// Guard keeps clients from writing to, deleting, truncating, growing or
// reconfiguring an owned topic, and from using a job's transactional id. It
// does not bind a proxy.LocalClient that is Internal.
func Guard(c *kafka.Client) proxy.Selective {
	g := &guard{client: c}
	g.writes.Judge = g.judge
	return g
}

type guard struct {
	client *kafka.Client
	writes WriteGate
}

func (g *guard) judge(topic string) Refusal {
	if !g.client.Owns(topic) {
		return Refusal{}
	}
	return Refusal{Code: kerr.PolicyViolation.Code, Message: fmt.Sprintf("topic %s belongs to penstock, and clients may only read it", topic)}
}

func (g *guard) judgeChange(topic string) Refusal {
	if !g.client.Preserves(topic) {
		return g.judge(topic)
	}
	return Refusal{Code: kerr.PolicyViolation.Code, Message: fmt.Sprintf("topic %s belongs to penstock, and clients may not delete or change it", topic)}
}

func (g *guard) Wants(key kmsg.Key) proxy.Interest {
	owns := g.client.OwnsAny()
	switch key {
	case kmsg.Produce:
		if owns || g.writes.Holding() {
			return proxy.Early
		}
	case kmsg.DeleteTopics, kmsg.DeleteRecords, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn, kmsg.WriteTxnMarkers:
		if owns || g.client.PreservesAny() {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

func (g *guard) ProduceTopics(transactionalID []byte) proxy.TopicSet {
	if g.client.IsJobID(view(transactionalID)) {
		return nil
	}
	return g.client.Owned()
}

func (g *guard) Open(conn *proxy.Conn) proxy.Handler {
	access := AccessOf(g.client, conn)
	return &guardHandler{guard: g, conn: conn, access: access, filter: g.writes.Open(access)}
}

type guardHandler struct {
	*guard
	conn   *proxy.Conn
	access *Access
	filter *WriteFilter
	// loggedMirror is set once the log has said that a mirror's writes are left out.
	loggedMirror bool
}

func (h *guardHandler) Idle() bool { return h.filter.Idle() }

func (h *guardHandler) Close() { h.filter.Close() }

func (h *guardHandler) Request(r *proxy.Request) proxy.Verdict {
	switch {
	case h.conn.Internal():
		return proxy.Forward // a job that writes through the proxy, so that the policies apply to it
	case r.Key() == kmsg.Produce:
		return h.filter.whenAnswered(r, h.produce)
	}
	return h.filter.whenAnswered(r, h.other)
}

func (h *guardHandler) produce(r *proxy.Request) proxy.Verdict {
	if h.client.IsJobID(view(r.Produce().TransactionalID)) {
		return RefuseProduce(r, func(string, [16]byte, int32) Refusal {
			return Refusal{Code: kerr.TransactionalIDAuthorizationFailed.Code, Message: "this transactional id belongs to a penstock job"}
		})
	}
	if fromConnect(r) {
		if verdict, decided := h.dropMirrored(r); decided {
			return verdict
		}
	}
	return h.filter.judge(r)
}

func (h *guardHandler) other(r *proxy.Request) proxy.Verdict {
	defer h.access.stopClock()()
	request, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if request == nil {
		return verdict
	}
	if add, ok := request.(*kmsg.AddPartitionsToTxnRequest); ok && fromConnect(r) {
		if verdict, decided := h.dropMirroredPartitions(r, add); decided {
			return verdict
		}
	}
	if reply := h.refuseTransaction(request); reply != nil {
		return r.Answer(reply)
	}
	return h.administration(r, request)
}

// administration takes owned topics out of a request that may name others too.
func (h *guardHandler) administration(r *proxy.Request, request kmsg.Request) proxy.Verdict {
	switch request := request.(type) {
	case *kmsg.DeleteTopicsRequest:
		return h.deleteTopics(r, request)
	case *kmsg.DeleteRecordsRequest:
		return Withhold(r, request, &request.Topics,
			func(t kmsg.DeleteRecordsRequestTopic) Refusal { return h.judgeChange(t.Topic) },
			func(reply *kmsg.DeleteRecordsResponse, t kmsg.DeleteRecordsRequestTopic, why Refusal) {
				topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
				for _, p := range t.Partitions {
					topic.Partitions = append(topic.Partitions,
						kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: why.Code})
				}
				reply.Topics = append(reply.Topics, topic)
			})
	case *kmsg.CreatePartitionsRequest:
		return Withhold(r, request, &request.Topics,
			func(t kmsg.CreatePartitionsRequestTopic) Refusal { return h.judgeChange(t.Topic) },
			func(reply *kmsg.CreatePartitionsResponse, t kmsg.CreatePartitionsRequestTopic, why Refusal) {
				reply.Topics = append(reply.Topics,
					kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: why.Code, ErrorMessage: why.message()})
			})
	case *kmsg.AlterConfigsRequest:
		return Withhold(r, request, &request.Resources,
			func(c kmsg.AlterConfigsRequestResource) Refusal {
				return h.judgeResource(c.ResourceType, c.ResourceName)
			},
			func(reply *kmsg.AlterConfigsResponse, c kmsg.AlterConfigsRequestResource, why Refusal) {
				reply.Resources = append(reply.Resources, kmsg.AlterConfigsResponseResource{
					ResourceType: c.ResourceType, ResourceName: c.ResourceName, ErrorCode: why.Code, ErrorMessage: why.message(),
				})
			})
	case *kmsg.IncrementalAlterConfigsRequest:
		return Withhold(r, request, &request.Resources,
			func(c kmsg.IncrementalAlterConfigsRequestResource) Refusal {
				return h.judgeResource(c.ResourceType, c.ResourceName)
			},
			func(reply *kmsg.IncrementalAlterConfigsResponse, c kmsg.IncrementalAlterConfigsRequestResource, why Refusal) {
				reply.Resources = append(reply.Resources, kmsg.IncrementalAlterConfigsResponseResource{
					ResourceType: c.ResourceType, ResourceName: c.ResourceName, ErrorCode: why.Code, ErrorMessage: why.message(),
				})
			})
	}
	return proxy.Forward
}

func (h *guardHandler) judgeChange(topic string) Refusal {
	return h.access.hideFromUnauthorized(h.guard.judgeChange(topic), topic, kmsg.ACLOperationDescribe)
}

func (h *guardHandler) judgeResource(kind kmsg.ConfigResourceType, name string) Refusal {
	if kind != kmsg.ConfigResourceTypeTopic {
		return Refusal{}
	}
	return h.judgeChange(name)
}

func (h *guardHandler) deleteTopics(r *proxy.Request, request *kmsg.DeleteTopicsRequest) proxy.Verdict {
	refuse := func(reply *kmsg.DeleteTopicsResponse, t kmsg.DeleteTopicsRequestTopic, why Refusal) {
		reply.Topics = append(reply.Topics,
			kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: why.Code, ErrorMessage: why.message()})
	}
	if request.Version < 6 {
		return Withhold(r, request, &request.TopicNames, h.judgeChange, func(reply *kmsg.DeleteTopicsResponse, name string, why Refusal) {
			refuse(reply, kmsg.DeleteTopicsRequestTopic{Topic: &name}, why)
		})
	}
	byID := map[[16]byte]Refusal{}
	for _, t := range request.Topics {
		if t.Topic != nil {
			continue
		}
		switch name, answer := h.access.TopicName(t.TopicID); answer {
		case Pending:
			byID[t.TopicID] = Refusal{Code: rightsPending}
		case Granted:
			byID[t.TopicID] = h.judgeChange(name)
		default:
			byID[t.TopicID] = Refusal{Code: answer.Code()}
		}
	}
	return Withhold(r, request, &request.Topics, func(t kmsg.DeleteTopicsRequestTopic) Refusal {
		if t.Topic != nil {
			return h.judgeChange(*t.Topic)
		}
		return byID[t.TopicID]
	}, refuse)
}

// Withhold forwards a request without its refused items, and adds their
// refusals to the reply. It judges each item once, in order.
func Withhold[Item any, Reply kmsg.Response](
	r *proxy.Request, request kmsg.Request, items *[]Item, judge func(Item) Refusal, refuse func(Reply, Item, Refusal),
) proxy.Verdict {
	var additions []func(Reply)
	pending := false
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		why := judge(item)
		pending = pending || why.Code == rightsPending
		if why.Code != 0 {
			additions = append(additions, func(reply Reply) { refuse(reply, item, why) })
		}
		return why.Code != 0
	})
	complete := func(reply Reply) (changed bool) {
		for _, add := range additions {
			add(reply)
		}
		return true
	}
	switch {
	case pending:
		return proxy.Park
	case additions == nil:
		return proxy.Forward
	case len(*items) == 0:
		reply := request.ResponseKind().(Reply)
		complete(reply)
		return r.Answer(reply)
	}
	r.Replace(request)
	r.OnReply(proxy.EditReply(complete))
	return proxy.Forward
}
