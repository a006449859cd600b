package groups

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"penstock/internal/wake"

	"go.uber.org/zap"
)

const (
	keepInterval = 10 * time.Second
	keepTimeout  = 30 * time.Second
)

// Run looks after the bindings until ctx ends, on one proxy at a time.
func (m *Manager) Run(ctx context.Context) error {
	var watched []string
	for wake.Pause(ctx, m.interval) {
		var now []string
		if m.deps.Control.IsLeader() {
			now = keptGroups().Names(m.deps.Control.State())
		}
		now = slices.DeleteFunc(now, func(group string) bool {
			stored, _ := keptGroups().Get(m.deps.Control.State(), group)
			return stored == nil || len(stored.Bindings) == 0
		})
		for _, group := range now {
			if err := m.tend(ctx, group); err != nil && ctx.Err() == nil {
				m.deps.Logger.Warn("cannot look after a group's bindings", zap.String("group", group), zap.Error(err))
			}
		}
		for _, group := range watched {
			if _, still := slices.BinarySearch(now, group); !still {
				m.Alarm.Forget(group)
			}
		}
		watched = now
	}
	return nil
}

func (m *Manager) tend(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	if err := m.Keep(ctx, group); err != nil {
		return err
	}
	found, err := m.Look(ctx, group)
	if err != nil {
		return err
	}
	warnings, err := m.Warnings(ctx, found)
	if err == nil {
		m.Alarm.Raise(group, warnings)
	}
	return err
}

// Warnings checks a group's bindings against their topics' retention.
func (m *Manager) Warnings(ctx context.Context, group Group) (all []Warning, _ error) {
	for _, topic := range group.Bound {
		log, err := Survey(ctx, m.deps.Cluster, topic)
		if IsMissing(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		warnings, err := log.Warnings(ctx, m.deps.Cluster, group.Offsets[topic])
		if all = append(all, warnings...); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Keep copies a group's offsets into its bindings, and gives Kafka back those
// that it has dropped.
func (m *Manager) Keep(ctx context.Context, group string) error {
	state := m.deps.Control.State()
	stored, err := keptGroups().Get(state, group)
	if stored == nil || len(stored.Bindings) == 0 {
		return err
	}
	committed, err := committedOffsets(ctx, m.deps.Cluster, group)
	if err != nil {
		return err
	}
	dropped := Offsets{}
	for topic, bound := range stored.Bindings {
		log, err := Survey(ctx, m.deps.Cluster, topic)
		if err != nil && !IsMissing(err) {
			return err
		}
		offsets := bound.in(log)
		for partition, offset := range offsets {
			if _, found := committed[topic][partition]; !found {
				dropped.Set(topic, partition, offset)
			}
		}
		maps.Copy(offsets, committed[topic])
		if err == nil { // a topic may only seem gone, to a broker that lags
			stored.Bindings[topic] = binding{TopicID: log.HexID(), Offsets: offsets}
		}
	}
	if len(dropped) > 0 {
		// A reset or a delete may have come while the topics were looked at.
		now, err := committedOffsets(ctx, m.deps.Cluster, group)
		before, _ := state.Get(keptGroups().Prefix + group)
		if entry, _ := m.deps.Control.State().Get(keptGroups().Prefix + group); err != nil || entry != before || !reflect.DeepEqual(now, committed) {
			return err
		}
	}
	// While the group has members the broker refuses, and they get the binding's offsets.
	if err = Commit(ctx, m.deps.Cluster, group, Committer{}, dropped); Outdated(err) {
		err = nil
	}
	if command := keptGroups().Set(state, group, stored); command.If != nil {
		// If it loses, the bindings were changed meanwhile, and the next round sees to them.
		_, failure := m.deps.Control.Apply(ctx, command)
		err = errors.Join(err, failure)
	}
	return err
}
