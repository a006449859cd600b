package subscription

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/testkit"
)

const otherTopic = "refunds"

// caller is a consumer over HTTP.
type caller struct {
	*site
	t     *testing.T
	kafka *kfake.Cluster
	// held has the ids of its last batch, by topic.
	held map[string]string
}

// newCaller holds a batch with one record from each of two topics.
func newCaller(t *testing.T) *caller {
	t.Parallel()
	kafka := newKafka(t, kfake.SeedTopics(1, otherTopic))
	c := &caller{site: newSite(t, kafka, subscriptions.Config{{Group: group, Type: subscriptions.Exclusive, AckTimeout: time.Hour}}), t: t, kafka: kafka}
	client := testkit.Client(t, kafka.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	expect(t, "produce", client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: topic}, &kgo.Record{Topic: otherTopic}).FirstErr(), nil)
	c.pull(topic, otherTopic)
	return c
}

func (c *caller) pull(want ...string) {
	c.t.Helper()
	messages, err := c.pulls.Pull(testkit.Context(c.t), group, c.catalog.Rule(group), groups.Pull{Consumer: "c", Topics: []string{topic, otherTopic}, Count: 2, Show: groups.ShowAll})
	expect(c.t, "pull", err, nil)
	c.held = map[string]string{}
	for _, message := range messages {
		c.held[message.Topic] = message.ID
	}
	if len(messages) != len(want) || slices.ContainsFunc(want, func(name string) bool { return c.held[name] == "" }) {
		c.t.Fatalf("the batch has %v, want a record from each of %v", c.held, want)
	}
}

func (c *caller) ack(name string) {
	c.t.Helper()
	_, err := c.pulls.Acknowledge(testkit.Context(c.t), group, groups.Ack, []string{c.held[name]})
	expect(c.t, "ack", err, nil)
	if offsets, err := c.pulls.Bindings.Offsets(testkit.Context(c.t), group); err != nil || offsets[name][0] != 1 {
		c.t.Fatalf("the group's offsets are %v (%v)", offsets, err)
	}
}

func TestABatchIsRepeatedWithoutItsDeletedTopic(t *testing.T) {
	c := newCaller(t)
	expect(t, "delete", c.kafka.DeleteTopic(otherTopic), nil)
	c.pull(topic)
	c.ack(topic)
	c.pull()
}

func TestAnAckIsCommittedThoughAnotherTopicOfItsBatchIsDeleted(t *testing.T) {
	c := newCaller(t)
	expect(t, "delete", c.kafka.DeleteTopic(otherTopic), nil)
	c.ack(topic)
}

func TestRecordsOfATopicThatOnlySeemedGoneComeAgain(t *testing.T) {
	c := newCaller(t)
	lag := c.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: otherTopic, Err: kerr.UnknownTopicOrPartition, Count: -1})
	c.pull(topic)
	lag.Remove()
	c.ack(topic)
	c.pull(otherTopic)
}
