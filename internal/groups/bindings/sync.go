package bindings

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/groups"
	"penstock/internal/wake"
)

const (
	syncInterval = 10 * time.Second
	syncTimeout  = 30 * time.Second
)

// Run syncs the bindings and checks their retention until ctx ends, on one proxy at a time.
func (s *Store) Run(ctx context.Context) error {
	var watched []string
	for wake.Pause(ctx, syncInterval) {
		var now []string
		if s.log.IsLeader() {
			now = entries().Names(s.log.State())
		}
		now = slices.DeleteFunc(now, func(group string) bool {
			stored, _ := entries().Get(s.log.State(), group)
			return stored == nil || len(stored.Bindings) == 0
		})
		for _, group := range now {
			if err := s.check(ctx, group); err != nil && ctx.Err() == nil {
				s.logger.Warn("cannot look after a group's bindings", zap.String("group", group), zap.Error(err))
			}
		}
		for _, group := range watched {
			if _, still := slices.BinarySearch(now, group); !still {
				s.warnings.Forget(group)
			}
		}
		watched = now
	}
	return nil
}

func (s *Store) check(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if err := s.Sync(ctx, group); err != nil {
		return err
	}
	found, err := s.Describe(ctx, group)
	if err != nil {
		return err
	}
	warnings, err := s.Warnings(ctx, found)
	if err == nil {
		s.warnings.Report(group, warnings)
	}
	return err
}

// Warnings checks a group's bindings against their topics' retention.
func (s *Store) Warnings(ctx context.Context, group Group) (all []groups.Warning, _ error) {
	for _, topic := range group.Bound {
		log, err := groups.DescribeLog(ctx, s.cluster, topic)
		if groups.IsMissing(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		warnings, err := log.Warnings(ctx, s.cluster, group.Offsets[topic])
		if all = append(all, warnings...); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Sync copies a group's offsets into its bindings, and gives Kafka back those
// that it has dropped.
func (s *Store) Sync(ctx context.Context, group string) error {
	state := s.log.State()
	stored, err := entries().Get(state, group)
	if stored == nil || len(stored.Bindings) == 0 {
		return err
	}
	committed, err := groups.Committed(ctx, s.cluster, group)
	if err != nil {
		return err
	}
	dropped := groups.Offsets{}
	for topic, bound := range stored.Bindings {
		log, err := groups.DescribeLog(ctx, s.cluster, topic)
		if err != nil && !groups.IsMissing(err) {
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
		now, err := groups.Committed(ctx, s.cluster, group)
		before, _ := state.Get(entries().Prefix + group)
		if after, _ := s.log.State().Get(entries().Prefix + group); err != nil || after != before || !reflect.DeepEqual(now, committed) {
			return err
		}
	}
	// While the group has members the broker refuses, and they get the binding's offsets.
	if err = groups.Commit(ctx, s.cluster, group, groups.Committer{}, dropped); groups.IsStaleMember(err) {
		err = nil
	}
	if command := entries().Set(state, group, stored); command.If != nil {
		// If it loses, the bindings were changed meanwhile, and the next round sees to them.
		_, failure := s.log.Apply(ctx, command)
		err = errors.Join(err, failure)
	}
	return err
}
