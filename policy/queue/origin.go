package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/stored"
	"penstock/policy/subscription"
)

// origin is how a queue began. It outlasts the queue's rule, so one that is taken
// out of the config and put back goes on from where it was.
type origin struct {
	ID         string  `json:"id"`
	Source     string  `json:"source"`
	QueueTopic string  `json:"queue_topic"`
	Lanes      int32   `json:"lanes"`
	SourceID   string  `json:"source_id"`
	Offsets    []int64 `json:"offsets"`
	// HandedOver is true if the group is no queue any more, and has its place in the source as offsets in Kafka.
	HandedOver bool `json:"handed_over,omitempty"`
}

// state is that of a queue that has yet to run.
func (o *origin) state() stored.State {
	return stored.State{
		Read: slices.Clone(o.Offsets), Unsent: slices.Clone(o.Offsets), Seen: slices.Clone(o.Offsets), Topics: map[string]string{o.Source: o.SourceID},
	}
}

func origins() control.Collection[origin] {
	return control.Collection[origin]{Prefix: "queue/origin/", Format: 1}
}

func (o *origin) admits(rule subscription.Rule) error {
	if o.Source == rule.Source && o.QueueTopic == rule.QueueTopic && o.Lanes == rule.Lanes {
		return nil
	}
	return groups.Refuse(groups.Conflict, "the subscription %q was made with source %s, queue_topic %s and %d lanes, and these cannot change; go back to them, or delete the group first",
		rule.Group, o.Source, o.QueueTopic, o.Lanes)
}

// Establish makes a queue's topics and fixes where it starts, unless that has been done.
func (m *Manager) Establish(ctx context.Context, rule subscription.Rule) error {
	_, err := m.establish(ctx, rule)
	if misfit, ok := errors.AsType[*kafka.SpecMismatchError](err); ok {
		return groups.Refuse(groups.Conflict, "%v", misfit)
	}
	return err
}

func (m *Manager) establish(ctx context.Context, rule subscription.Rule) (found *origin, err error) {
	group, topics := string(rule.Group), topicsOf(m.deps.Cluster, rule.Source, rule.QueueTopic)
	// The source comes first: what is written to it from now on belongs to the queue.
	made, err := m.newOrigin(ctx, rule)
	if err != nil {
		return nil, err
	}
	err = m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (command control.Command, err error) {
		if found, err = origins().Get(state, group); err == nil && found != nil {
			found.HandedOver = false
			return origins().Set(state, group, found), found.admits(rule)
		} else if err == nil {
			if found, err = m.claim(ctx, state, topics, *made); err != nil && !m.overtaken(ctx, group) {
				return command, err
			}
			return origins().Set(state, group, cmp.Or(found, made)), nil
		}
		return command, err
	})
	if err != nil {
		return nil, err
	}
	return found, m.ensureTopics(ctx, topics, rule.Lanes)
}

// overtaken reports whether another proxy has established the queue meanwhile.
func (m *Manager) overtaken(ctx context.Context, group string) bool {
	state, err := m.deps.Control.Sync(ctx)
	return err == nil && slices.Contains(origins().Names(state), group)
}

func (m *Manager) newOrigin(ctx context.Context, rule subscription.Rule) (*origin, error) {
	c, at := m.deps.Cluster, kafka.LastStable
	source, err := c.Describe(ctx, rule.Source)
	var offsets groups.Offsets
	if began, _ := origins().Get(m.deps.Control.State(), string(rule.Group)); err == nil && began == nil {
		err = kafka.WhileSettling(ctx, func() (err error) {
			offsets, err = m.deps.Groups.Offsets(ctx, string(rule.Group))
			return err
		})
	}
	// A group that has read the source has no offset in a partition that was empty then.
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && (rule.Start == subscription.Earliest || len(offsets[rule.Source]) > 0) {
		at = kafka.LogStart
		source, err = m.deps.Jobs.EnsureSource(ctx, rule.Source)
	}
	if err != nil {
		return nil, err
	}
	made := &origin{ID: rand.Text()[:12], Source: rule.Source, QueueTopic: rule.QueueTopic, Lanes: rule.Lanes, SourceID: source.HexID()}
	made.Offsets, err = c.Offsets(ctx, source, at)
	for partition, offset := range offsets[rule.Source] {
		if int(partition) < len(made.Offsets) {
			made.Offsets[partition] = offset
		}
	}
	return made, err
}

// claim gives the origin of a queue that has none. It keeps a new queue from taking over topics that are in use.
func (m *Manager) claim(ctx context.Context, state *control.State, topics engine.Topics, made origin) (*origin, error) {
	for _, group := range origins().Names(state) {
		if other, _ := origins().Get(state, group); other != nil && other.QueueTopic == topics.Queue {
			return nil, groups.Refuse(groups.Conflict, "the topic %s belongs to the subscription %q; delete that group, or set another queue_topic", topics.Queue, group)
		}
	}
	// No client can make the log, and it goes when the group is deleted.
	if log, err := m.deps.Cluster.Describe(ctx, topics.Log); err == nil {
		return m.recoverOrigin(ctx, topics, log, made)
	} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, err
	}
	for _, name := range []string{topics.Queue, topics.Dead} {
		if _, err := m.deps.Cluster.Describe(ctx, name); err == nil {
			return nil, groups.Refuse(groups.Conflict, "the topic %s exists already, and a new subscription makes its own; delete the topic, or set another queue_topic", name)
		} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		}
	}
	return &made, nil
}

// recoverOrigin is for a queue whose origin went with the control log. It goes on from its state.
// Only if that is gone too does it begin at the source's start, so that nothing is skipped.
func (m *Manager) recoverOrigin(ctx context.Context, topics engine.Topics, log kafka.Topic, made origin) (*origin, error) {
	progress, err := m.deps.Jobs.Progress(ctx, jobName(topics))
	if err != nil {
		return nil, err
	}
	state, _ := stored.Decode[stored.State]([]byte(progress.Notes[stateNote])) // the dispatcher reports one that it cannot read
	if state.Topics[topics.Log] != log.HexID() {
		source, err := groups.Survey(ctx, m.deps.Cluster, topics.Source)
		made.SourceID, made.Offsets = source.HexID(), source.Starts
		return &made, err
	}
	if state.Topics[topics.Source] == "" || progress.OutputPartitions != int(made.Lanes) {
		return nil, groups.Refuse(groups.Conflict, "the topic %s belongs to a queue with %d lanes whose topics are %v; go back to its source and lanes, or set another queue_topic",
			topics.Queue, progress.OutputPartitions, slices.Sorted(maps.Keys(state.Topics)))
	}
	made.ID, made.SourceID, made.Offsets = progress.Notes[originNote], state.Topics[topics.Source], state.Unsent
	return &made, nil
}

func (m *Manager) ensureTopics(ctx context.Context, topics engine.Topics, lanes int32) error {
	// The dispatcher trims these itself, as records are finished.
	kept := map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
	settings := kafka.CopySettings()
	settings["segment.bytes"] = "67108864"
	for _, spec := range []kafka.TopicSpec{
		{Name: topics.Queue, Partitions: lanes, Require: kept, Prefer: settings},
		{Name: topics.Dead, Partitions: 1, Require: kept, Prefer: settings},
		{Name: topics.Log, Partitions: stored.LogPartitions, Require: kept, Prefer: settings},
		{Name: topics.Keys, Partitions: 1, Require: map[string]string{"cleanup.policy": "compact"}, Prefer: map[string]string{
			"segment.bytes": "16777216", "delete.retention.ms": "600000",
		}},
	} {
		if _, err := m.deps.Cluster.EnsureTopic(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

// Remains lists the topics of a queue that has been established, whether or not
// it still has a rule.
func (m *Manager) Remains(group string) []string {
	if found, _ := origins().Get(m.deps.Control.State(), group); found != nil {
		topics := topicsOf(m.deps.Cluster, found.Source, found.QueueTopic)
		return []string{topics.Source, topics.Queue, topics.Dead}
	}
	return nil
}

// CheckEmpty refuses a queue that holds records which its source would not give again.
func (m *Manager) CheckEmpty(ctx context.Context, group string) error {
	found, err := origins().Get(m.deps.Control.State(), group)
	if found == nil {
		return err
	}
	l := newLink(m, group, topicsOf(m.deps.Cluster, found.Source, found.QueueTopic))
	if q := m.find(group); q != nil {
		l = q.link
	}
	state, err := l.current(ctx)
	if err == nil && int64(state.InFlight)+state.Retrying()+state.Dead.Count > 0 {
		return groups.Refuse(groups.Conflict, "the queue has %d records in flight, %d retrying and %d dead letters; ask to discard them if they are not needed",
			state.InFlight, state.Retrying(), state.Dead.Count)
	}
	return err
}

// Delete removes the topics of a queue whose rule is gone. The source stays.
func (m *Manager) Delete(ctx context.Context, group string) error {
	found, err := origins().Get(m.deps.Control.State(), group)
	if found == nil {
		return err
	}
	topics := topicsOf(m.deps.Cluster, found.Source, found.QueueTopic)
	// A dispatcher that was still running would make them again.
	for m.deps.Jobs.StatusOf(jobName(topics)).Owner != "" {
		if !wake.Pause(ctx, 50*time.Millisecond) {
			return errors.New("the queue's dispatcher has not stopped; some proxy may still have the subscription in its config")
		}
	}
	results, err := m.deps.Cluster.Admin().DeleteTopics(ctx, topics.Queue, topics.Dead, topics.Log, topics.Keys)
	for _, result := range results {
		if !errors.Is(result.Err, kerr.UnknownTopicOrPartition) {
			err = cmp.Or(err, result.Err)
		}
	}
	if err != nil {
		return fmt.Errorf("delete the queue's topics: %w", err)
	}
	err = m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		return origins().Set(state, group, nil), nil
	})
	if err != nil {
		return err
	}
	return m.deps.Groups.Delete(ctx, group) // the queue's place may have been committed meanwhile
}
