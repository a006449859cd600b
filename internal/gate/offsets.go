package gate

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// stableOffsetsVersion is the first OffsetFetch whose clients know UNSTABLE_OFFSET_COMMIT (KIP-447).
	stableOffsetsVersion = 7
	// storedOffset is librdkafka's RD_KAFKA_OFFSET_STORED, which stands for "ask the group".
	storedOffset = -1000
)

// AboutOffsets reports whether DeferOffsets takes requests of that API.
func AboutOffsets(key kmsg.Key) bool {
	return key == kmsg.OffsetCommit || key == kmsg.TxnOffsetCommit || key == kmsg.OffsetFetch
}

// DeferOffsets gives the reply that tells a client to commit or fetch offsets
// later, if the request is about a group for which deferred is true. For any
// other request it gives nil.
func DeferOffsets(request kmsg.Request, deferred func(group string) bool) kmsg.Response {
	code := kerr.CoordinatorLoadInProgress.Code
	switch request := request.(type) {
	case *kmsg.OffsetCommitRequest:
		if deferred(request.Group) {
			return CommitRefusal(request, code)
		}
	case *kmsg.TxnOffsetCommitRequest:
		if deferred(request.Group) {
			return TxnCommitRefusal(request, code)
		}
	case *kmsg.OffsetFetchRequest:
		if request.Version < 8 && deferred(request.Group) ||
			slices.ContainsFunc(request.Groups, func(g kmsg.OffsetFetchRequestGroup) bool { return deferred(g.Group) }) {
			return OffsetFetchDeferral(request)
		}
	}
	return nil
}

// OffsetFetchDeferral tells a client to ask for its offsets again.
//
// librdkafka does not repeat a request once its assignment has changed, and never reads the partitions
// that were refused, unless each has UNSTABLE_OFFSET_COMMIT. It then begins at the offset beside that error,
// where -1 would mean auto.offset.reset. Other clients ignore an offset that comes with an error.
func OffsetFetchDeferral(request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	refused := kmsg.OffsetFetchResponseTopicPartition{Offset: -1, LeaderEpoch: -1, ErrorCode: kerr.CoordinatorLoadInProgress.Code}
	if request.Version >= stableOffsetsVersion {
		refused.Offset, refused.ErrorCode = storedOffset, kerr.UnstableOffsetCommit.Code
	}
	// A client that asks for stable offsets waits for them in silence, but may report a group's error.
	groupCode := func(topics int) int16 {
		if request.RequireStable && topics > 0 {
			return 0
		}
		return kerr.CoordinatorLoadInProgress.Code
	}
	reply := &kmsg.OffsetFetchResponse{Version: request.Version, ErrorCode: groupCode(len(request.Topics))}
	for _, t := range request.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, refused.Partition = range t.Partitions {
			topic.Partitions = append(topic.Partitions, refused)
		}
		reply.Topics = append(reply.Topics, topic)
	}
	for _, g := range request.Groups {
		group := kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: groupCode(len(g.Topics))}
		for _, t := range g.Topics {
			topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, refused.Partition = range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(refused))
			}
			group.Topics = append(group.Topics, topic)
		}
		reply.Groups = append(reply.Groups, group)
	}
	return reply
}
