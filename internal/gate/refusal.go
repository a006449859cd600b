package gate

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Refusal is a Kafka error code, and a message for the versions that carry one.
type Refusal struct {
	Code    int16
	Message string
	// Record, if set, is the place in its batch of the record that is to blame.
	Record *int32
}

func (r Refusal) message() *string {
	if r.Message == "" {
		return nil
	}
	return &r.Message
}

// PartitionJudge says why a partition of a Produce request is refused, or gives
// the zero Refusal for any other. From v13 on, topic is empty and id is set.
type PartitionJudge func(topic string, id [16]byte, partition int32) Refusal

// ProduceRefusal refuses a whole request, and tells the other partitions to
// retry. Forwarding them instead would lose records: some clients rewind the
// sequences of every partition in a request that partly failed.
func ProduceRefusal(request *kmsg.ProduceRequest, refuse PartitionJudge) *kmsg.ProduceResponse {
	reply := kmsg.NewPtrProduceResponse()
	reply.Version = request.Version
	for _, topic := range request.Topics {
		answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			refusal := refuse(topic.Topic, topic.TopicID, partition.Partition)
			if refusal.Code == 0 {
				refusal = Refusal{Code: kerr.NotEnoughReplicas.Code, Message: "penstock refused another partition of the same request; retry this one"}
			}
			p := kmsg.NewProduceResponseTopicPartition()
			p.Partition, p.BaseOffset = partition.Partition, -1
			p.ErrorCode, p.ErrorMessage = refusal.Code, refusal.message()
			if refusal.Record != nil {
				p.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: *refusal.Record, ErrorMessage: refusal.message()}}
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		reply.Topics = append(reply.Topics, answer)
	}
	return reply
}

// JoinGroupRefusal turns a classic member away. The reply has no room for the message.
func JoinGroupRefusal(request *kmsg.JoinGroupRequest, refusal Refusal) *kmsg.JoinGroupResponse {
	reply := kmsg.NewPtrJoinGroupResponse()
	reply.Version, reply.ErrorCode = request.Version, refusal.Code
	reply.Generation, reply.MemberID = -1, request.MemberID
	if refusal.Code == kerr.GroupAuthorizationFailed.Code {
		reply.MemberID = "" // as a broker does
	}
	if request.Version < 7 { // the protocol's name may be null only from v7 on
		reply.Protocol = new(string)
	}
	return reply
}

// HeartbeatRefusal turns a KIP-848 member away.
func HeartbeatRefusal(request *kmsg.ConsumerGroupHeartbeatRequest, refusal Refusal) *kmsg.ConsumerGroupHeartbeatResponse {
	reply := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	reply.Version, reply.ErrorCode, reply.ErrorMessage = request.Version, refusal.Code, refusal.message()
	return reply
}

// AddPartitionsRefusal adds none of a request's partitions to the transaction.
// code says why not for each topic.
func AddPartitionsRefusal(request *kmsg.AddPartitionsToTxnRequest, code func(topic string) int16) *kmsg.AddPartitionsToTxnResponse {
	reply := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, t := range request.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, partition := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: partition, ErrorCode: code(t.Topic)})
		}
		reply.Topics = append(reply.Topics, topic)
	}
	return reply
}

// CommitRefusal commits none of a request's offsets.
func CommitRefusal(request *kmsg.OffsetCommitRequest, code int16) kmsg.Response {
	reply := kmsg.NewPtrOffsetCommitResponse()
	reply.Topics = make([]kmsg.OffsetCommitResponseTopic, len(request.Topics))
	for i, t := range request.Topics {
		refused := &reply.Topics[i]
		refused.Topic, refused.TopicID = t.Topic, t.TopicID
		for _, p := range t.Partitions {
			refused.Partitions = append(refused.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
	}
	return reply
}

// TxnCommitRefusal is CommitRefusal within a transaction.
func TxnCommitRefusal(request *kmsg.TxnOffsetCommitRequest, code int16) kmsg.Response {
	reply := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range request.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		reply.Topics = append(reply.Topics, topic)
	}
	return reply
}
