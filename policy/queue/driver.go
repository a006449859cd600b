package queue

import (
	"context"
	"errors"
	"slices"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

// driver serves the types shared and key_shared.
type driver struct{ m *manager }

// Inspect puts a queue's source in place of its own topics, which only copy that. Those outlast its rule.
func (d driver) Inspect(g *registry.Group) {
	var source, queueTopic string
	if g.Rule.IsQueue() {
		source, queueTopic, g.Consumed = g.Rule.Source, g.Rule.QueueTopic, []string{g.Rule.Source}
	} else if began := d.creationOf(g.Name); began != nil {
		source, queueTopic = began.Source, began.QueueTopic
	} else {
		return
	}
	g.Queue = registry.Queue{Source: source, Topic: queueTopic, DeadLetters: stored.DeadLetterTopic(queueTopic)}
	own := append(g.Queue.Topics(), source)
	g.Exists, g.Topics = true, append(slices.DeleteFunc(g.Topics, func(topic string) bool { return slices.Contains(own, topic) }), source)
}

func (d driver) creationOf(group string) *lifecycle.Creation {
	began, _ := lifecycle.Creations().Get(d.m.host.Control.State(), group)
	return began
}

func (d driver) Prepare(ctx context.Context, g *registry.Group, change registry.Change) error {
	refuse := func(instead string) error {
		return groups.Refuse(groups.Conflict, "the group %q is a queue: %s", g.Name, instead)
	}
	switch kind := change.Kind; {
	case kind == registry.Define && change.Rule.IsQueue():
		return d.create(ctx, g, *change.Rule)
	case kind == registry.DeleteIfEmpty:
		return d.checkEmpty(ctx, g.Name)
	case !g.Rule.IsQueue():
	case kind == registry.Bind:
		return refuse("it reads its source alone, and keeps its place there by itself")
	case kind == registry.Unbind:
		return refuse("delete it to give up its place")
	case kind == registry.Skip:
		return refuse("no record blocks it, and a consumer can reject one")
	case kind == registry.Reset && change.Topic != "" && change.Topic != g.Rule.Source:
		return groups.Refuse(groups.Invalid, "a queue's place is in its source, which is %s", g.Rule.Source)
	case kind == registry.Delete && d.m.shared.Catalog.Configured(g.Name):
		return groups.Refuse(groups.Conflict, "the queue %q is in the config file; take it out there first", g.Name)
	}
	return nil
}

func (d driver) create(ctx context.Context, g *registry.Group, rule subscriptions.Rule) error {
	if err := g.Allow(append(outputs(rule), rule.Source)...); err != nil {
		return err
	}
	if own := d.m.host.Cluster; d.creationOf(g.Name) == nil && slices.ContainsFunc(outputs(rule), own.Owns) || own.Internal(rule.Source) || own.Internal(rule.QueueTopic) {
		return groups.Refuse(groups.Conflict, "a topic of this subscription belongs to another part of penstock; choose another source or queue_topic")
	}
	err := d.m.lifecycle.Create(ctx, rule)
	if mismatch, ok := errors.AsType[*kafka.SpecMismatchError](err); ok {
		return groups.Refuse(groups.Conflict, "%v", mismatch)
	}
	return err
}

func (d driver) checkEmpty(ctx context.Context, group string) error {
	began, err := lifecycle.Creations().Get(d.m.host.Control.State(), group)
	if began == nil {
		return err
	}
	if q := d.m.find(group); q != nil {
		return q.client.CheckEmpty(ctx)
	}
	return d.m.clients.New(group, began.Source, began.QueueTopic).CheckEmpty(ctx)
}

func (d driver) Delete(ctx context.Context, group string) error {
	return d.m.lifecycle.Delete(ctx, group)
}

// Leave finds nobody, since a queue's consumers over HTTP are not members.
func (driver) Leave(context.Context, string, string) (bool, error) { return false, nil }

// Status takes in all that was acknowledged before the call, if the dispatcher answers. Its partitions are the source's.
func (d driver) Status(ctx context.Context, g *registry.Group) (registry.Status, error) {
	c, err := d.m.clientOf(g.Name)
	if err != nil {
		return registry.Status{}, err
	}
	state, err := c.Current(ctx)
	if err != nil {
		return registry.Status{}, err
	}
	return c.Status(ctx, state, true)
}

// Pause leaves the members their lanes. The dispatcher sends them nothing more.
func (d driver) Pause(ctx context.Context, group string) error {
	return pauses.Edit(ctx, d.m.host.Control, group, func(control.ProxyID, *pauses.Pause) (*pauses.Pause, error) {
		return &pauses.Pause{Phase: pauses.Revoking, UntilResume: true}, nil
	})
}

func (d driver) Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) ([]groups.Move, error) {
	c, err := d.m.clientOf(group)
	if err != nil {
		return nil, err
	}
	return c.Move(ctx, plan, dryRun)
}

func (d driver) Pull(ctx context.Context, g *registry.Group, pull groups.Pull) ([]groups.Message, error) {
	if pull.Topics != nil && !slices.Equal(pull.Topics, g.Consumed) {
		return nil, groups.Refuse(groups.Invalid, "a queue has the records of its source; leave topics out")
	}
	c, err := d.m.clientOf(g.Name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(d.m.draining, func() { cancel(client.ErrStopping) })()
	return c.Pull(ctx, pull)
}

func (d driver) Acknowledge(ctx context.Context, g *registry.Group, ack groups.AckType, ids []string, reason string) ([]string, error) {
	c, err := d.m.clientOf(g.Name)
	if err != nil {
		return nil, err
	}
	return c.Acknowledge(ctx, ack, ids, reason)
}
