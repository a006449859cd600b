package bindings

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/groups"
)

// binding is a group's last known position in a topic. It is used wherever Kafka
// has no offset, which is so a week after a group was last in use.
type binding struct {
	// TopicID is in hex. The offsets mean nothing in another topic of the name.
	TopicID string          `json:"topic_id"`
	Offsets map[int32]int64 `json:"offsets"`
}

// in gives an offset for each partition of the log. One that is new to the
// binding is read from its start.
func (b binding) in(log groups.Log) map[int32]int64 {
	offsets := map[int32]int64{}
	for i, start := range log.Starts {
		offset, known := b.Offsets[int32(i)]
		if !known || b.TopicID != log.HexID() {
			offset = start
		}
		offsets[int32(i)] = offset
	}
	return offsets
}

// Offsets gives what a group has committed, and its bindings' offsets for the rest.
func (s *Store) Offsets(ctx context.Context, group string) (groups.Offsets, error) {
	offsets, err := groups.Committed(ctx, s.cluster, group)
	if err != nil {
		return nil, err
	}
	stored, err := entries().Get(s.log.State(), group)
	if stored == nil {
		return offsets, err
	}
	for topic, bound := range stored.Bindings {
		log, err := groups.DescribeLog(ctx, s.cluster, topic)
		if err != nil && !groups.IsMissing(err) {
			return nil, err
		}
		for partition, offset := range bound.in(log) {
			if _, committed := offsets[topic][partition]; !committed {
				offsets.Set(topic, partition, offset)
			}
		}
	}
	return offsets, nil
}

// Bind holds a group's position in a topic. The target applies only to partitions
// in which the group has no offset, so binding again changes nothing.
func (s *Store) Bind(ctx context.Context, group, topic string, target groups.Target) error {
	log, err := groups.DescribeLog(ctx, s.cluster, topic)
	if err != nil {
		return err
	}
	current, err := s.Offsets(ctx, group)
	if err != nil {
		return err
	}
	var lacking []int32
	for _, position := range log.Positions(current[topic]) {
		if position.CurrentOffset == nil {
			lacking = append(lacking, position.Partition)
		}
	}
	if lacking != nil {
		moves, err := groups.Reset(s.cluster, target, []string{topic}, lacking)(ctx, current)
		if err != nil {
			return err
		}
		for _, move := range moves {
			current.Set(topic, move.Partition, move.To)
		}
	}
	err = s.edit(ctx, group, func(stored *entry) error {
		stored.Bindings[topic] = binding{TopicID: log.HexID(), Offsets: current[topic]}
		return nil
	})
	if err != nil {
		return err
	}
	return s.Sync(ctx, group)
}

// Unbind forgets a group's position in a topic: the binding, and the offsets in Kafka.
func (s *Store) Unbind(ctx context.Context, group, topic string) error {
	err := s.deleteOffsets(ctx, group, topic)
	if stored, _ := entries().Get(s.log.State(), group); err != nil || stored == nil {
		return err
	}
	err = s.edit(ctx, group, func(stored *entry) error {
		delete(stored.Bindings, topic)
		return nil
	})
	if err != nil {
		return err
	}
	return s.deleteOffsets(ctx, group, topic) // the binding may have restored them meanwhile
}

func (s *Store) deleteOffsets(ctx context.Context, group, topic string) error {
	committed, err := groups.Committed(ctx, s.cluster, group)
	if err != nil || committed[topic] == nil {
		return err
	}
	var partitions kadm.TopicsSet
	for partition := range committed[topic] {
		partitions.Add(topic, partition)
	}
	results, err := s.cluster.Admin().DeleteOffsets(ctx, group, partitions)
	switch err = cmp.Or(err, results.Error()); {
	case errors.Is(err, kerr.GroupSubscribedToTopic), errors.Is(err, kerr.NonEmptyGroup):
		return groups.Refuse(groups.Conflict, "members of the group %q are reading %s; stop them first", group, topic)
	case err != nil:
		return fmt.Errorf("delete the group's offsets: %w", err)
	}
	return nil
}
