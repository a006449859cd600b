package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// This file reads the groups whose members are not consumers: those of the
// Streams group protocol (KIP-1071) and share groups (KIP-932).

// Describe is Members for a group of any protocol.
func Describe(ctx context.Context, c *kafka.Client, group string) (Roster, error) {
	found, err := describe(ctx, c.Kafka(), group)
	if err == nil && found.State == "" {
		found, err = describeStreamsGroup(ctx, c, group)
	}
	if err == nil && found.State == "" {
		found, err = describeShareGroup(ctx, c.Kafka(), group)
	}
	if err != nil {
		return Roster{}, errNoMembers(err)
	}
	return found, nil
}

// Kind says what a foreign group is, in the words of a refusal.
func (r Roster) Kind() string {
	switch r.Protocol {
	case Streams:
		return "uses the Streams group protocol"
	case Share:
		return "is a share group"
	default:
		return fmt.Sprintf("has members of the protocol type %q, which are not consumers", r.ProtocolType)
	}
}

// RefuseForeign gives nil unless the group is foreign. so says what follows from that.
func (r Roster) RefuseForeign(group, so string) error {
	if !r.Foreign {
		return nil
	}
	return Refuse(Conflict, "the group %q %s, so %s; nothing was changed", group, r.Kind(), so)
}

func describeStreamsGroup(ctx context.Context, c *kafka.Client, group string) (Roster, error) {
	// franz-go does not send this request to the coordinator by itself.
	coordinator := c.Admin().FindGroupCoordinators(ctx, group)[group]
	if coordinator.Err != nil {
		return Roster{}, coordinator.Err
	}
	request := kmsg.NewPtrStreamsGroupDescribeRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, c.Kafka().Broker(int(coordinator.NodeID)))
	if err != nil {
		return Roster{}, unlessUnknown(ctx, c.Kafka(), kmsg.StreamsGroupDescribe, err)
	}
	if len(response.Groups) != 1 {
		return Roster{}, errNotDescribed(len(response.Groups))
	}
	described := response.Groups[0]
	if err = kerr.ErrorForCode(described.ErrorCode); absent(err) {
		return Roster{}, nil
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
	found := Roster{State: described.State, Protocol: Streams, Foreign: true}
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, Instance: OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost, Topics: topics, Assigned: map[string][]int32{}}
		for _, tasks := range m.Assignment.ActiveTasks {
			for _, topic := range inputs[tasks.SubtopologyID] {
				member.assign(topic, tasks.Partitions)
			}
		}
		found.Members = append(found.Members, member)
	}
	return found, err
}

func describeShareGroup(ctx context.Context, kafka kmsg.Requestor, group string) (Roster, error) {
	request := kmsg.NewPtrShareGroupDescribeRequest()
	request.GroupIDs = []string{group}
	response, err := request.RequestWith(ctx, kafka)
	if err != nil {
		return Roster{}, unlessUnknown(ctx, kafka, kmsg.ShareGroupDescribe, err)
	}
	if len(response.Groups) != 1 {
		return Roster{}, errNotDescribed(len(response.Groups))
	}
	described := response.Groups[0]
	if err = kerr.ErrorForCode(described.ErrorCode); absent(err) {
		return Roster{}, nil
	}
	found := Roster{State: described.GroupState, Protocol: Share, Foreign: true}
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost, Topics: m.SubscribedTopicNames, Assigned: map[string][]int32{}}
		for _, topic := range m.Assignment.TopicPartitions {
			member.assign(topic.Topic, topic.Partitions)
		}
		found.Members = append(found.Members, member)
	}
	return found, err
}

// shareOffsets gives a share group's start offsets, below which every record is
// done with, and its lags. Records above a start offset may be done with too.
func shareOffsets(ctx context.Context, kafka kmsg.Requestor, group string) (starts, lags Offsets, _ error) {
	request := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	request.Groups = []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}
	response, err := request.RequestWith(ctx, kafka)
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

// absent reports whether a broker has no such group, or has its protocol turned off.
func absent(err error) bool {
	return errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion)
}

// unlessUnknown gives a request's failure, or nil if a broker says that it lacks the API.
func unlessUnknown(ctx context.Context, kafka kmsg.Requestor, key kmsg.Key, failure error) error {
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, kafka)
	if err != nil || response.ErrorCode != 0 || slices.ContainsFunc(response.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key.Int16() }) {
		return failure
	}
	return nil
}
