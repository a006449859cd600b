package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// TopicSpec is what the proxy needs of a topic that it owns.
type TopicSpec struct {
	Name string
	// Partitions may be 0, which takes the broker's default and accepts any count.
	Partitions int32
	// Require holds settings that are given to a new topic and demanded of an
	// existing one. Prefer holds those that are only given, as far as the
	// cluster and owned_topics allow.
	Require, Prefer map[string]string
}

// CopySettings are for a topic that gets copies of another's records. Whatever
// that one took, this one must take too.
func CopySettings() map[string]string {
	const anyTime = "9223372036854775807"
	return map[string]string{
		maxMessageBytes: strconv.Itoa(MaxCopyBytes), "message.timestamp.type": "CreateTime",
		"message.timestamp.before.max.ms": anyTime, "message.timestamp.after.max.ms": anyTime,
	}
}

// ErrorsTopicSpec is for a topic that gets the records which a job cannot use.
func ErrorsTopicSpec(name string) TopicSpec {
	return TopicSpec{Name: name, Partitions: 1, Require: map[string]string{"cleanup.policy": "delete"}, Prefer: CopySettings()}
}

// MaxCopyBytes is the largest batch that CopySettings asks for. A cluster may allow less.
const MaxCopyBytes = 10 << 20

// SpecMismatchError says why an existing topic cannot be used. The proxy never
// alters such a topic.
type SpecMismatchError struct {
	Topic   string
	Reasons []string
}

func (e *SpecMismatchError) Error() string {
	return fmt.Sprintf("topic %s exists but does not fit: %s; correct it on the broker, or have the proxy use another name",
		e.Topic, strings.Join(e.Reasons, "; "))
}

const uncleanElection = "unclean.leader.election.enable"

// EnsureTopic creates an owned topic if it is missing, and checks it either way.
// Any number of proxies may call it at once, and calls that overlap share requests.
func (c *Client) EnsureTopic(ctx context.Context, spec TopicSpec) (Topic, error) {
	topic, err := c.describeOrCreate(ctx, &newTopic{TopicSpec: spec, owned: true})
	if err == nil {
		err = c.checkSpec(ctx, spec, topic)
	}
	if err != nil {
		return Topic{}, err
	}
	return topic, nil
}

// EnsureSource creates a user's topic if it is missing, with the broker's defaults for
// all that owned_topics leaves open. Never call it for a topic that has been read before:
// whoever deleted that one may be about to make it again, and should not lose the race.
func (c *Client) EnsureSource(ctx context.Context, name string) (Topic, error) {
	return c.describeOrCreate(ctx, &newTopic{TopicSpec: TopicSpec{Name: name}})
}

// CheckTopic is EnsureTopic that changes nothing. For a missing topic, it lists the
// settings that would have to give way to the cluster's rules.
func (c *Client) CheckTopic(ctx context.Context, spec TopicSpec) (adjustments []string, _ error) {
	topic, err := c.Describe(ctx, spec.Name)
	if err == nil {
		return nil, c.checkSpec(ctx, spec, topic)
	} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, err
	}
	outcome := c.create(ctx, &newTopic{TopicSpec: spec, owned: true, validateOnly: true})
	return outcome.adjustments, outcome.err
}

func (c *Client) checkSpec(ctx context.Context, spec TopicSpec, topic Topic) error {
	configs, err := c.SettledConfigs(ctx, spec.Name)
	if err != nil {
		return err
	}
	var reasons []string
	if spec.Partitions > 0 && int(spec.Partitions) != len(topic.Leaders) {
		reasons = append(reasons, fmt.Sprintf("it has %d partitions and needs %d", len(topic.Leaders), spec.Partitions))
	}
	if reasons = append(reasons, spec.unmet(configs)...); reasons != nil {
		return &SpecMismatchError{Topic: spec.Name, Reasons: reasons}
	}
	return nil
}

// unmet lists the requirements that a topic with these settings would break.
func (s TopicSpec) unmet(configs map[string]string) (reasons []string) {
	required := map[string]string{uncleanElection: "false"}
	maps.Copy(required, s.Require)
	for _, name := range slices.Sorted(maps.Keys(required)) {
		if got, reported := configs[name]; reported && !strings.EqualFold(got, required[name]) {
			reasons = append(reasons, fmt.Sprintf("%s is %s and must be %s", name, got, required[name]))
		}
	}
	return reasons
}

func (c *Client) describeOrCreate(ctx context.Context, wanted *newTopic) (Topic, error) {
	topic, err := c.Describe(ctx, wanted.Name)
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topic, err
	}
	if err := c.create(ctx, wanted).err; err != nil {
		return Topic{}, err
	}
	// Brokers that are making thousands of partitions take a while to list a new one.
	began := time.Now()
	for range Backoff().Attempts(ctx) {
		if topic, err = c.Describe(ctx, wanted.Name); !kerr.IsRetriable(err) || time.Since(began) > bulkTimeout {
			break
		}
	}
	return topic, err
}
