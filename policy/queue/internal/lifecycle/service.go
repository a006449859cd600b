package lifecycle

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
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

// Service has no state of its own.
type Service struct {
	Cluster  *kafka.Client
	Control  *control.Log
	Jobs     *job.Runner
	Bindings *bindings.Store
}

// Unlimited has the settings of a topic that the dispatcher trims itself, as records are finished.
func Unlimited() map[string]string {
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
}

// Create makes a queue's topics and fixes where it starts, unless that has been done.
func (s *Service) Create(ctx context.Context, rule subscriptions.Rule) error {
	group, topics := string(rule.Group), stored.TopicsOf(s.Cluster, rule.Source, rule.QueueTopic)
	// The source comes first: what is written to it from now on belongs to the queue.
	made, err := s.newCreation(ctx, rule)
	if err != nil {
		return err
	}
	err = s.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		found, err := Creations().Get(state, group)
		if err != nil {
			return control.Command{}, err
		} else if found != nil {
			found.HandedOver = false
			return Creations().Set(state, group, found), found.admits(rule)
		}
		if found, err = s.adopt(ctx, state, topics, *made); err != nil && !s.createdElsewhere(ctx, group) {
			return control.Command{}, err
		}
		return Creations().Set(state, group, cmp.Or(found, made)), nil
	})
	if err != nil {
		return err
	}
	return s.ensureTopics(ctx, topics, rule.Lanes)
}

// createdElsewhere reports whether another proxy has created the queue meanwhile.
func (s *Service) createdElsewhere(ctx context.Context, group string) bool {
	state, err := s.Control.Sync(ctx)
	return err == nil && slices.Contains(Creations().Names(state), group)
}

func (s *Service) newCreation(ctx context.Context, rule subscriptions.Rule) (*Creation, error) {
	c, at := s.Cluster, kafka.LastStable
	source, err := c.Describe(ctx, rule.Source)
	var offsets groups.Offsets
	if began, _ := Creations().Get(s.Control.State(), string(rule.Group)); err == nil && began == nil {
		err = kafka.WhileSettling(ctx, func() (err error) {
			offsets, err = s.Bindings.Offsets(ctx, string(rule.Group))
			return err
		})
	}
	// A group that has read the source has no offset in a partition that was empty then.
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && (rule.Start == subscriptions.Earliest || len(offsets[rule.Source]) > 0) {
		at = kafka.LogStart
		source, err = s.Jobs.EnsureSource(ctx, rule.Source)
	}
	if err != nil {
		return nil, err
	}
	made := &Creation{ID: rand.Text()[:12], Source: rule.Source, QueueTopic: rule.QueueTopic, Lanes: rule.Lanes, SourceID: source.HexID()}
	made.Offsets, err = c.Offsets(ctx, source, at)
	for partition, offset := range offsets[rule.Source] {
		if int(partition) < len(made.Offsets) {
			made.Offsets[partition] = offset
		}
	}
	return made, err
}

// adopt gives the creation of a queue that has none. It keeps a new queue from taking over topics that are in use.
func (s *Service) adopt(ctx context.Context, state *control.State, topics stored.Topics, made Creation) (*Creation, error) {
	for _, group := range Creations().Names(state) {
		if other, _ := Creations().Get(state, group); other != nil && other.QueueTopic == topics.Queue {
			return nil, groups.Refuse(groups.Conflict, "the topic %s belongs to the subscription %q; delete that group, or set another queue_topic", topics.Queue, group)
		}
	}
	// No client can make the log, and it goes when the group is deleted.
	if log, err := s.Cluster.Describe(ctx, topics.Log); err == nil {
		return s.recoverCreation(ctx, topics, log, made)
	} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, err
	}
	for _, name := range []string{topics.Queue, topics.Dead} {
		if _, err := s.Cluster.Describe(ctx, name); err == nil {
			return nil, groups.Refuse(groups.Conflict, "the topic %s exists already, and a new subscription makes its own; delete the topic, or set another queue_topic", name)
		} else if !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		}
	}
	return &made, nil
}

// recoverCreation is for a queue whose creation went with the control log. It goes on from its state.
// Only if that is gone too does it begin at the source's start, so that nothing is skipped.
func (s *Service) recoverCreation(ctx context.Context, topics stored.Topics, log kafka.Topic, made Creation) (*Creation, error) {
	progress, err := s.Jobs.Progress(ctx, topics.Job())
	if err != nil {
		return nil, err
	}
	state, _ := stored.Decode[stored.State]([]byte(progress.Notes[stored.StateNote])) // the dispatcher reports one that it cannot read
	if state.Topics[topics.Log] != log.HexID() {
		source, err := groups.DescribeLog(ctx, s.Cluster, topics.Source)
		made.SourceID, made.Offsets = source.HexID(), source.Starts
		return &made, err
	}
	if state.Topics[topics.Source] == "" || progress.OutputPartitions != int(made.Lanes) {
		return nil, groups.Refuse(groups.Conflict, "the topic %s belongs to a queue with %d lanes whose topics are %v; go back to its source and lanes, or set another queue_topic",
			topics.Queue, progress.OutputPartitions, slices.Sorted(maps.Keys(state.Topics)))
	}
	made.ID, made.SourceID, made.Offsets = progress.Notes[stored.CreationNote], state.Topics[topics.Source], state.Unsent
	return &made, nil
}

func (s *Service) ensureTopics(ctx context.Context, topics stored.Topics, lanes int32) error {
	settings := kafka.CopySettings()
	settings["segment.bytes"] = "67108864"
	for _, spec := range []kafka.TopicSpec{
		{Name: topics.Queue, Partitions: lanes, Require: Unlimited(), Prefer: settings},
		{Name: topics.Dead, Partitions: 1, Require: Unlimited(), Prefer: settings},
		{Name: topics.Log, Partitions: stored.LogPartitions, Require: Unlimited(), Prefer: settings},
		{Name: topics.Keys, Partitions: 1, Require: map[string]string{"cleanup.policy": "compact"}, Prefer: map[string]string{
			"segment.bytes": "16777216", "delete.retention.ms": "600000",
		}},
	} {
		if _, err := s.Cluster.EnsureTopic(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

// Delete removes the topics of a queue whose rule is gone. The source stays.
func (s *Service) Delete(ctx context.Context, group string) error {
	found, err := Creations().Get(s.Control.State(), group)
	if found == nil {
		return err
	}
	topics := stored.TopicsOf(s.Cluster, found.Source, found.QueueTopic)
	// A dispatcher that was still running would make them again.
	for s.Jobs.StatusOf(topics.Job()).Owner != "" {
		if !wake.Pause(ctx, 50*time.Millisecond) {
			return errors.New("the queue's dispatcher has not stopped; some proxy may still have the subscription in its config")
		}
	}
	results, err := s.Cluster.Admin().DeleteTopics(ctx, topics.Queue, topics.Dead, topics.Log, topics.Keys)
	for _, result := range results {
		if !errors.Is(result.Err, kerr.UnknownTopicOrPartition) {
			err = cmp.Or(err, result.Err)
		}
	}
	if err != nil {
		return fmt.Errorf("delete the queue's topics: %w", err)
	}
	err = s.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		return Creations().Set(state, group, nil), nil
	})
	if err != nil {
		return err
	}
	return s.Bindings.Delete(ctx, group) // the queue's position may have been committed meanwhile
}

// LastState gives the state of a queue whose rule is gone.
func (s *Service) LastState(ctx context.Context, began *Creation) (stored.State, error) {
	progress, err := s.Jobs.Progress(ctx, stored.TopicsOf(s.Cluster, began.Source, began.QueueTopic).Job())
	if err != nil {
		return stored.State{}, err
	}
	state, err := StateIn(progress, began)
	if state.Format == 0 {
		state = began.InitialState()
	}
	return state, err
}
