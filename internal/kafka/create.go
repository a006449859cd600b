package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
)

const (
	// A KRaft controller takes 10,000 metadata records from one request: one for each topic, partition and setting.
	maxCreationRecords = 5000
	// assumedPartitions stands for the broker's default in that count.
	assumedPartitions = 50
)

// creator makes topics in bulk.
type creator struct {
	defaults atomic.Pointer[TopicDefaults]
	rounds   bulk[*newTopic, creation]

	// mu lets one round run at a time, so that the next knows what it learned.
	mu          sync.Mutex
	substitutes substitutes
}

// newTopic is a topic that a caller found missing.
type newTopic struct {
	TopicSpec
	// owned is false for a user's topic, which gets the broker's defaults.
	owned        bool
	validateOnly bool
}

// creation is what became of a newTopic.
type creation struct {
	adjustments []string
	err         error
}

func (c *Client) create(ctx context.Context, topic *newTopic) creation {
	outcomes, err := c.creator.rounds.get(ctx, topic)
	outcome := outcomes[topic]
	if err = cmp.Or(outcome.err, err); err != nil {
		outcome.err = fmt.Errorf("create topic %s: %w", topic.Name, err)
	}
	return outcome
}

// topicPlan is a newTopic with all that the config and the cluster's size add to it.
type topicPlan struct {
	*newTopic
	replicas int
	// required settings are sent as they are. The preferred ones give way to the cluster's rules.
	required, preferred map[string]string
	// alone keeps the topic out of others' requests, which a policy may refuse whole.
	alone bool
}

func planTopic(topic *newTopic, defaults TopicDefaults, replicas int) topicPlan {
	p := topicPlan{newTopic: topic, replicas: cmp.Or(defaults.ReplicationFactor, -1), required: map[string]string{}, preferred: map[string]string{}}
	if topic.owned {
		p.replicas = replicas
		p.preferred[minInSync], p.preferred[uncleanElection] = strconv.Itoa(defaults.inSync(replicas)), "false"
		p.preferred["compression.type"] = "producer" // a broker-wide codec might be one that some clients cannot read
	}
	maps.Copy(p.preferred, topic.Prefer)
	maps.Copy(p.required, defaults.Configs)
	maps.Copy(p.required, topic.Require)
	for name := range p.required {
		delete(p.preferred, name)
	}
	return p
}

// request has the required settings, and those given.
func (p topicPlan) request(more map[string]string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: p.Name, NumPartitions: cmp.Or(p.Partitions, -1), ReplicationFactor: int16(p.replicas)}
	configs := map[string]string{}
	maps.Copy(configs, more)
	maps.Copy(configs, p.required)
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(configs[name])})
	}
	return topic
}

func (c *Client) createAll(ctx context.Context, topics []*newTopic) (map[*newTopic]creation, error) {
	c.creator.mu.Lock()
	defer c.creator.mu.Unlock()
	defaults, outcomes := c.topicDefaults(), map[*newTopic]creation{}
	var (
		replicas int
		shortage error
		plans    []topicPlan
	)
	if i := slices.IndexFunc(topics, func(t *newTopic) bool { return t.owned }); i >= 0 {
		replicas, shortage = c.replicasForNew(ctx, defaults, topics[i].Name)
	}
	for _, topic := range topics {
		if topic.owned && shortage != nil {
			outcomes[topic] = creation{err: shortage}
		} else {
			plans = append(plans, planTopic(topic, defaults, replicas))
		}
	}
	for len(plans) > 0 {
		var batch []topicPlan
		batch, plans = nextCreations(plans)
		plans = append(plans, c.createBatch(ctx, batch, outcomes)...)
	}
	return outcomes, nil
}

// nextCreations takes what fits in one request, which may name a topic only once.
func nextCreations(plans []topicPlan) (batch, rest []topicPlan) {
	records, named := 0, map[string]bool{}
	for _, p := range plans {
		size := 1 + int(cmp.Or(p.Partitions, assumedPartitions)) + len(p.required) + len(p.preferred)
		if batch != nil && (records+size > maxCreationRecords || named[p.Name] || p.alone || batch[0].alone || p.validateOnly != batch[0].validateOnly) {
			rest = append(rest, p)
			continue
		}
		batch, records, named[p.Name] = append(batch, p), records+size, true
	}
	return batch, rest
}

// createBatch sends one request, and gives back the topics that are worth another with other settings.
func (c *Client) createBatch(ctx context.Context, batch []topicPlan, outcomes map[*newTopic]creation) (again []topicPlan) {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.ValidateOnly = batch[0].validateOnly
	sent := make([]map[string]string, len(batch))
	for i, p := range batch {
		sent[i], _ = c.creator.substitutes.apply(p.preferred)
		request.Topics = append(request.Topics, p.request(sent[i]))
	}
	replies, failure := c.askToCreate(ctx, request)
	probed := map[string]error{} // by shape, since many topics have the same
	for i, p := range batch {
		reply := replies[p.Name]
		err := cmp.Or(failure, brokerError(reply.ErrorCode, reply.ErrorMessage))
		changed := func() bool {
			now, _ := c.creator.substitutes.apply(p.preferred)
			return !maps.Equal(now, sent[i])
		}
		if refusesSettings(err) && !changed() {
			shape := fmt.Sprint(p.required, p.preferred, err)
			if _, done := probed[shape]; !done {
				probed[shape] = c.learnSubstitutes(ctx, p)
			}
			p.alone = probed[shape] == nil && !changed() && len(batch) > 1
			err = cmp.Or(probed[shape], err)
		} else {
			p.alone = false
		}
		if refusesSettings(err) && (changed() || p.alone) && ctx.Err() == nil {
			again = append(again, p)
			continue
		}
		_, adjustments := c.creator.substitutes.apply(p.preferred)
		outcomes[p.newTopic] = creation{adjustments, c.concludeCreation(p, reply, err)}
	}
	return again
}

func (c *Client) concludeCreation(p topicPlan, reply kmsg.CreateTopicsResponseTopic, err error) error {
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists): // another proxy was first
		return nil
	case errors.Is(err, kerr.InvalidReplicationFactor) && p.replicas > 0:
		return fmt.Errorf("waiting for brokers to hold %d replicas; %s: %w", p.replicas, shortageRemedy, err)
	case refusesSettings(err):
		return fmt.Errorf("the cluster refuses it; change owned_topics or the cluster's policy, or create the topic yourself: %w", err)
	case err != nil:
		return err
	case !p.validateOnly:
		c.logger.Info("created a topic", zap.String("topic", p.Name))
		return nil
	}
	configs := map[string]string{}
	for _, config := range reply.Configs {
		if config.Value != nil {
			configs[config.Name] = *config.Value
		}
	}
	if reasons := p.unmet(configs); reasons != nil {
		return fmt.Errorf("the cluster would give it settings that do not fit: %s", strings.Join(reasons, "; "))
	}
	return nil
}

func (c *Client) askToCreate(ctx context.Context, request *kmsg.CreateTopicsRequest) (map[string]kmsg.CreateTopicsResponseTopic, error) {
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, err
	}
	if len(reply.Topics) != len(request.Topics) {
		return nil, fmt.Errorf("the broker gave %d results for %d topics", len(reply.Topics), len(request.Topics))
	}
	byName := make(map[string]kmsg.CreateTopicsResponseTopic, len(reply.Topics))
	for _, topic := range reply.Topics {
		byName[topic.Topic] = topic
	}
	return byName, nil
}

// validateTopic asks whether a topic could be created, and gives the broker's refusal as the error.
func (c *Client) validateTopic(ctx context.Context, topic kmsg.CreateTopicsRequestTopic) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.ValidateOnly, request.Topics = true, []kmsg.CreateTopicsRequestTopic{topic}
	replies, err := c.askToCreate(ctx, request)
	return cmp.Or(err, brokerError(replies[topic.Topic].ErrorCode, replies[topic.Topic].ErrorMessage))
}
