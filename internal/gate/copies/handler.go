package copies

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/gate/filters"
	"penstock/proxy"
)

type handler struct {
	rights       rights
	reader       *filters.Connection
	fetchSession *fetchSession
	shareSession shareSession
}

func (h *handler) Close() { h.rights.close() }

func (h *handler) Request(r *proxy.Request) proxy.Verdict {
	switch {
	case h.rights.asking:
		return proxy.Park
	case h.rights.failure != nil:
		return r.Close(fmt.Errorf("cannot tell whether the client may read a copy: %w", h.rights.failure))
	}
	if h.rights.begin() {
		h.fetchSession = nil // it may hold a topic that has become a copy
	}
	verdict := h.dispatch(r)
	if verdict != proxy.Park {
		h.rights.began = time.Time{}
	}
	return verdict
}

func (h *handler) dispatch(r *proxy.Request) proxy.Verdict {
	filtered := false
	if r.Key() == kmsg.ShareFetch {
		h.reader.Begin(r.ClientID())
		filtered = h.reader.Bound()
	}
	if !filtered && (h.rights.conn.InProcess() || !h.rights.revision.enforced) {
		h.shareSession = shareSession{}
		return proxy.Forward
	}
	if r.Key() == kmsg.Fetch {
		return h.fetch(r)
	}
	decoded, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if decoded == nil {
		return verdict
	}
	switch request := decoded.(type) {
	case *kmsg.ShareFetchRequest:
		return h.shareFetch(r, request)
	case *kmsg.ListOffsetsRequest:
		return withhold(h, r, request, &request.Topics, func(t kmsg.ListOffsetsRequestTopic) gate.Refusal {
			return h.rights.check(t.Topic, [16]byte{}, kmsg.ACLOperationDescribe)
		}, refuseListOffsets)
	case *kmsg.OffsetCommitRequest: // a commit may acknowledge records for others
		return withhold(h, r, request, &request.Topics, func(t kmsg.OffsetCommitRequestTopic) gate.Refusal {
			return h.rights.check(t.Topic, t.TopicID, kmsg.ACLOperationRead)
		}, refuseCommit)
	case *kmsg.TxnOffsetCommitRequest:
		return withhold(h, r, request, &request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) gate.Refusal {
			return h.rights.check(t.Topic, t.TopicID, kmsg.ACLOperationRead)
		}, refuseTxnCommit)
	case *kmsg.OffsetDeleteRequest:
		return withhold(h, r, request, &request.Topics, func(t kmsg.OffsetDeleteRequestTopic) gate.Refusal {
			return h.rights.check(t.Topic, [16]byte{}, kmsg.ACLOperationRead)
		}, refuseOffsetDelete)
	}
	return proxy.Forward
}

// withhold is gate.Withhold, once every topic has been decided.
func withhold[Topic any, Reply kmsg.Response](
	h *handler, r *proxy.Request, request kmsg.Request, topics *[]Topic, check func(Topic) gate.Refusal, refuse func(Reply, Topic, gate.Refusal),
) proxy.Verdict {
	refusals := make([]gate.Refusal, len(*topics))
	for i, topic := range *topics {
		refusals[i] = check(topic)
	}
	if verdict, ok := h.rights.finish(r); !ok {
		return verdict
	}
	// Checking again could meet an answer about a topic id that has expired meanwhile.
	return gate.Withhold(r, request, topics, func(Topic) (next gate.Refusal) {
		next, refusals = refusals[0], refusals[1:]
		return next
	}, refuse)
}

func refuseListOffsets(reply *kmsg.ListOffsetsResponse, t kmsg.ListOffsetsRequestTopic, why gate.Refusal) {
	topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
	for _, asked := range t.Partitions {
		p := kmsg.NewListOffsetsResponseTopicPartition()
		p.Partition, p.ErrorCode = asked.Partition, why.Code
		topic.Partitions = append(topic.Partitions, p)
	}
	reply.Topics = append(reply.Topics, topic)
}

func refuseCommit(reply *kmsg.OffsetCommitResponse, t kmsg.OffsetCommitRequestTopic, why gate.Refusal) {
	refused := gate.CommitRefusal(&kmsg.OffsetCommitRequest{Topics: []kmsg.OffsetCommitRequestTopic{t}}, why.Code)
	reply.Topics = append(reply.Topics, refused.(*kmsg.OffsetCommitResponse).Topics...)
}

func refuseTxnCommit(reply *kmsg.TxnOffsetCommitResponse, t kmsg.TxnOffsetCommitRequestTopic, why gate.Refusal) {
	refused := gate.TxnCommitRefusal(&kmsg.TxnOffsetCommitRequest{Topics: []kmsg.TxnOffsetCommitRequestTopic{t}}, why.Code)
	reply.Topics = append(reply.Topics, refused.(*kmsg.TxnOffsetCommitResponse).Topics...)
}

func refuseOffsetDelete(reply *kmsg.OffsetDeleteResponse, t kmsg.OffsetDeleteRequestTopic, why gate.Refusal) {
	topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
	for _, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: why.Code})
	}
	reply.Topics = append(reply.Topics, topic)
}
