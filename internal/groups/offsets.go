package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// Offsets has the next offset to read, by topic and partition.
type Offsets map[string]map[int32]int64

// Set puts one offset.
func (o Offsets) Set(topic string, partition int32, offset int64) {
	if o[topic] == nil {
		o[topic] = map[int32]int64{}
	}
	o[topic][partition] = offset
}

// Topics lists the topics in order.
func (o Offsets) Topics() []string { return slices.Sorted(maps.Keys(o)) }

// FetchCommits gives all that a group has committed, with the metadata.
func FetchCommits(ctx context.Context, c *kafka.Client, group string) (found kadm.OffsetResponses, _ error) {
	// The reply may name a new topic by an id that another broker has yet to learn.
	err := kafka.WhileSettling(ctx, func() (err error) {
		found, err = c.Admin().FetchOffsets(ctx, group)
		return cmp.Or(err, found.Error())
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	found.DeleteFunc(func(commit kadm.OffsetResponse) bool { return commit.At < 0 })
	return found, nil
}

// Committed is FetchCommits for the offsets alone.
func Committed(ctx context.Context, c *kafka.Client, group string) (Offsets, error) {
	found, err := FetchCommits(ctx, c, group)
	offsets := Offsets{}
	found.Each(func(commit kadm.OffsetResponse) { offsets.Set(commit.Topic, commit.Partition, commit.At) })
	return offsets, err
}

// Committer is the member in whose name offsets are committed. A broker takes
// the zero Committer only for a group that has no members.
type Committer struct {
	Member, Instance string
	Generation       int32
	// Metadata goes with each offset.
	Metadata string
}

// Commit stores offsets for a group.
func Commit(ctx context.Context, c *kafka.Client, group string, as Committer, offsets Offsets) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	if request.Group = group; as.Member != "" {
		request.MemberID, request.Generation = as.Member, as.Generation
	}
	if as.Instance != "" {
		request.InstanceID = &as.Instance
	}
	for name, partitions := range offsets {
		topic, err := c.Describe(ctx, name)
		if err != nil {
			return err
		}
		committed := kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: topic.ID}
		for partition, offset := range partitions {
			committed.Partitions = append(committed.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: &as.Metadata})
		}
		request.Topics = append(request.Topics, committed)
	}
	if len(request.Topics) == 0 {
		return nil
	}
	err := kafka.WhileSettling(ctx, func() error {
		reply, err := request.RequestWith(ctx, c.Kafka())
		if err != nil {
			return err
		}
		for _, topic := range reply.Topics {
			for _, partition := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("commit the group's offsets: %w", err)
	}
	return nil
}

// IsStaleMember reports whether a commit failed because the group's members are not
// as its Committer assumed.
func IsStaleMember(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.FencedInstanceID,
	}, func(target error) bool { return errors.Is(err, target) })
}
