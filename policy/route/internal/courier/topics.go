package courier

import (
	"context"
	"errors"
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
	maxTopics     = 4096
	factsLifetime = 10 * time.Second
	// absenceLifetime is how long records may still fail for a topic that has just been made.
	absenceLifetime = time.Second
	// defaultBatchBytes is Kafka's own limit, for a topic whose settings may not be read.
	defaultBatchBytes = 1 << 20
	maxBatchBytes     = 9 << 20
)

// Topics remembers what the routes of one proxy have learned of their Kafka
// destinations. It is safe for any goroutine.
type Topics struct {
	cluster *kafka.Client
	// create makes a missing topic, unless it is a source that someone has deleted.
	create func(ctx context.Context, name string) (kafka.Topic, error)

	mu    sync.Mutex
	known map[string]facts
}

// facts is a topic at one moment.
type facts struct {
	kafka.Topic
	maxBytes  int32
	compacted bool
	// missing says why there is no topic to write to.
	missing error
	at      time.Time
}

// hold reports whether the facts may be used now, after a doubt at the other time.
func (f *facts) hold(now, doubted time.Time) bool {
	lifetime := factsLifetime
	if f.missing != nil {
		lifetime = absenceLifetime
	}
	return !f.at.Before(doubted) && now.Sub(f.at) < lifetime
}

// NewTopics does no I/O.
func NewTopics(c *kafka.Client, create func(ctx context.Context, name string) (kafka.Topic, error)) *Topics {
	return &Topics{cluster: c, create: create, known: map[string]facts{}}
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

// learn asks the cluster, unless what is known of the topic holds. It makes
// a missing one if it is to, and otherwise leaves that to the brokers' setting.
func (t *Topics) learn(ctx context.Context, name string, create bool, now, doubted time.Time) (f facts, err error) {
	t.mu.Lock()
	f = t.known[name]
	t.mu.Unlock()
	if f.hold(now, doubted) {
		return f, nil
	}
	f = facts{at: time.Now(), maxBytes: defaultBatchBytes}
	if create {
		f.Topic, err = t.create(ctx, name)
	} else if f.Topic, err = t.cluster.Describe(ctx, name); errors.Is(err, kerr.UnknownTopicOrPartition) {
		f.Topic, err = t.awaitCreation(ctx, name)
	}
	if err == nil {
		err = t.readSettings(ctx, &f)
	}
	if _, deleted := errors.AsType[*job.DeletedSourceError](err); deleted || isTopicFault(err) {
		f.missing, f.at = err, time.Now() // the wait for it may have been long
	} else if err != nil {
		return f, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.known) >= maxTopics {
		clear(t.known)
	}
	t.known[name] = f
	return f, nil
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
		described, _ := t.cluster.Admin().DescribeBrokerConfigs(ctx, id)
		for _, broker := range described {
			for _, config := range broker.Configs {
				if config.Key == "auto.create.topics.enable" {
					return config.MaybeValue() != "false"
				}
			}
		}
		break
	}
	return true
}

func (t *Topics) readSettings(ctx context.Context, f *facts) error {
	var settings map[string]string
	err := kafka.WhileSettling(ctx, func() (err error) {
		settings, err = t.cluster.Configs(ctx, f.Name)
		return err
	})
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil
	}
	if limit, err := strconv.ParseInt(settings["max.message.bytes"], 10, 32); err == nil {
		f.maxBytes = int32(min(limit, maxBatchBytes))
	}
	f.compacted = strings.Contains(settings["cleanup.policy"], "compact")
	return err
}
