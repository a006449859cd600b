package directory

import (
	"cmp"
	"context"
	"slices"

	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
)

func (g *Group) prepare(ctx context.Context, change registry.Change) error {
	for _, driver := range g.dir.Registry.Drivers {
		if err := driver.Prepare(ctx, g.Group, change); err != nil {
			return err
		}
	}
	return nil
}

// Create has the group listed. A rule, if there is one, gives it its type.
func (g *Group) Create(ctx context.Context, rule *subscriptions.Rule) error {
	shared := g.dir.Registry
	if rule == nil {
		return shared.Bindings.Create(ctx, g.Name)
	}
	if err := g.Kafka.RefuseNonConsumer(g.Name, "it cannot have a subscription type"); err != nil {
		return err
	}
	if g.Driver != shared.DriverOf(rule) && len(g.Kafka.Members) > 0 && !shared.Catalog.Configured(g.Name) {
		return groups.Refuse(groups.Conflict, "the group %q would turn into a queue, or cease to be one, and its members would read another topic; stop them first", g.Name)
	}
	return shared.Catalog.Define(ctx, *rule, func(rule subscriptions.Rule) error {
		return g.prepare(ctx, registry.Change{Kind: registry.Define, Rule: &rule})
	})
}

// Delete removes a group with its offsets, its bindings, its pause, a type that it was given
// at run time, and what the drivers have of it. If that holds records, only with discard.
func (g *Group) Delete(ctx context.Context, discard bool) error {
	err := g.prepare(ctx, registry.Change{Kind: registry.Delete})
	if err == nil && len(g.Members) > 0 {
		err = groups.Refuse(groups.Conflict, "the group %q has members; stop them first", g.Name)
	}
	if err == nil && !discard {
		err = g.prepare(ctx, registry.Change{Kind: registry.DeleteIfEmpty})
	}
	shared := g.dir.Registry
	steps := []func(context.Context, string) error{shared.Bindings.Delete, shared.Catalog.Undefine, func(ctx context.Context, _ string) error { return g.Resume(ctx) }}
	for _, driver := range shared.Drivers {
		steps = append(steps, driver.Delete)
	}
	for _, step := range steps {
		if err == nil {
			err = step(ctx, g.Name)
		}
	}
	return err
}

// notShare refuses what needs committed offsets, which a share group does not have.
func (g *Group) notShare() error {
	if g.Kafka.Protocol != groups.Share {
		return nil
	}
	return g.Kafka.RefuseNonConsumer(g.Name, "only Kafka's kafka-share-groups can change its place")
}

// checkMove refuses a change of offsets that the group's members would not follow.
func (g *Group) checkMove(dryRun bool) error {
	if err := g.notShare(); err != nil || dryRun || len(g.Kafka.Members) == 0 {
		return err
	}
	return g.Kafka.RefuseNonConsumer(g.Name, "its offsets can be moved only once its members have stopped")
}

// Pause keeps records from the group's members until Resume.
func (g *Group) Pause(ctx context.Context) error {
	if err := g.Kafka.RefuseNonConsumer(g.Name, "it cannot be paused"); err != nil {
		return err
	}
	return g.Driver.Pause(ctx, g.Name)
}

// Resume ends a pause.
func (g *Group) Resume(ctx context.Context) error { return pauses.Resume(ctx, g.dir.Control, g.Name) }

// Bind holds the group's position in a topic.
func (g *Group) Bind(ctx context.Context, topic string, from groups.Target) error {
	if err := cmp.Or(g.notShare(), g.prepare(ctx, registry.Change{Kind: registry.Bind})); err != nil {
		return err
	}
	return g.dir.Registry.Bindings.Bind(ctx, g.Name, topic, from)
}

// Unbind forgets the group's position in a topic.
func (g *Group) Unbind(ctx context.Context, topic string) error {
	if err := cmp.Or(g.notShare(), g.prepare(ctx, registry.Change{Kind: registry.Unbind})); err != nil {
		return err
	}
	if !slices.Contains(g.Kafka.Bound, topic) && g.Kafka.Offsets[topic] == nil {
		return groups.Refuse(groups.Missing, "the group %q has no place in %s", g.Name, topic)
	}
	if len(g.Members) > len(g.Kafka.Members) {
		return groups.Refuse(groups.Conflict, "the group %q has a consumer over HTTP, or one that waits outside it; have it leave first", g.Name)
	}
	return g.dir.Registry.Bindings.Unbind(ctx, g.Name, topic)
}

// chosen gives the one topic that a call names, or else all of the group's.
func (g *Group) chosen(topic string, byPartition bool) ([]string, error) {
	switch {
	case topic != "":
		return []string{topic}, nil
	case len(g.Consumed) == 0:
		return nil, groups.Refuse(groups.Invalid, "the group %q has no topic yet; name one", g.Name)
	case byPartition && len(g.Consumed) > 1:
		return nil, groups.Refuse(groups.Invalid, "the group %q has several topics; name the one that the partitions are of", g.Name)
	}
	return g.Consumed, nil
}

// Reset moves the group, in all of its topics if none is named.
func (g *Group) Reset(ctx context.Context, topic string, partitions []int32, to groups.Target, dryRun bool) ([]groups.Move, error) {
	topics, err := g.chosen(topic, partitions != nil)
	if err = cmp.Or(g.checkMove(dryRun), g.prepare(ctx, registry.Change{Kind: registry.Reset, Topic: topic}), err); err != nil {
		return nil, err
	}
	return g.Driver.Move(ctx, g.Name, groups.Reset(g.dir.Cluster, to, topics, partitions), dryRun)
}

// Skip moves the group past one record.
func (g *Group) Skip(ctx context.Context, topic string, partition *int32, offset *int64) ([]groups.Move, error) {
	topics, err := g.chosen(topic, partition != nil)
	if err = cmp.Or(g.checkMove(false), g.prepare(ctx, registry.Change{Kind: registry.Skip}), err); err != nil {
		return nil, err
	}
	return g.Driver.Move(ctx, g.Name, groups.Skip(g.dir.Cluster, groups.SkipTarget{Topics: topics, Partition: partition, Offset: offset}), false)
}

// Leave removes a consumer over HTTP, and reports whether it was a member.
func (g *Group) Leave(ctx context.Context, consumer string) (bool, error) {
	for _, driver := range g.dir.Registry.Drivers {
		if left, err := driver.Leave(ctx, g.Name, consumer); left || err != nil {
			return left, err
		}
	}
	return false, nil
}
