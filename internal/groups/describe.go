// Package groups reads and moves any consumer group through Kafka's own API: its
// members, offsets and lag, resets and skips. It keeps no state; the packages
// beneath it hold what the control log adds to a group.
//
// Everything here is safe for any goroutine. What takes a context waits for the
// network, and must stay off the event loops.
package groups

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// The group protocols, as Kafka names them.
const (
	Classic = "classic"
	KIP848  = "consumer"
	Streams = "streams"
	Share   = "share"
)

const (
	// ConsumerProtocolType tells consumers from other users of classic groups.
	ConsumerProtocolType = "consumer"
	// StaticLeaveEpoch is that of a static KIP-848 member that has closed.
	StaticLeaveEpoch = -2
)

// Description is a group according to its coordinator.
type Description struct {
	// State is empty for a group that Kafka does not have.
	State    string
	Protocol string
	Assignor string
	// ProtocolType is that of a classic group.
	ProtocolType string
	// NonConsumer is true if the members are not consumers: in a share group, on the
	// Streams protocol, or of another protocol type, such as Kafka Connect's.
	NonConsumer bool
	Members     []Member
}

// Member is one consumer. A classic group gives topics and partitions only
// while it is stable.
type Member struct {
	ID, Instance, Client, Host string
	Classic                    bool
	Epoch                      int32 // on KIP-848
	Topics                     []string
	Regex                      string
	Assigned                   map[string][]int32
	// Revoking is true while a cooperative member has yet to let go of partitions.
	Revoking bool
	// Opaque is true if a classic member's assignment cannot be edited.
	Opaque bool
	// Process is the same for the threads of a classic Kafka Streams instance.
	Process string
}

// Stable reports whether every member has its assignment.
func (r Description) Stable() bool { return r.State == "Stable" }

// Find returns the member with the given id.
func (r Description) Find(id string) (Member, bool) {
	if at := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id }); at >= 0 {
		return r.Members[at], true
	}
	return Member{}, false
}

// Immovable reports whether a member keeps its partitions through a rebalance,
// under an assignment that cannot be edited to take them away.
func (m Member) Immovable() bool { return m.Opaque && m.Revoking }

// SameProcess reports whether two members are one, or threads of one Kafka Streams instance.
func (m Member) SameProcess(other Member) bool {
	return m.ID == other.ID || m.Process != "" && m.Process == other.Process
}

// String names a member to an operator.
func (m Member) String() string {
	return fmt.Sprintf("%q (client id %q, host %s)", m.ID, m.Client, m.Host)
}

// Describe asks the coordinator about a group of any protocol.
func Describe(ctx context.Context, c *kafka.Client, group string) (Description, error) {
	found, err := describe(ctx, c.Kafka(), group)
	if err == nil && found.State == "" {
		found, err = describeStreamsGroup(ctx, c, group)
	}
	if err == nil && found.State == "" {
		found, err = describeShareGroup(ctx, c.Kafka(), group)
	}
	if err != nil {
		return Description{}, errNoMembers(err)
	}
	return found, nil
}

// DescribeConsumers is Describe with fewer requests. It lists no member that is not a consumer.
func DescribeConsumers(ctx context.Context, client kmsg.Requestor, group string) (Description, error) {
	found, err := describe(ctx, client, group)
	if err != nil {
		return Description{}, errNoMembers(err)
	}
	if found.NonConsumer {
		found.Members = nil
	}
	return found, nil
}

// describe asks about both kinds of consumer group, since each API denies the
// existence of the other kind. KIP-848 goes first: a group can turn classic between
// the two calls when a member leaves, but it turns the other way only by a join.
func describe(ctx context.Context, client kmsg.Requestor, group string) (Description, error) {
	found, err := describeConsumerGroup(ctx, client, group)
	if err == nil && len(found.Members) == 0 {
		var classic Description
		if classic, err = describeClassicGroup(ctx, client, group); classic.State != "" {
			found = classic
		}
	}
	return found, err
}

func describeConsumerGroup(ctx context.Context, client kmsg.Requestor, group string) (Description, error) {
	request := kmsg.NewPtrConsumerGroupDescribeRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Description{}, unlessUnknown(ctx, client, kmsg.ConsumerGroupDescribe, err)
	}
	described, err := onlyGroup(response.Groups, func(g kmsg.ConsumerGroupDescribeResponseGroup) int16 { return g.ErrorCode })
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		err = fmt.Errorf("the group uses group.protocol=consumer, so grant the proxy's identity Describe on each topic that it reads: %w", err)
	}
	if described == nil {
		return Description{}, err
	}
	found := Description{State: described.State, Protocol: KIP848, Assignor: described.AssignorName}
	for _, m := range described.Members {
		member := Member{
			ID: m.MemberID, Instance: kafka.OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost,
			Classic: response.Version >= 1 && m.MemberType == 0, Epoch: m.MemberEpoch,
			Topics: m.SubscribedTopics, Regex: kafka.OrEmpty(m.SubscribedTopicRegex), Assigned: map[string][]int32{},
		}
		for _, topic := range m.Assignment.TopicPartitions {
			if topic.Topic == "" && err == nil {
				topic.Topic, err = topicName(ctx, client, topic.TopicID)
			}
			member.assign(topic.Topic, topic.Partitions)
		}
		found.Members = append(found.Members, member)
	}
	return found, err
}

// topicName is for the embedded broker, which gives only the ids of assigned topics.
func topicName(ctx context.Context, client kmsg.Requestor, id [16]byte) (string, error) {
	reply, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).RequestWith(ctx, client)
	if err != nil || len(reply.Topics) == 0 {
		return "", err
	}
	return kafka.OrEmpty(reply.Topics[0].Topic), nil
}

func describeClassicGroup(ctx context.Context, client kmsg.Requestor, group string) (Description, error) {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Description{}, err
	}
	described, err := onlyGroup(response.Groups, func(g kmsg.DescribeGroupsResponseGroup) int16 { return g.ErrorCode })
	if described == nil || described.State == "Dead" {
		return Description{}, err
	}
	found := Description{State: described.State, Protocol: Classic, Assignor: described.Protocol, ProtocolType: described.ProtocolType}
	found.NonConsumer = len(described.Members) > 0 && described.ProtocolType != ConsumerProtocolType
	for _, m := range described.Members {
		member := Member{
			ID: m.MemberID, Instance: kafka.OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost,
			Classic: true, Assigned: map[string][]int32{},
		}
		if found.NonConsumer {
			found.Members = append(found.Members, member)
			continue
		}
		subscription := ReadSubscription(m.ProtocolMetadata)
		member.Topics, member.Revoking = subscription.Topics, Cooperative(found.Assignor) && len(subscription.Owned) > 0
		var assignment kmsg.ConsumerMemberAssignment
		_ = assignment.ReadFrom(m.MemberAssignment) // what is missing or cut short assigns nothing
		member.Opaque, member.Process = Opaque(found.Assignor, assignment.UserData), subscription.Process(found.Assignor)
		for _, topic := range assignment.Topics {
			member.assign(topic.Topic, topic.Partitions)
		}
		found.Members = append(found.Members, member)
	}
	return found, err
}

func (m *Member) assign(topic string, partitions []int32) {
	if len(partitions) > 0 && topic != "" {
		m.Assigned[topic] = slices.Sorted(slices.Values(partitions))
	}
}

func errNoMembers(cause error) error {
	return fmt.Errorf("asking the broker for the group's members: %w", cause)
}

// onlyGroup gives the one group in a reply. It gives nil and no error if the broker
// has no such group, or has its protocol turned off.
func onlyGroup[G any](described []G, errorCode func(G) int16) (*G, error) {
	if len(described) != 1 {
		return nil, fmt.Errorf("it described %d groups when asked for one", len(described))
	}
	switch code := errorCode(described[0]); code {
	case 0:
		return &described[0], nil
	case kerr.GroupIDNotFound.Code, kerr.UnsupportedVersion.Code:
		return nil, nil
	default:
		return nil, kerr.ErrorForCode(code)
	}
}

// unlessUnknown gives a request's failure, or nil if a broker says that it lacks the API.
func unlessUnknown(ctx context.Context, client kmsg.Requestor, key kmsg.Key, failure error) error {
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client)
	if err != nil || response.ErrorCode != 0 || slices.ContainsFunc(response.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key.Int16() }) {
		return failure
	}
	return nil
}
