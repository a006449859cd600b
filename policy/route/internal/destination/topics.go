// Package destination looks up the Kafka topics that routes write to, and picks each record's
// partition there. Topics is safe for any goroutine, and a Partitioner belongs to one.
package destination

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/job"
	"penstock/internal/kafka"
)

const (
	maxTopics    = 4096
	infoLifetime = 10 * time.Second
	// absenceLifetime is how long records may still fail for a topic that has just been made.
	absenceLifetime = time.Second
	// defaultBatchBytes is Kafka's own limit, for a topic whose settings may not be read.
	defaultBatchBytes = 1 << 20
	maxBatchBytes     = 9 << 20
)

// Topics caches the destinations of all of a proxy's routes.
type Topics struct {
	cluster *kafka.Client
	// create makes a missing topic, unless it is a source that someone has deleted.
	create func(ctx context.Context, name string) (kafka.Topic, error)

	mu    sync.Mutex
	known map[string]topicInfo
}

// topicInfo is a topic at one moment.
type topicInfo struct {
	kafka.Topic
	maxBytes  int32
	compacted bool
	// missing says why there is no topic to write to.
	missing error
	at      time.Time
}

// valid is false for what is too old, or was looked up before it was last invalidated.
func (info *topicInfo) valid(now, invalidated time.Time) bool {
	lifetime := infoLifetime
	if info.missing != nil {
		lifetime = absenceLifetime
	}
	return !info.at.Before(invalidated) && now.Sub(info.at) < lifetime
}

// IsTopicFault reports whether a broker's refusal is about a topic as a whole.
func IsTopicFault(err error) bool {
	return slices.ContainsFunc([]error{kerr.PolicyViolation, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID},
		func(target error) bool { return errors.Is(err, target) })
}

// NewTopics does no I/O.
func NewTopics(c *kafka.Client, create func(ctx context.Context, name string) (kafka.Topic, error)) *Topics {
	return &Topics{cluster: c, create: create, known: map[string]topicInfo{}}
}

// BatchBytes is the largest batch to write to a destination.
func (t *Topics) BatchBytes(topic string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.known[topic]; known.maxBytes > 0 {
		return int(known.maxBytes)
	}
	return defaultBatchBytes
}

// lookUp asks the cluster, unless the cached topic is valid. With create it makes
// a missing one, and otherwise leaves that to the brokers' setting.
func (t *Topics) lookUp(ctx context.Context, name string, create bool, now, invalidated time.Time) (info topicInfo, err error) {
	t.mu.Lock()
	info = t.known[name]
	t.mu.Unlock()
	if info.valid(now, invalidated) {
		return info, nil
	}
	info = topicInfo{at: time.Now(), maxBytes: defaultBatchBytes}
	if create {
		info.Topic, err = t.create(ctx, name)
	} else if info.Topic, err = t.cluster.Describe(ctx, name); errors.Is(err, kerr.UnknownTopicOrPartition) {
		info.Topic, err = t.awaitCreation(ctx, name)
	}
	if err == nil {
		err = t.readSettings(ctx, &info)
	}
	if _, deleted := errors.AsType[*job.DeletedSourceError](err); deleted || IsTopicFault(err) {
		info.missing, info.at = err, time.Now() // the wait for it may have been long
	} else if err != nil {
		return info, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.known) >= maxTopics {
		clear(t.known)
	}
	t.known[name] = info
	return info, nil
}

// awaitCreation asks for a topic as a producer does. A broker that will make it
// answers as one that will not, so only waiting tells them apart.
func (t *Topics) awaitCreation(ctx context.Context, name string) (topic kafka.Topic, err error) {
	if !t.brokersCreate(ctx) {
		return t.cluster.Describe(ctx, name)
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
	if _, err := request.RequestWith(ctx, t.cluster.Kafka()); err != nil {
		return topic, err
	}
	err = kafka.WhileSettling(ctx, func() (err error) {
		topic, err = t.cluster.Describe(ctx, name)
		return err
	})
	return topic, err
}

// brokersCreate spares the wait where the brokers say that they make no topics on demand.
func (t *Topics) brokersCreate(ctx context.Context) bool {
	brokers, _ := t.cluster.Discover(ctx)
	for id := range brokers {
		return t.cluster.BrokerConfig(ctx, id, "auto.create.topics.enable") != "false"
	}
	return true
}

func (t *Topics) readSettings(ctx context.Context, info *topicInfo) error {
	settings, err := t.cluster.SettledConfigs(ctx, info.Name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil
	}
	if limit, err := strconv.ParseInt(settings["max.message.bytes"], 10, 32); err == nil {
		info.maxBytes = int32(min(limit, maxBatchBytes))
	}
	info.compacted = strings.Contains(settings["cleanup.policy"], "compact")
	return err
}
