package kafka

import (
	"context"
	"fmt"
	"time"

	"penstock/internal/wake"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Position is a landmark in a partition.
type Position int

// The first offset, the end for read_committed readers, and the end for others.
const (
	LogStart Position = iota
	LastStable
	HighWatermark
)

// Offsets gives a landmark's offset in each partition of a topic.
func (c *Client) Offsets(ctx context.Context, topic Topic, at Position) ([]int64, error) {
	offsets, _, err := c.offsets(ctx, topic, at)
	return offsets, err
}

func (c *Client) offsets(ctx context.Context, topic Topic, at Position) (offsets []int64, leaderEpochs []int32, _ error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic.Name}}
	// With the default of 15 s, a frozen broker would hold up the shared connection for that much longer.
	request.TimeoutMillis = 1000
	if at == LastStable {
		request.IsolationLevel = 1
	}
	for partition := range topic.Leaders {
		if topic.leftOut != nil && topic.leftOut(int32(partition)) {
			continue
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = int32(partition), -1
		if at == LogStart {
			p.Timestamp = -2
		}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	offsets, leaderEpochs = make([]int64, len(topic.Leaders)), make([]int32, len(topic.Leaders))
	asked := len(request.Topics[0].Partitions)
	if asked == 0 {
		return offsets, leaderEpochs, nil
	}
	err := WhileSettling(ctx, func() error {
		reply, err := request.RequestWith(ctx, c.kafka)
		if err != nil {
			return err
		}
		found := 0
		for _, t := range reply.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return kerr.ErrorForCode(p.ErrorCode)
				}
				if p.Partition < 0 || int(p.Partition) >= len(offsets) {
					continue
				}
				if at != LogStart && p.LeaderEpoch >= 0 && int(p.Partition) < len(topic.epochs) && p.LeaderEpoch < topic.epochs[p.Partition] {
					return fmt.Errorf("a deposed leader answered for partition %d: %w", p.Partition, kerr.NotLeaderForPartition)
				}
				offsets[p.Partition], leaderEpochs[p.Partition] = p.Offset, p.LeaderEpoch
				found++
			}
		}
		if found != asked {
			return fmt.Errorf("the brokers answered for %d partitions of %d", found, asked)
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list the offsets of topic %s: %w", topic.Name, err)
	}
	return offsets, leaderEpochs, nil
}

// Ends gives the high watermarks of a topic that a reader has read up to reached. A broker that does not yet know that
// it was deposed gives one that is too low, and going back to it would repeat records. So an end before the reader's
// place stands only if no newer leader answers for a while. Its own leader's later answers do not count: a log that was
// cut and has grown again holds other records.
func (c *Client) Ends(ctx context.Context, topic Topic, reached []int64) ([]int64, error) {
	const doubts, interval = 8, 250 * time.Millisecond // each outlasts the client's cache of leaders
	ends, epochs, err := c.offsets(ctx, topic, HighWatermark)
	for tries := 0; err == nil && tries < doubts && endsBefore(ends, reached); tries++ {
		if !wake.Pause(ctx, interval) {
			return nil, context.Cause(ctx)
		}
		later, laterEpochs, err := c.offsets(ctx, topic, HighWatermark)
		if err != nil {
			return nil, err
		}
		for partition, epoch := range laterEpochs {
			if epoch > epochs[partition] {
				ends[partition], epochs[partition] = later[partition], epoch
			}
		}
	}
	return ends, err
}

func endsBefore(ends, reached []int64) bool {
	for partition, end := range ends[:min(len(ends), len(reached))] {
		if end < reached[partition] {
			return true
		}
	}
	return false
}

// Only limits questions about offsets to one partition, so that trouble with
// another does not fail them. The others' offsets are given as 0.
func (t Topic) Only(wanted int32) Topic {
	t.leftOut = func(partition int32) bool { return partition != wanted }
	return t
}

// Led is Only for the partitions that have a leader.
func (t Topic) Led() Topic {
	t.leftOut = func(partition int32) bool { return t.Leaders[partition] < 0 }
	return t
}
