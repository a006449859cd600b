package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/gate/copies"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

const (
	maxLanes    = 1024
	maxInFlight = 100_000
	maxRetries  = 50
	// maxQueueTopic leaves room for the names that are made from it.
	maxQueueTopic = 160
)

// settings has no key of its own: queues are among the subscriptions.
type settings struct{ rules subscriptions.Config }

func (s *settings) Validate(config *feature.Config) error {
	s.rules = feature.Find[subscriptions.Source](config.Settings).Subscriptions()
	return setting.Under(validateQueues(s.rules), "subscriptions")
}

// validateQueues fills in the defaults in place, where the fingerprint and the catalog find them.
func validateQueues(rules subscriptions.Config) error {
	for i := range rules {
		if !rules[i].IsQueue() {
			continue
		}
		if err := validateQueue(&rules[i], rules[:i]); err != nil {
			return setting.Under(err, i)
		}
	}
	return nil
}

func validateQueue(r *subscriptions.Rule, earlier subscriptions.Config) error {
	if r.Group.IsGlob() {
		return setting.Invalid("group", "a %s subscription has topics of its own, so name one group and no glob", r.Type)
	}
	r.AckTimeout, r.Backoff = cmp.Or(r.AckTimeout, 5*time.Minute), cmp.Or(r.Backoff, 5*time.Second)
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(15*time.Minute, r.Backoff))
	r.Lanes, r.MaxInFlight, r.MaxRetries = cmp.Or(r.Lanes, 64), cmp.Or(r.MaxInFlight, 1000), cmp.Or(r.MaxRetries, new(5))
	switch {
	case r.Lanes < 1 || r.Lanes > maxLanes:
		return setting.Invalid("lanes", "use 1 to %d", maxLanes)
	case r.MaxInFlight < 1 || r.MaxInFlight > maxInFlight:
		return setting.Invalid("max_in_flight", "use 1 to %d", maxInFlight)
	case *r.MaxRetries < 0 || *r.MaxRetries > maxRetries:
		return setting.Invalid("max_retries", "use 0 to %d", maxRetries)
	case r.Backoff < 0:
		return setting.Invalid("backoff", "must be more than zero")
	case r.MaxBackoff < r.Backoff:
		return setting.Invalid("max_backoff", "must be at least backoff, which is %v", r.Backoff)
	}
	return cmp.Or(setting.Choose("start", &r.Start, subscriptions.Latest, subscriptions.Earliest), validateTopics(r, earlier))
}

func validateTopics(r *subscriptions.Rule, others subscriptions.Config) error {
	if err := setting.CheckTopic("source", r.Source); err != nil {
		return err
	}
	if r.QueueTopic == "" {
		if r.QueueTopic = r.Source + "." + string(r.Group); setting.CheckTopic("", r.QueueTopic) != nil {
			return setting.Invalid("group", "%q cannot be part of a topic name; set queue_topic", r.Group)
		}
	}
	if err := setting.CheckTopic("queue_topic", r.QueueTopic); err != nil {
		return err
	}
	if len(r.QueueTopic) > maxQueueTopic {
		return setting.Invalid("queue_topic", "%q has more than %d characters; set a shorter one", r.QueueTopic, maxQueueTopic)
	}
	if slices.Contains(outputs(*r), r.Source) {
		return setting.Invalid("source", "the subscription would feed itself; give queue_topic another name")
	}
	for _, other := range others {
		if !other.IsQueue() {
			continue
		}
		for _, topic := range outputs(other) {
			if slices.Contains(outputs(*r), topic) {
				return setting.Invalid("queue_topic", "the topic %s belongs to the subscription %q; set another", topic, other.Group)
			}
		}
		if other.Source == r.QueueTopic || r.Source == other.QueueTopic {
			return setting.Invalid("source", "a queue topic cannot be a source, as it would be between this subscription and %q; read the first source instead", other.Group)
		}
	}
	return nil
}

// outputs lists the topics that a queue fills for clients to read.
func outputs(rule subscriptions.Rule) []string {
	return []string{rule.QueueTopic, stored.DeadLetterTopic(rule.QueueTopic)}
}

// QueueTopics lists those of the config's queues, which no filter may apply to.
func (s *settings) QueueTopics() []string { return queueTopics(s.rules.Queues()) }

func queueTopics(rules subscriptions.Config) (topics []string) {
	for _, rule := range rules {
		topics = append(topics, rule.QueueTopic)
	}
	return topics
}

func (s *settings) Policy() feature.Policy {
	policy := feature.Policy{Needs: s.needs}
	for i, rule := range s.rules {
		if !rule.IsQueue() {
			continue
		}
		policy.Governs = append(policy.Governs, control.Scope{Kind: control.ManagedOffsets, Pattern: rule.Group})
		for _, topic := range outputs(rule) {
			policy.Governs = append(policy.Governs, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(topic)})
			policy.Outputs = append(policy.Outputs, feature.Output{
				Topic: topic, From: []string{rule.Source}, Owner: "the queue " + string(rule.Group), Setting: []any{"subscriptions", i, "queue_topic"},
			})
		}
	}
	return policy
}

func (s *settings) needs(own *kafka.Client) feature.Needs {
	rules := s.rules.Queues()
	needs := feature.Needs{Copies: copiesOf(rules, own), Jobs: len(rules) > 0}
	for _, rule := range rules {
		topics := stored.TopicsOf(own, rule.Source, rule.QueueTopic)
		needs.AddTopics(lifecycle.Unlimited(), outputs(rule)...)
		needs.ACLs = slices.Concat(needs.ACLs, kafka.OwnedTopicACLs(topics.Keys), kafka.GroupACLs(string(rule.Group), kmsg.ACLOperationRead),
			kafka.SourceACLs(topics.Source), kafka.TopicACLs(topics.Source, kmsg.ACLOperationDescribeConfigs))
		for _, trimmed := range []string{topics.Queue, topics.Dead, topics.Log} {
			needs.ACLs = slices.Concat(needs.ACLs, kafka.OwnedTopicACLs(trimmed), kafka.TopicACLs(trimmed, kmsg.ACLOperationDelete))
		}
	}
	return needs
}

// copiesOf lists the topics that hold the records of some queues' sources, or their keys.
func copiesOf(rules subscriptions.Config, own *kafka.Client) (all []copies.Copy) {
	for _, rule := range rules {
		topics := stored.TopicsOf(own, rule.Source, rule.QueueTopic)
		all = append(all, copies.Of([]string{topics.Queue, topics.Dead, topics.Log, topics.Keys}, topics.Source)...)
	}
	return all
}
