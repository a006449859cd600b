package kafka

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"penstock/internal/wake"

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

// Describe asks the cluster about a topic, and never creates it. The error for
// a missing one wraps kerr.UnknownTopicOrPartition.
func (c *Client) Describe(ctx context.Context, name string) (Topic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err == nil {
		err = onlyResult(reply.Topics, func(t kmsg.MetadataResponseTopic) error { return kerr.ErrorForCode(t.ErrorCode) })
	}
	if err != nil {
		return Topic{}, fmt.Errorf("describe topic %s: %w", name, err)
	}
	return c.Described(name, reply.Topics[0])
}

// Described reads a topic from a Metadata reply that has no error for it.
func (c *Client) Described(name string, found kmsg.MetadataResponseTopic) (Topic, error) {
	count := len(found.Partitions)
	topic := Topic{Name: name, ID: found.TopicID, Leaders: make([]int32, count), epochs: make([]int32, count)}
	for _, p := range found.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Leaders) {
			return Topic{}, fmt.Errorf("describe topic %s: the broker lists partition %d of %d", name, p.Partition, len(topic.Leaders))
		}
		topic.Leaders[p.Partition], topic.epochs[p.Partition] = p.Leader, p.LeaderEpoch
	}
	c.LearnTopic(topic.ID, name)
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

// Configs gives the settings in force on a topic, defaults included.
func (c *Client) Configs(ctx context.Context, name string) (map[string]string, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err == nil {
		err = onlyResult(reply.Resources, func(r kmsg.DescribeConfigsResponseResource) error {
			return brokerError(r.ErrorCode, r.ErrorMessage)
		})
	}
	if err != nil {
		return nil, fmt.Errorf("read the settings of topic %s: %w", name, err)
	}
	configs := map[string]string{}
	for _, config := range reply.Resources[0].Configs {
		if config.Value != nil {
			configs[config.Name] = *config.Value
		}
	}
	return configs, nil
}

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
