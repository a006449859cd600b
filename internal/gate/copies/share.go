package copies

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate/fetches"
	"penstock/internal/kafka"
	"penstock/proxy"
)

const maxSharePartitions = 1 << 16

// shareSession follows the share session (KIP-932) that a connection opened. A ShareFetch cannot
// do without one, so the proxy keeps refused topics out of the broker's, and answers for them itself.
type shareSession struct {
	group, member string
	topics        map[[16]byte]*sharedTopic // nil while there is no session
}

type sharedTopic struct {
	partitions map[int32]bool
	checked    bool
	code       int16 // of the refusal
}

func (h *handler) shareFetch(r *proxy.Request, request *kmsg.ShareFetchRequest) proxy.Verdict {
	s, group, member := &h.shareSession, kafka.OrEmpty(request.GroupID), kafka.OrEmpty(request.MemberID)
	switch {
	case request.ShareSessionEpoch == fetches.FinalEpoch:
		return proxy.Forward // it only acknowledges
	case request.ShareSessionEpoch == fetches.OpeningEpoch:
		*s = shareSession{group, member, map[[16]byte]*sharedTopic{}}
	case s.topics == nil || s.group != group || s.member != member:
		return s.end(r)
	}
	if s.merge(request) > maxSharePartitions {
		return r.Close(fmt.Errorf("a share session has more than %d partitions", maxSharePartitions))
	}
	codes := make(map[[16]byte]int16, len(s.topics))
	for id := range s.topics {
		codes[id] = h.refuseShared(id)
	}
	if verdict, ok := h.rights.finish(r); !ok {
		return verdict
	}
	var refused []kmsg.ShareFetchResponseTopic
	for id, topic := range s.topics {
		if topic.checked && (topic.code == 0) != (codes[id] == 0) {
			return s.end(r)
		}
		if topic.checked, topic.code = true, codes[id]; topic.code != 0 {
			refused = append(refused, topic.refusal(id, request))
		}
	}
	if refused != nil {
		request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.ShareFetchRequestTopic) bool { return codes[t.TopicID] != 0 })
		r.Replace(request)
	}
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict { return completeShareReply(reply, codes, refused) })
	return proxy.Forward
}

// refuseShared gives 0 for a topic that the client may have whole. A record that a filter left
// out would have been acquired all the same, and be lost to the group's other members.
func (h *handler) refuseShared(id [16]byte) int16 {
	topic, refusal := h.rights.name("", id)
	if topic != "" && h.rights.revision.enforced {
		refusal = h.rights.check(topic, id, kmsg.ACLOperationRead)
	}
	if topic == "" || refusal.Code != 0 {
		return refusal.Code
	}
	switch decision := h.reader.Decide(topic); {
	case decision.Delayed():
		return kerr.KafkaStorageError.Code // which clients retry
	case decision.Plain():
		return 0
	default:
		h.reader.LogRefusal(topic, cmp.Or(decision.Err, errors.New("a share group cannot read a topic through a filter; use a consumer group")))
		return kerr.TopicAuthorizationFailed.Code
	}
}

// end has the client open its session afresh.
func (s *shareSession) end(r *proxy.Request) proxy.Verdict {
	*s = shareSession{}
	return r.Answer(&kmsg.ShareFetchResponse{ErrorCode: kerr.ShareSessionNotFound.Code})
}

// merge applies a request, and gives the session's size. Doing so again, after a park, changes nothing.
func (s *shareSession) merge(request *kmsg.ShareFetchRequest) (size int) {
	for _, t := range request.Topics {
		if s.topics[t.TopicID] == nil {
			s.topics[t.TopicID] = &sharedTopic{partitions: map[int32]bool{}}
		}
		for _, p := range t.Partitions {
			s.topics[t.TopicID].partitions[p.Partition] = true
		}
	}
	for _, t := range request.ForgottenTopicsData {
		for _, partition := range t.Partitions {
			if topic := s.topics[t.TopicID]; topic != nil {
				delete(topic.partitions, partition)
			}
		}
	}
	maps.DeleteFunc(s.topics, func(_ [16]byte, topic *sharedTopic) bool {
		size += len(topic.partitions)
		return len(topic.partitions) == 0
	})
	return size
}

func (t *sharedTopic) refusal(id [16]byte, request *kmsg.ShareFetchRequest) kmsg.ShareFetchResponseTopic {
	acknowledged := map[int32]int16{}
	for _, asked := range request.Topics {
		for _, p := range asked.Partitions {
			if asked.TopicID == id && len(p.AcknowledgementBatches) > 0 {
				acknowledged[p.Partition] = t.code
			}
		}
	}
	topic := kmsg.ShareFetchResponseTopic{TopicID: id}
	for partition := range t.partitions {
		p := kmsg.NewShareFetchResponseTopicPartition()
		p.Partition, p.ErrorCode, p.AcknowledgeErrorCode, p.Records = partition, t.code, acknowledged[partition], []byte{}
		topic.Partitions = append(topic.Partitions, p)
	}
	return topic
}

// completeShareReply also checks the broker's part. A session is named by its client, so
// another connection may have replaced this one's with one that has other topics.
func completeShareReply(r *proxy.Reply, codes map[[16]byte]int16, refused []kmsg.ShareFetchResponseTopic) proxy.Verdict {
	reply := kmsg.ShareFetchResponse{Version: r.Version()}
	if err := reply.UnsafeReadFrom(r.Body()); err != nil {
		return r.Close(fmt.Errorf("read a ShareFetch reply: %w", err))
	}
	for _, t := range reply.Topics {
		if code, known := codes[t.TopicID]; (!known || code != 0) &&
			slices.ContainsFunc(t.Partitions, func(p kmsg.ShareFetchResponseTopicPartition) bool { return len(p.Records) > 0 }) {
			return r.Close(errors.New("the broker's share session has a topic that this connection did not add; do two members have one id?"))
		}
	}
	if refused != nil && reply.ErrorCode == 0 {
		reply.Topics = append(reply.Topics, refused...)
		r.Replace(&reply)
	}
	return proxy.Forward
}
