package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/wake"
)

// OffsetSpec names an offset that a leader reports for a partition.
type OffsetSpec int

// The first offset, the end for read_committed readers, and the end for others.
const (
	LogStart OffsetSpec = iota
	LastStable
	HighWatermark
)

const (
	// settleTime is how long a leader may be missing or unknown before that is an error.
	settleTime = 5 * time.Second
	// failoverTime is ample for a cluster to replace a leader that cannot be reached.
	failoverTime = 20 * time.Second
)

// topicPartition names a partition in a request.
type topicPartition struct {
	topic     string
	partition int32
}

// epochOffset is an offset, and the epoch of the leader that gave it.
type epochOffset struct {
	offset int64
	epoch  int32
}

// offsetQuery is what a ListOffsets request is for.
type offsetQuery struct {
	leader int32
	at     OffsetSpec
}

type offsetBulk = bulk[topicPartition, result[epochOffset]]

// Offsets gives that offset in each partition of a topic.
func (c *Client) Offsets(ctx context.Context, topic Topic, at OffsetSpec) ([]int64, error) {
	offsets, err := c.OffsetsOfEach(ctx, []Topic{topic}, at)
	if err != nil {
		return nil, err
	}
	return offsets[0], nil
}

// OffsetsOfEach is Offsets for several topics, in one request to each leader.
func (c *Client) OffsetsOfEach(ctx context.Context, topics []Topic, at OffsetSpec) ([][]int64, error) {
	found, err := c.listOffsets(ctx, topics, at)
	return offsetsOf(found), err
}

func offsetsOf(found [][]epochOffset) (offsets [][]int64) {
	for _, partitions := range found {
		list := make([]int64, len(partitions))
		for partition, l := range partitions {
			list[partition] = l.offset
		}
		offsets = append(offsets, list)
	}
	return offsets
}

// listOffsets follows leaders that move.
func (c *Client) listOffsets(ctx context.Context, topics []Topic, at OffsetSpec) ([][]epochOffset, error) {
	known, began := topics, time.Now()
	for attempt := 0; ; attempt++ {
		found, failed, err := c.askLeaders(ctx, topics, known, at)
		if err == nil {
			return found, nil
		}
		timeout := failoverTime
		if kerr.IsRetriable(err) {
			timeout = settleTime
		}
		if !isTransient(err) || errors.Is(err, errNoResult) || time.Since(began) > timeout || !Backoff().Wait(ctx, attempt) {
			return nil, fmt.Errorf("list the offsets of topic %s: %w", failed, err)
		}
		names := make([]string, len(topics))
		for i, topic := range topics {
			names[i] = topic.Name
		}
		described, _ := c.descriptions.get(ctx, names...) // without them, the same leaders are asked again
		topics = slices.Clone(topics)
		for i := range topics {
			if now := described[names[i]].value; len(now.Leaders) >= len(topics[i].Leaders) {
				topics[i].Leaders = now.Leaders[:len(topics[i].Leaders)]
			}
		}
	}
}

// askLeaders takes no end from a leader that is older than the one in known.
func (c *Client) askLeaders(ctx context.Context, topics, known []Topic, at OffsetSpec) (_ [][]epochOffset, failed string, _ error) {
	byLeader := map[int32][]topicPartition{}
	for _, topic := range topics {
		for partition, leader := range topic.Leaders {
			if topic.leftOut != nil && topic.leftOut(int32(partition)) {
				continue
			} else if leader < 0 {
				return nil, topic.Name, kerr.LeaderNotAvailable
			}
			byLeader[leader] = append(byLeader[leader], topicPartition{topic.Name, int32(partition)})
		}
	}
	rounds := map[int32]*bulkRound[topicPartition, result[epochOffset]]{}
	for leader, partitions := range byLeader {
		rounds[leader] = c.offsetBulk(offsetQuery{leader, at}).join(partitions...)
	}
	found := make([][]epochOffset, len(topics))
	for i, topic := range topics {
		found[i] = make([]epochOffset, len(topic.Leaders))
		for partition, leader := range topic.Leaders {
			if topic.leftOut != nil && topic.leftOut(int32(partition)) {
				continue
			}
			answers, err := rounds[leader].wait(ctx)
			l, err := resultOf(answers, err, topicPartition{topic.Name, int32(partition)})
			if epochs := known[i].epochs; err == nil && at != LogStart && l.epoch >= 0 && partition < len(epochs) && l.epoch < epochs[partition] {
				err = fmt.Errorf("a deposed leader answered for partition %d: %w", partition, kerr.NotLeaderForPartition)
			}
			if found[i][partition] = l; err != nil {
				return nil, topic.Name, err
			}
		}
	}
	return found, "", nil
}

func (c *Client) offsetBulk(q offsetQuery) *offsetBulk {
	shared, found := c.offsetBulks.Load(q)
	if !found {
		shared, _ = c.offsetBulks.LoadOrStore(q, &offsetBulk{life: c.life, ask: func(ctx context.Context, partitions []topicPartition) (map[topicPartition]result[epochOffset], error) {
			return c.askOffsets(ctx, q, partitions)
		}})
	}
	return shared.(*offsetBulk)
}

func (c *Client) askOffsets(ctx context.Context, q offsetQuery, partitions []topicPartition) (map[topicPartition]result[epochOffset], error) {
	request := kmsg.NewPtrListOffsetsRequest()
	// With the default of 15 s, a frozen broker would hold up the shared connection for that much longer.
	request.TimeoutMillis = 1000
	if q.at == LastStable {
		request.IsolationLevel = 1
	}
	indexes := map[string]int{}
	for _, asked := range partitions {
		if _, listed := indexes[asked.topic]; !listed {
			indexes[asked.topic], request.Topics = len(request.Topics), append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: asked.topic})
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		if p.Partition, p.Timestamp = asked.partition, -1; q.at == LogStart {
			p.Timestamp = -2
		}
		topic := &request.Topics[indexes[asked.topic]]
		topic.Partitions = append(topic.Partitions, p)
	}
	reply, err := request.RequestWith(ctx, c.kafka.Broker(int(q.leader)))
	if err != nil {
		return nil, err
	}
	found := make(map[topicPartition]result[epochOffset], len(partitions))
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			found[topicPartition{t.Topic, p.Partition}] = result[epochOffset]{epochOffset{p.Offset, p.LeaderEpoch}, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return found, nil
}

// Ends gives the high watermarks of a topic that a reader has read up to reached. A broker that does not yet know that
// it was deposed gives one that is too low, and going back to it would repeat records. So an end before the reader's
// place stands only if no newer leader answers for a while. Its own leader's later answers do not count: a log that was
// cut and has grown again holds other records.
func (c *Client) Ends(ctx context.Context, topic Topic, reached []int64) ([]int64, error) {
	const rechecks, interval = 8, 250 * time.Millisecond
	ends, err := c.listOffsets(ctx, []Topic{topic}, HighWatermark)
	if err != nil {
		return nil, err
	}
	for i := 0; i < rechecks && EndsBefore(offsetsOf(ends)[0], reached); i++ {
		if !wake.Pause(ctx, interval) {
			return nil, context.Cause(ctx)
		}
		if topic, err = c.relocate(ctx, topic); err != nil {
			return nil, err
		}
		later, err := c.listOffsets(ctx, []Topic{topic}, HighWatermark)
		if err != nil {
			return nil, err
		}
		for partition, end := range later[0] {
			if end.epoch > ends[0][partition].epoch {
				ends[0][partition] = end
			}
		}
	}
	return offsetsOf(ends)[0], nil
}

// EndsBefore reports whether some partition ends before a reader's place in it.
func EndsBefore(ends, reached []int64) bool {
	for partition, end := range ends[:min(len(ends), len(reached))] {
		if end < reached[partition] {
			return true
		}
	}
	return false
}
