package desk

import (
	"cmp"
	"context"
	"slices"

	"penstock/internal/groups"
	"penstock/policy/subscription"
)

// Create has the group listed. A rule, if there is one, gives it its type.
func (g *Group) Create(ctx context.Context, rule *subscription.Rule) error {
	if rule == nil {
		return g.Groups.Create(ctx, g.name)
	}
	if err := g.found.RefuseForeign(g.name, "it cannot have a subscription type"); err != nil {
		return err
	}
	if g.isQueue() != rule.Type.IsQueue() && len(g.found.Members) > 0 && !g.Subscriptions.Configured(g.name) {
		return groups.Refuse(groups.Conflict, "the group %q would turn into a queue, or cease to be one, and its members would read another topic; stop them first", g.name)
	}
	return g.Subscriptions.Define(ctx, *rule, func(rule subscription.Rule) error {
		if !rule.Type.IsQueue() {
			return nil
		}
		if err := g.rights(append(rule.Writes(), rule.Source)...); err != nil {
			return err
		}
		if g.Queues.Remains(g.name) == nil && slices.ContainsFunc(rule.Writes(), g.Cluster.Owns) || g.Cluster.Internal(rule.Source) || g.Cluster.Internal(rule.QueueTopic) {
			return groups.Refuse(groups.Conflict, "a topic of this subscription belongs to another part of penstock; choose another source or queue_topic")
		}
		return g.Queues.Establish(ctx, rule)
	})
}

// Delete removes a group with its offsets, its bindings and a type that it was
// given at run time. A queue's topics go too; if they hold records, only with discard.
func (g *Group) Delete(ctx context.Context, discard bool) error {
	switch {
	case g.isQueue() && g.Subscriptions.Configured(g.name):
		return groups.Refuse(groups.Conflict, "the queue %q is in the config file; take it out there first", g.name)
	case len(g.members()) > 0:
		return groups.Refuse(groups.Conflict, "the group %q has members; stop them first", g.name)
	case !discard:
		if err := g.Queues.CheckEmpty(ctx, g.name); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context, string) error{g.Groups.Delete, g.Subscriptions.Forget, g.Queues.Delete} {
		if err := step(ctx, g.name); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) notQueue(instead string) error {
	if g.isQueue() {
		return groups.Refuse(groups.Conflict, "the group %q is a queue: %s", g.name, instead)
	}
	return nil
}

// notShare refuses what needs committed offsets, which a share group does not have.
func (g *Group) notShare() error {
	if g.found.Protocol != groups.Share {
		return nil
	}
	return g.found.RefuseForeign(g.name, "only Kafka's kafka-share-groups can change its place")
}

// checkMove refuses a change of offsets that the group's members would not follow.
func (g *Group) checkMove(dryRun bool) error {
	if err := g.notShare(); err != nil || dryRun || len(g.found.Members) == 0 {
		return err
	}
	return g.found.RefuseForeign(g.name, "its offsets can be moved only once its members have stopped")
}

// Pause takes the partitions from the group's members.
func (g *Group) Pause(ctx context.Context) error {
	if err := g.found.RefuseForeign(g.name, "it cannot be paused"); err != nil {
		return err
	}
	return g.Subscriptions.Pause(ctx, g.name)
}

// Resume ends a pause.
func (g *Group) Resume(ctx context.Context) error { return g.Subscriptions.Resume(ctx, g.name) }

// Bind holds the group's place in a topic.
func (g *Group) Bind(ctx context.Context, topic string, from groups.Target) error {
	if err := cmp.Or(g.notShare(), g.notQueue("it reads its source alone, and keeps its place there by itself")); err != nil {
		return err
	}
	return g.Groups.Bind(ctx, g.name, topic, from)
}

// Unbind forgets the group's place in a topic.
func (g *Group) Unbind(ctx context.Context, topic string) error {
	if err := cmp.Or(g.notShare(), g.notQueue("delete it to give up its place")); err != nil {
		return err
	}
	if !slices.Contains(g.found.Bound, topic) && g.found.Offsets[topic] == nil {
		return groups.Refuse(groups.Missing, "the group %q has no place in %s", g.name, topic)
	}
	if len(g.members()) > len(g.found.Members) {
		return groups.Refuse(groups.Conflict, "the group %q has a consumer over HTTP, or one that waits outside it; have it leave first", g.name)
	}
	return g.Groups.Unbind(ctx, g.name, topic)
}

// chosen gives the one topic that a call names, or else all of the group's.
func (g *Group) chosen(topic string, byPartition bool) ([]string, error) {
	topics := g.readTopics()
	switch {
	case g.isQueue() && topic != "" && topic != g.rule.Source:
		return nil, groups.Refuse(groups.Invalid, "a queue's place is in its source, which is %s", g.rule.Source)
	case topic != "":
		return []string{topic}, nil
	case len(topics) == 0:
		return nil, groups.Refuse(groups.Invalid, "the group %q has no topic yet; name one", g.name)
	case byPartition && len(topics) > 1:
		return nil, groups.Refuse(groups.Invalid, "the group %q has several topics; name the one that the partitions are of", g.name)
	}
	return topics, nil
}

// Reset moves the group, in all of its topics if none is named.
func (g *Group) Reset(ctx context.Context, topic string, partitions []int32, to groups.Target, dryRun bool) ([]groups.Move, error) {
	topics, err := g.chosen(topic, partitions != nil)
	if err = cmp.Or(g.checkMove(dryRun), err); err != nil {
		return nil, err
	}
	move := g.Subscriptions.Move
	if g.isQueue() {
		move = g.Queues.Move
	}
	return move(ctx, g.name, groups.Reset(g.Cluster, to, topics, partitions), dryRun)
}

// Skip moves the group past one record.
func (g *Group) Skip(ctx context.Context, topic string, partition *int32, offset *int64) ([]groups.Move, error) {
	if err := cmp.Or(g.checkMove(false), g.notQueue("no record blocks it, and a consumer can reject one")); err != nil {
		return nil, err
	}
	topics, err := g.chosen(topic, partition != nil)
	if err != nil {
		return nil, err
	}
	return g.Subscriptions.Move(ctx, g.name, groups.Skip(g.Cluster, groups.Blockage{Topics: topics, Partition: partition, Offset: offset}), false)
}

// Pull gives a consumer over HTTP its next batch.
func (g *Group) Pull(ctx context.Context, pull groups.Pull) ([]groups.Message, error) {
	if g.isQueue() {
		if pull.Topics != nil && !slices.Equal(pull.Topics, g.readTopics()) {
			return nil, groups.Refuse(groups.Invalid, "a queue has the records of its source; leave topics out")
		}
		return g.Queues.Pull(ctx, g.name, pull)
	}
	if err := g.found.RefuseForeign(g.name, "it cannot have a consumer over HTTP"); err != nil {
		return nil, err
	}
	if pull.Topics == nil {
		pull.Topics = g.topics()
	}
	return g.Subscriptions.Pull(ctx, g.name, pull)
}

// Settle takes a verdict on deliveries, and gives the ids that name none any more.
func (g *Group) Settle(ctx context.Context, verdict groups.Verdict, ids []string, reason string) ([]string, error) {
	switch {
	case g.isQueue():
		return g.Queues.Settle(ctx, g.name, verdict, ids, reason)
	case g.rule == nil:
		return nil, groups.Refuse(groups.Conflict, "the group %q has no type, so nothing was consumed from it over HTTP", g.name)
	}
	return g.Subscriptions.Settle(ctx, g.name, verdict, ids)
}
