package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
)

// TopicSpec is what the proxy needs of a topic that it owns.
type TopicSpec struct {
	Name string
	// Partitions may be 0, which takes the broker's default and accepts any count.
	Partitions int32
	// Require holds settings that are given to a new topic and demanded of an
	// existing one. Prefer holds those that are only given.
	Require, Prefer map[string]string
}

// CopySettings are for a topic that gets copies of another's records. Whatever
// that one took, this one must take too.
func CopySettings() map[string]string {
	const anyTime = "9223372036854775807"
	return map[string]string{
		"max.message.bytes": strconv.Itoa(MaxCopyBytes), "message.timestamp.type": "CreateTime",
		"message.timestamp.before.max.ms": anyTime, "message.timestamp.after.max.ms": anyTime,
	}
}

// MaxCopyBytes is the largest batch that a topic with CopySettings takes.
const MaxCopyBytes = 10 << 20

// MisfitError says why an existing topic cannot be used. The proxy never
// alters such a topic.
type MisfitError struct {
	Topic   string
	Reasons []string
}

func (e *MisfitError) Error() string {
	return fmt.Sprintf("topic %s exists but does not fit: %s; correct it on the broker, or have the proxy use another name",
		e.Topic, strings.Join(e.Reasons, "; "))
}

// EnsureTopic creates an owned topic if it is missing, and checks it either way.
// Any number of proxies may call it at once.
func (c *Client) EnsureTopic(ctx context.Context, spec TopicSpec) (Topic, error) {
	required := map[string]string{"unclean.leader.election.enable": "false"}
	maps.Copy(required, spec.Require)
	topic, err := c.describeOrCreate(ctx, spec.Name, func(create *kmsg.CreateTopicsRequestTopic) error {
		brokers, err := c.Discover(ctx)
		if err != nil {
			return err
		}
		if spec.Partitions > 0 {
			create.NumPartitions = spec.Partitions
		}
		create.ReplicationFactor = int16(min(len(brokers), 3))
		configs := map[string]string{
			// One replica may be down, where there is more than one.
			"min.insync.replicas": strconv.Itoa(max(int(create.ReplicationFactor)-1, 1)),
			// A broker-wide codec might be one that some clients cannot read.
			"compression.type": "producer",
		}
		maps.Copy(configs, spec.Prefer)
		maps.Copy(configs, required)
		for name, value := range configs {
			create.Configs = append(create.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
		}
		return nil
	})
	if err != nil {
		return Topic{}, err
	}
	var configs map[string]string
	err = WhileSettling(ctx, func() (err error) {
		configs, err = c.Configs(ctx, spec.Name)
		return err
	})
	if err != nil {
		return Topic{}, err
	}
	var reasons []string
	if spec.Partitions > 0 && int(spec.Partitions) != len(topic.Leaders) {
		reasons = append(reasons, fmt.Sprintf("it has %d partitions and needs %d", len(topic.Leaders), spec.Partitions))
	}
	for _, name := range slices.Sorted(maps.Keys(required)) {
		if got, reported := configs[name]; reported && !strings.EqualFold(got, required[name]) {
			reasons = append(reasons, fmt.Sprintf("%s is %s and must be %s", name, got, required[name]))
		}
	}
	if reasons != nil {
		return Topic{}, &MisfitError{Topic: spec.Name, Reasons: reasons}
	}
	return topic, nil
}

// EnsureSource creates a user's topic with the broker's defaults if it is missing.
func (c *Client) EnsureSource(ctx context.Context, name string) (Topic, error) {
	return c.describeOrCreate(ctx, name, func(*kmsg.CreateTopicsRequestTopic) error { return nil })
}

func (c *Client) describeOrCreate(ctx context.Context, name string, shape func(*kmsg.CreateTopicsRequestTopic) error) (Topic, error) {
	topic, err := c.Describe(ctx, name)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topic, err
	}
	create := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	if err := shape(&create); err != nil {
		return Topic{}, err
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{create}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err == nil {
		err = onlyResult(reply.Topics, func(t kmsg.CreateTopicsResponseTopic) error { return brokerError(t.ErrorCode, t.ErrorMessage) })
	}
	switch {
	case err == nil:
		c.logger.Info("created a topic", zap.String("topic", name))
	case !errors.Is(err, kerr.TopicAlreadyExists): // another proxy may have been first
		return Topic{}, fmt.Errorf("create topic %s: %w", name, err)
	}
	err = WhileSettling(ctx, func() (err error) {
		topic, err = c.Describe(ctx, name)
		return err
	})
	return topic, err
}
