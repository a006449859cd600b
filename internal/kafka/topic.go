package kafka

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is a topic as the cluster described it at one moment.
type Topic struct {
	Name string
	ID   [16]byte
	// Leaders has a node id for each partition, or -1 where there is no leader.
	Leaders []int32
	// epochs has each partition's leader epoch.
	epochs []int32
	// leftOut has the partitions whose offsets are not wanted.
	leftOut func(partition int32) bool
}

// HexID is the id as stored formats spell it.
func (t Topic) HexID() string { return hex.EncodeToString(t.ID[:]) }

// Same reports whether both are one topic, with as many partitions. Leaders may differ.
func (t Topic) Same(other Topic) bool {
	return t.Name == other.Name && t.ID == other.ID && len(t.Leaders) == len(other.Leaders)
}

// Only limits questions about offsets to some partitions, so that trouble with
// another does not fail them. The others' offsets are given as 0.
func (t Topic) Only(wanted ...int32) Topic {
	t.leftOut = func(partition int32) bool { return !slices.Contains(wanted, partition) }
	return t
}

// Led is Only for the partitions that have a leader.
func (t Topic) Led() Topic {
	t.leftOut = func(partition int32) bool { return t.Leaders[partition] < 0 }
	return t
}

// ErrReplaced means that a topic was deleted, and another has its name.
var ErrReplaced = errors.New("the topic has been made again")

// Describe asks the cluster about a topic, and never creates it. The error for
// a missing one wraps kerr.UnknownTopicOrPartition.
func (c *Client) Describe(ctx context.Context, name string) (Topic, error) {
	topics, err := c.DescribeEach(ctx, name)
	if err != nil {
		return Topic{}, err
	}
	return topics[0], nil
}

// DescribeEach is Describe for several topics, in one request.
func (c *Client) DescribeEach(ctx context.Context, names ...string) ([]Topic, error) {
	found, failure := c.descriptions.get(ctx, names...)
	topics := make([]Topic, len(names))
	for i, name := range names {
		var err error
		if topics[i], err = resultOf(found, failure, name); err != nil {
			return nil, fmt.Errorf("describe topic %s: %w", name, err)
		}
	}
	return topics, nil
}

// List describes the topics whose names match, in no order. Kafka's own never do.
func (c *Client) List(ctx context.Context, match func(name string) bool) (topics []Topic, _ error) {
	found, err := c.descriptions.get(ctx, everyTopic)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	for name, part := range found {
		switch {
		case name == "__consumer_offsets" || name == "__transaction_state" || name == "__share_group_state" || !match(name):
		case part.err == nil:
			topics = append(topics, part.value)
		case !errors.Is(part.err, kerr.UnknownTopicOrPartition) && !errors.Is(part.err, kerr.TopicAuthorizationFailed):
			return nil, fmt.Errorf("describe topic %s: %w", name, part.err)
		}
	}
	return topics, nil
}

// everyTopic is no topic's name. As a key of descriptions it asks for all.
const everyTopic = "*"

func (c *Client) askMetadata(ctx context.Context, names []string) (map[string]result[Topic], error) {
	found := make(map[string]result[Topic], len(names))
	request := kmsg.NewPtrMetadataRequest()
	if slices.Contains(names, everyTopic) {
		if err := c.readMetadata(ctx, kmsg.NewPtrMetadataRequest(), found); err != nil {
			return nil, err
		}
	}
	// A list of all topics does not tell one that is missing from one that is forbidden.
	for _, name := range names {
		if _, listed := found[name]; !listed && name != everyTopic {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	if request.Topics == nil {
		return found, nil
	}
	return found, c.readMetadata(ctx, request, found)
}

func (c *Client) readMetadata(ctx context.Context, request *kmsg.MetadataRequest, into map[string]result[Topic]) error {
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	for _, listed := range reply.Topics {
		if listed.Topic == nil {
			continue
		}
		topic, err := ParseTopic(listed)
		c.LearnTopic(topic.ID, topic.Name)
		into[*listed.Topic] = result[Topic]{topic, err}
	}
	return nil
}

// ParseTopic reads one topic of a Metadata reply, or gives its error.
func ParseTopic(found kmsg.MetadataResponseTopic) (Topic, error) {
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return Topic{}, err
	}
	count := len(found.Partitions)
	topic := Topic{Name: OrEmpty(found.Topic), ID: found.TopicID, Leaders: make([]int32, count), epochs: make([]int32, count)}
	for _, p := range found.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Leaders) {
			return Topic{}, fmt.Errorf("the broker lists partition %d of %d", p.Partition, len(topic.Leaders))
		}
		topic.Leaders[p.Partition], topic.epochs[p.Partition] = p.Leader, p.LeaderEpoch
	}
	return topic, nil
}

// relocate gives a topic with its present leaders, or as it is if those cannot be
// learned. It fails only for one that has been made again.
func (c *Client) relocate(ctx context.Context, topic Topic) (Topic, error) {
	switch now, err := c.Describe(ctx, topic.Name); {
	case err != nil:
	case now.ID != topic.ID:
		return topic, fmt.Errorf("topic %s: %w", topic.Name, ErrReplaced)
	case len(now.Leaders) >= len(topic.Leaders):
		topic.Leaders, topic.epochs = now.Leaders[:len(topic.Leaders)], now.epochs
	}
	return topic, nil
}
