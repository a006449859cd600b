package groups

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// This file reads the groups whose members are not consumers: those of the
// Streams group protocol (KIP-1071) and share groups (KIP-932).

// Kind says what a NonConsumer group is, in the words of a refusal.
func (r Description) Kind() string {
	switch r.Protocol {
	case Streams:
		return "uses the Streams group protocol"
	case Share:
		return "is a share group"
	default:
		return fmt.Sprintf("has members of the protocol type %q, which are not consumers", r.ProtocolType)
	}
}

// RefuseNonConsumer gives nil unless the group is NonConsumer. so says what follows from that.
func (r Description) RefuseNonConsumer(group, so string) error {
	if !r.NonConsumer {
		return nil
	}
	return Refuse(Conflict, "the group %q %s, so %s; nothing was changed", group, r.Kind(), so)
}

func describeStreamsGroup(ctx context.Context, c *kafka.Client, group string) (Description, error) {
	// franz-go does not send this request to the coordinator by itself.
	coordinator := c.Admin().FindGroupCoordinators(ctx, group)[group]
	if coordinator.Err != nil {
		return Description{}, coordinator.Err
	}
	request := kmsg.NewPtrStreamsGroupDescribeRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, c.Kafka().Broker(int(coordinator.NodeID)))
	if err != nil {
		return Description{}, unlessUnknown(ctx, c.Kafka(), kmsg.StreamsGroupDescribe, err)
	}
	described, err := onlyGroup(response.Groups, func(g kmsg.StreamsGroupDescribeResponseGroup) int16 { return g.ErrorCode })
	if described == nil {
		return Description{}, err
	}
	inputs := map[string][]string{} // by subtopology
	var topics []string
	if described.Topology != nil {
		for _, part := range described.Topology.Subtopologies {
			read := part.SourceTopics
			for _, topic := range part.RepartitionSourceTopics {
				read = append(read, topic.Topic)
			}
			inputs[part.SubtopologyID], topics = read, append(topics, read...)
		}
	}
	found := Description{State: described.State, Protocol: Streams, NonConsumer: true}
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, Instance: kafka.OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost, Topics: topics, Assigned: map[string][]int32{}}
		for _, tasks := range m.Assignment.ActiveTasks {
			for _, topic := range inputs[tasks.SubtopologyID] {
				member.assign(topic, tasks.Partitions)
			}
		}
		found.Members = append(found.Members, member)
	}
	return found, nil
}

func describeShareGroup(ctx context.Context, client kmsg.Requestor, group string) (Description, error) {
	request := kmsg.NewPtrShareGroupDescribeRequest()
	request.GroupIDs = []string{group}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Description{}, unlessUnknown(ctx, client, kmsg.ShareGroupDescribe, err)
	}
	described, err := onlyGroup(response.Groups, func(g kmsg.ShareGroupDescribeResponseGroup) int16 { return g.ErrorCode })
	if described == nil {
		return Description{}, err
	}
	found := Description{State: described.GroupState, Protocol: Share, NonConsumer: true}
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost, Topics: m.SubscribedTopicNames, Assigned: map[string][]int32{}}
		for _, topic := range m.Assignment.TopicPartitions {
			member.assign(topic.Topic, topic.Partitions)
		}
		found.Members = append(found.Members, member)
	}
	return found, nil
}

// ShareOffsets gives a share group's start offsets, below which every record is
// done with, and its lags. Records above a start offset may be done with too.
func ShareOffsets(ctx context.Context, client kmsg.Requestor, group string) (starts, lags Offsets, _ error) {
	request := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	request.Groups = []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, nil, fmt.Errorf("read the share group's offsets: %w", err)
	}
	starts, lags = Offsets{}, Offsets{}
	for _, described := range response.Groups {
		err = cmp.Or(err, kerr.ErrorForCode(described.ErrorCode))
		for _, topic := range described.Topics {
			for _, p := range topic.Partitions {
				if err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode)); p.StartOffset >= 0 {
					starts.Set(topic.Topic, p.Partition, p.StartOffset)
				}
				if response.Version >= 1 && p.Lag >= 0 {
					lags.Set(topic.Topic, p.Partition, p.Lag)
				}
			}
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the share group's offsets: %w", err)
	}
	return starts, lags, nil
}
