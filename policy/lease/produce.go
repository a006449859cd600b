package lease

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/sequence"
	"penstock/proxy"
	"penstock/wire"
)

const firstVersionWithTopicIDs = 13

// replyKey names a partition as a request and its reply do: by name or by id.
type replyKey struct {
	topic     string
	id        [16]byte
	partition int32
}

func (k replyKey) names(topic kmsg.ProduceRequestTopic) bool {
	return topic.Topic == k.topic && topic.TopicID == k.id && len(topic.Partitions) > 0
}

func decodeAs[T kmsg.Request](r *proxy.Request) (request T, err error) {
	decoded, err := r.Decode()
	request, ok := decoded.(T)
	if !ok {
		return request, fmt.Errorf("malformed %s request: %w", r.Key().Name(), err)
	}
	return request, nil
}

func editReply[T kmsg.Response](change func(T)) func(*proxy.Reply) proxy.Verdict {
	return func(reply *proxy.Reply) proxy.Verdict {
		decoded, err := reply.Decode()
		response, ok := decoded.(T)
		if !ok {
			return reply.Close(err)
		}
		change(response)
		reply.Replace(response)
		return proxy.Forward
	}
}

// readBatch places a partition's batch in its producer's stream. One that has a
// flaw has no producer.
func readBatch(topic string, partition kmsg.ProduceRequestTopicPartition) (b sequence.Batch, header wire.BatchHeader, flaw error) {
	b.Resource, b.ProducerID = ledger.Resource{Topic: topic, Partition: partition.Partition}, ledger.NoID
	switch header, flaw = wire.ParseBatchHeader(partition.Records); {
	case flaw != nil || header.ProducerID < 0:
	case header.BaseSequence < 0:
		// A broker refuses it too, and no generation could cover it.
		flaw = fmt.Errorf("it has a producer id and the negative sequence %d", header.BaseSequence)
	default:
		b.ProducerID, b.Epoch, b.Sequence = header.ProducerID, header.ProducerEpoch, header.BaseSequence
	}
	return b, header, flaw
}

// recordsAt returns one partition's records.
func recordsAt(request *kmsg.ProduceRequest, at replyKey) (records []byte, found bool) {
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			if (replyKey{topic.Topic, topic.TopicID, partition.Partition}) == at {
				return partition.Records, true
			}
		}
	}
	return nil, false
}

// without returns a copy of a Produce request, less some of its partitions.
func without(r *proxy.Request, lifted map[replyKey]bool) (*kmsg.ProduceRequest, error) {
	request, err := decodeAs[*kmsg.ProduceRequest](r)
	if err != nil {
		return nil, err
	}
	for i, topic := range request.Topics {
		request.Topics[i].Partitions = slices.DeleteFunc(topic.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
			return lifted[replyKey{topic.Topic, topic.TopicID, p.Partition}]
		})
	}
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return len(t.Partitions) == 0 })
	return request, nil
}

func addResult(response *kmsg.ProduceResponse, at replyKey, result kmsg.ProduceResponseTopicPartition) {
	result.Partition = at.partition
	i := slices.IndexFunc(response.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.Topic == at.topic && t.TopicID == at.id })
	if i < 0 {
		i, response.Topics = len(response.Topics), append(response.Topics, kmsg.ProduceResponseTopic{Topic: at.topic, TopicID: at.id})
	}
	response.Topics[i].Partitions = append(response.Topics[i].Partitions, result)
}

// putFinalErrorsFirst is for KafkaJS, which acts on a reply's first error alone.
func putFinalErrorsFirst(response *kmsg.ProduceResponse) {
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
