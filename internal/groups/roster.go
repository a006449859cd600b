// Package groups is what the proxy knows and does about any consumer group: its
// members, offsets and lag, resets, and the bindings that keep a group's place.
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

// Roster is a group according to its coordinator.
type Roster struct {
	// State is empty for a group that Kafka does not have.
	State    string
	Protocol string
	Assignor string
	// ProtocolType is that of a classic group.
	ProtocolType string
	// Foreign is true if the members are not consumers: in a share group, on the
	// Streams protocol, or of another protocol type, such as Kafka Connect's.
	Foreign bool
	Members []Member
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
func (r Roster) Stable() bool { return r.State == "Stable" }

// Find returns the member with the given id.
func (r Roster) Find(id string) (Member, bool) {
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

// Members lists a group's consumers. A foreign group has none.
func Members(ctx context.Context, kafka kmsg.Requestor, group string) (Roster, error) {
	found, err := describe(ctx, kafka, group)
	if err != nil {
		return Roster{}, errNoMembers(err)
	}
	if found.Foreign {
		found.Members = nil
	}
	return found, nil
}

// describe asks about both kinds of consumer group, since each API denies the
// existence of the other kind. KIP-848 goes first: a group can turn classic between
// the two calls when a member leaves, but it turns the other way only by a join.
func describe(ctx context.Context, kafka kmsg.Requestor, group string) (Roster, error) {
	found, err := describeConsumerGroup(ctx, kafka, group)
	if err == nil && len(found.Members) == 0 {
		var classic Roster
		if classic, err = describeClassicGroup(ctx, kafka, group); classic.State != "" {
			found = classic
		}
	}
	return found, err
}

func describeConsumerGroup(ctx context.Context, kafka kmsg.Requestor, group string) (Roster, error) {
	request := kmsg.NewPtrConsumerGroupDescribeRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, kafka)
	if err != nil {
		return Roster{}, unlessUnknown(ctx, kafka, kmsg.ConsumerGroupDescribe, err)
	}
	if len(response.Groups) != 1 {
		return Roster{}, errNotDescribed(len(response.Groups))
	}
	described := response.Groups[0]
	if err = kerr.ErrorForCode(described.ErrorCode); absent(err) {
		return Roster{}, nil
	}
	found := Roster{State: described.State, Protocol: KIP848, Assignor: described.AssignorName}
	for _, m := range described.Members {
		member := Member{
			ID: m.MemberID, Instance: OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost,
			Classic: response.Version >= 1 && m.MemberType == 0, Epoch: m.MemberEpoch,
			Topics: m.SubscribedTopics, Regex: OrEmpty(m.SubscribedTopicRegex), Assigned: map[string][]int32{},
		}
		for _, topic := range m.Assignment.TopicPartitions {
			if topic.Topic == "" && err == nil {
				topic.Topic, err = topicName(ctx, kafka, topic.TopicID)
			}
			member.assign(topic.Topic, topic.Partitions)
		}
		found.Members = append(found.Members, member)
	}
	return found, err
}

// topicName is for the embedded broker, which gives only the ids of assigned topics.
func topicName(ctx context.Context, kafka kmsg.Requestor, id [16]byte) (string, error) {
	reply, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).RequestWith(ctx, kafka)
	if err != nil || len(reply.Topics) == 0 {
		return "", err
	}
	return OrEmpty(reply.Topics[0].Topic), nil
}

func describeClassicGroup(ctx context.Context, kafka kmsg.Requestor, group string) (Roster, error) {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, kafka)
	if err != nil {
		return Roster{}, err
	}
	if len(response.Groups) != 1 {
		return Roster{}, errNotDescribed(len(response.Groups))
	}
	described := response.Groups[0]
	err = kerr.ErrorForCode(described.ErrorCode)
	if errors.Is(err, kerr.GroupIDNotFound) || err == nil && described.State == "Dead" {
		return Roster{}, nil
	}
	found := Roster{State: described.State, Protocol: Classic, Assignor: described.Protocol, ProtocolType: described.ProtocolType}
	found.Foreign = len(described.Members) > 0 && described.ProtocolType != ConsumerProtocolType
	for _, m := range described.Members {
		member := Member{
			ID: m.MemberID, Instance: OrEmpty(m.InstanceID), Client: m.ClientID, Host: m.ClientHost,
			Classic: true, Assigned: map[string][]int32{},
		}
		if found.Foreign {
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

// Subscription is what a classic member says when it joins.
type Subscription struct {
	Topics   []string
	Owned    map[string][]int32
	UserData []byte
}

// ReadSubscription takes what it can from a classic member's metadata. Some
// clients state a version whose later fields they do not write.
func ReadSubscription(metadata []byte) Subscription {
	var read kmsg.ConsumerMemberMetadata
	_ = read.ReadFrom(metadata)
	subscription := Subscription{Topics: read.Topics, Owned: map[string][]int32{}, UserData: read.UserData}
	for _, topic := range read.OwnedPartitions {
		if len(topic.Partitions) > 0 {
			subscription.Owned[topic.Topic] = topic.Partitions
		}
	}
	return subscription
}

func errNoMembers(cause error) error {
	return fmt.Errorf("asking the broker for the group's members: %w", cause)
}

func errNotDescribed(groups int) error {
	return fmt.Errorf("it described %d groups when asked for one", groups)
}
