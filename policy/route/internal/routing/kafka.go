package routing

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

// Partitioning is how a record gets its partition.
type Partitioning string

// The ways of partitioning.
const (
	ByKey      Partitioning = "key"
	RoundRobin Partitioning = "round_robin"
	Explicit   Partitioning = "explicit"
	Exclusive  Partitioning = "exclusive"
)

// KafkaConfig is a destination in the cluster.
type KafkaConfig struct {
	Topic        field.Config      `yaml:"topic"`
	Allow        []setting.Pattern `yaml:"allow"`
	Partitioning Partitioning      `yaml:"partitioning"`
	Key          field.Config      `yaml:"key"`
	Partition    field.Config      `yaml:"partition"`
}

// Kafka is a compiled KafkaConfig.
type Kafka struct {
	Partitioning Partitioning
	// Calculated is false for a constant topic.
	Calculated bool

	topic          field.Target
	key, partition field.Field
	env            *Env
}

func (c *KafkaConfig) compile(env *Env) (*Kafka, error) {
	k := &Kafka{env: env, Calculated: c.Topic.Expr != ""}
	if c.Partition != (field.Config{}) {
		c.Partitioning = cmp.Or(c.Partitioning, Explicit)
	}
	var errs [4]error
	k.topic, errs[0] = c.Topic.CompileTarget("topic", c.Allow)
	k.key, errs[1] = c.Key.Compile("key")
	k.partition, errs[2] = c.Partition.Compile("partition")
	errs[3] = setting.Choose("partitioning", &c.Partitioning, ByKey, RoundRobin, Explicit, Exclusive)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	k.Partitioning = c.Partitioning
	for i, pattern := range c.Allow {
		if err := setting.CheckTopicPattern("", pattern); err != nil {
			return nil, setting.Under(fmt.Errorf("%q is neither a topic's name nor a glob of such names", pattern), "allow", i)
		}
	}
	if strings.HasPrefix(c.Key.Value, "/") {
		return nil, setting.Invalid("key", "%q would be the same for every record; write {expr: %s}", c.Key.Value, c.Key.Value)
	}
	if k.partition.IsSet() != (k.Partitioning == Explicit) {
		return nil, setting.Invalid("partitioning", "explicit needs a partition, and no other kind takes one")
	}
	if text, constant := k.partition.Constant(); constant {
		if _, err := parsePartition(text); err != nil {
			return nil, setting.Under(err, "partition")
		}
	}
	if topic, constant := k.topic.Constant(); constant {
		return k, k.check(topic)
	}
	return k, nil
}

// topics lists the names and globs that the destination may write to.
func (c *KafkaConfig) topics() []setting.Pattern {
	if c.Topic.Expr != "" {
		return c.Allow
	}
	return []setting.Pattern{setting.Pattern(c.Topic.Value)}
}

func (k *Kafka) check(topic string) error {
	switch err := setting.CheckTopic("topic", topic); {
	case err != nil:
		return err
	case k.env.claims[topic] != "":
		return setting.Invalid("topic", "%s is a claim topic; name %s, with partitioning: exclusive", topic, k.env.claims[topic])
	case kafka.IsReserved(topic) || k.env.owned[topic]:
		return setting.Invalid("topic", "%s belongs to Kafka or to Penstock, and no route may write to it", topic)
	case k.Partitioning == Exclusive && !k.env.Leases.LeasesPartitions(topic):
		return setting.Invalid("topic", "partitioning exclusive needs a lease on each partition; add '- topic: %s' under leases, enforced, with scope partition and a mode other than shared", topic)
	}
	return nil
}

func parsePartition(text string) (int32, error) {
	partition, err := strconv.ParseInt(text, 10, 32)
	if err != nil || partition < 0 {
		return 0, fmt.Errorf("the partition %.40q is not a whole number from 0 up", text)
	}
	return int32(partition), nil
}

// address makes the record to write. Its partition is set only if it is explicit.
func (k *Kafka) address(in *kgo.Record, fields *expr.Record) (_ *kgo.Record, err error) {
	out := &kgo.Record{Key: in.Key, Value: in.Value, Headers: in.Headers, Timestamp: in.Timestamp}
	if out.Topic, err = k.topic.Text(fields); err == nil && k.Calculated {
		err = k.check(out.Topic)
	}
	var text string
	if err == nil && k.key.IsSet() {
		text, err = k.key.Text(fields)
		out.Key = append([]byte{}, text...)
	}
	if err == nil && k.Partitioning == Explicit {
		if text, err = k.partition.Text(fields); err == nil {
			out.Partition, err = parsePartition(text)
		}
	}
	return out, err
}
