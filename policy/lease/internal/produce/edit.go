package produce

import (
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

// Without returns a copy of a request, less some of its partitions, as proxy.DecodeRequest does.
func Without(r *proxy.Request, removed map[Address]bool) (*kmsg.ProduceRequest, proxy.Verdict) {
	request, verdict := proxy.DecodeRequest[*kmsg.ProduceRequest](r)
	if request == nil {
		return nil, verdict
	}
	for i, topic := range request.Topics {
		request.Topics[i].Partitions = slices.DeleteFunc(topic.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			return removed[At(topic.Topic, topic.TopicID, p.Partition)]
		})
	}
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return len(t.Partitions) == 0 })
	return request, verdict
}

// Codes yields the error code of each partition in a reply, and none if that is malformed.
func Codes(reply *proxy.Reply) iter.Seq2[Address, int16] {
	return func(yield func(Address, int16) bool) {
		decoded, err := reply.Decode()
		if err != nil {
			return
		}
		for _, topic := range decoded.(*kmsg.ProduceResponse).Topics {
			for _, partition := range topic.Partitions {
				if !yield(At(topic.Topic, topic.TopicID, partition.Partition), partition.ErrorCode) {
					return
				}
			}
		}
	}
}

// AddResult adds one partition's result to a reply.
func AddResult(response *kmsg.ProduceResponse, at Address, result kmsg.ProduceResponseTopicPartition) {
	result.Partition = at.Partition
	i := slices.IndexFunc(response.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.Topic == at.Topic && t.TopicID == at.ID })
	if i < 0 {
		i, response.Topics = len(response.Topics), append(response.Topics, kmsg.ProduceResponseTopic{Topic: at.Topic, TopicID: at.ID})
	}
	response.Topics[i].Partitions = append(response.Topics[i].Partitions, result)
}

// PutFinalErrorsFirst is for KafkaJS, which acts on a reply's first error alone.
func PutFinalErrorsFirst(response *kmsg.ProduceResponse) {
	rank := func(p kmsg.ProduceResponseTopicPartition) int {
		if p.ErrorCode == kerr.NotEnoughReplicas.Code {
			return 1
		}
		return 0
	}
	byRank := func(a, b kmsg.ProduceResponseTopicPartition) int { return rank(a) - rank(b) }
	for _, topic := range response.Topics {
		slices.SortStableFunc(topic.Partitions, byRank)
	}
	response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.ProduceResponseTopic) bool { return len(t.Partitions) == 0 })
	slices.SortStableFunc(response.Topics, func(a, b kmsg.ProduceResponseTopic) int { return byRank(a.Partitions[0], b.Partitions[0]) })
}
