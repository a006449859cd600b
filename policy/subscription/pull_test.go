package subscription

import (
	"context"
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

func TestAPullPassesABoundedRunOfHiddenRecordsAndCommitsPastIt(t *testing.T) {
	c := newCaller(t)
	c.ack(topic)
	c.ack(otherTopic)
	const hidden = 40
	client, large := testkit.Client(t, c.kafka.ListenAddrs(), kgo.RecordPartitioner(kgo.ManualPartitioner())), make([]byte, 900_000)
	for range hidden {
		expect(t, "produce", client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: topic, Value: large}).FirstErr(), nil)
	}
	expect(t, "produce", client.ProduceSync(testkit.Context(t), &kgo.Record{Topic: topic}).FirstErr(), nil)
	hideLarge := func(ctx context.Context, records []*kgo.Record, visit func(stored, shown *kgo.Record) bool) error {
		return groups.ShowAll(ctx, records, func(stored, shown *kgo.Record) bool {
			if stored.Value != nil {
				shown = nil
			}
			return visit(stored, shown)
		})
	}
	pull := func() (messages int, committed int64) {
		batch, err := c.pulls.Pull(testkit.Context(t), group, c.catalog.Rule(group), groups.Pull{Consumer: "c", Topics: []string{topic}, Count: 2, Show: hideLarge})
		expect(t, "pull", err, nil)
		offsets, err := c.pulls.Bindings.Offsets(testkit.Context(t), group)
		expect(t, "offsets", err, nil)
		return len(batch), offsets[topic][0]
	}
	if messages, committed := pull(); messages != 0 || committed < hidden/2 || committed > hidden {
		t.Errorf("the first batch has %d records, and the group is at %d", messages, committed)
	}
	if messages, committed := pull(); messages != 1 || committed != hidden+1 {
		t.Errorf("the second batch has %d records, and the group is at %d", messages, committed)
	}
}
