package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/wake"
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

// LeaderEpoch is for a topic that came from Describe.
func (t Topic) LeaderEpoch(partition int32) int32 { return t.epochs[partition] }

// Same reports whether both are one topic, with as many partitions. Leaders may differ.
func (t Topic) Same(other Topic) bool {
	return t.Name == other.Name && t.ID == other.ID && len(t.Leaders) == len(other.Leaders)
}

// ErrReplaced means that a topic was deleted, and another has its name.
var ErrReplaced = errors.New("the topic has been made again")

var errNoResult = errors.New("the broker's reply leaves it out")

// result is one part of a reply to a bulk request.
type result[T any] struct {
	value T
	err   error
}

// resultOf picks one caller's part.
func resultOf[K comparable, T any](found map[K]result[T], err error, key K) (T, error) {
	part, answered := found[key]
	if err == nil && !answered {
		err = errNoResult
	}
	return part.value, cmp.Or(err, part.err)
}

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
	for _, name := range names {
		if name == everyTopic {
			if err := c.readMetadata(ctx, kmsg.NewPtrMetadataRequest(), found); err != nil {
				return nil, err
			}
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
		part := result[Topic]{err: kerr.ErrorForCode(listed.ErrorCode)}
		if part.err == nil {
			part.value, part.err = c.described(*listed.Topic, listed)
		}
		into[*listed.Topic] = part
	}
	return nil
}

func (c *Client) described(name string, found kmsg.MetadataResponseTopic) (Topic, error) {
	count := len(found.Partitions)
	topic := Topic{Name: name, ID: found.TopicID, Leaders: make([]int32, count), epochs: make([]int32, count)}
	for _, p := range found.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Leaders) {
			return Topic{}, fmt.Errorf("the broker lists partition %d of %d", p.Partition, len(topic.Leaders))
		}
		topic.Leaders[p.Partition], topic.epochs[p.Partition] = p.Leader, p.LeaderEpoch
	}
	c.LearnTopic(topic.ID, name)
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

// onlyResult checks the reply to a request that named one thing.
func onlyResult[T any](results []T, check func(T) error) error {
	if len(results) != 1 {
		return fmt.Errorf("the broker gave %d results for one question", len(results))
	}
	return check(results[0])
}

// brokerError joins an error code to the broker's own explanation.
func brokerError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}

// Configs gives the settings in force on a topic, defaults included. The map is shared, so only read it.
func (c *Client) Configs(ctx context.Context, name string) (map[string]string, error) {
	found, err := c.settings.get(ctx, name)
	configs, err := resultOf(found, err, name)
	if err != nil {
		return nil, fmt.Errorf("read the settings of topic %s: %w", name, err)
	}
	return configs, nil
}

func (c *Client) askConfigs(ctx context.Context, names []string) (map[string]result[map[string]string], error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, err
	}
	found := make(map[string]result[map[string]string], len(names))
	for _, resource := range reply.Resources {
		configs := make(map[string]string, len(resource.Configs))
		for _, config := range resource.Configs {
			if config.Value != nil {
				configs[config.Name] = *config.Value
			}
		}
		found[resource.ResourceName] = result[map[string]string]{configs, brokerError(resource.ErrorCode, resource.ErrorMessage)}
	}
	return found, nil
}

// BatchLimit is the largest batch that a topic takes, up to MaxCopyBytes.
func (c *Client) BatchLimit(ctx context.Context, name string) (int, error) {
	var configs map[string]string
	err := WhileSettling(ctx, func() (err error) {
		configs, err = c.Configs(ctx, name)
		return err
	})
	if limit, unset := strconv.Atoi(configs["max.message.bytes"]); unset == nil {
		return min(limit, MaxCopyBytes), err
	}
	return defaultBatchLimit, err
}

// defaultBatchLimit is Kafka's, for a cluster that does not report its own.
const defaultBatchLimit = 1 << 20

// WhileSettling repeats try for a few seconds while it meets errors that pass,
// as when news of a topic or a leader has not yet reached every broker.
func WhileSettling(ctx context.Context, try func() error) error {
	for tries := 0; ; tries++ {
		err := try()
		if !kerr.IsRetriable(err) || tries == 100 || !wake.Pause(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

// passes reports whether an error may go by itself: it is one that Kafka calls
// retriable, or none of Kafka's, as when a broker cannot be reached.
func passes(err error) bool {
	refusal, isKafkas := errors.AsType[*kerr.Error](err)
	return !isKafkas || refusal.Retriable
}

// backoff is the pause after so many failed tries, for every request of the proxy's own.
func backoff(tries int) time.Duration {
	return min(10*time.Millisecond<<min(tries, 6), 500*time.Millisecond)
}
