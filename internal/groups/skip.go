package groups

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/kafka"
)

// SkipTarget says which record to skip. What it leaves out must have only one possible value.
type SkipTarget struct {
	Topics    []string
	Partition *int32
	// Offset, if set, must be that of the record, so that a repeat skips no other.
	Offset *int64
}

// Skip plans a move past the first record that the group has not committed. Asked
// again, it insists on the same record, since the one after it may be sound.
func Skip(c *kafka.Client, target SkipTarget) Planner {
	var first *Move
	return func(ctx context.Context, current Offsets) (moves []Move, _ error) {
		var names []string
		for _, topic := range target.Topics {
			log, err := DescribeLog(ctx, c, topic)
			if err == nil && target.Partition != nil {
				err = log.has([]int32{*target.Partition})
			}
			if err != nil {
				return nil, err
			}
			for _, position := range log.Positions(current[topic]) {
				// With no offset, where the members stand depends on their own settings.
				if target.Partition != nil && *target.Partition != position.Partition || position.CurrentOffset == nil && target.Offset == nil {
					continue
				}
				records, err := log.Next(ctx, c, position.Partition, current[topic][position.Partition])
				if err != nil {
					return nil, err
				} else if len(records) > 0 {
					moves = append(moves, Move{Topic: topic, Partition: position.Partition, From: position.CurrentOffset, To: records[0].Offset + 1})
					names = append(names, fmt.Sprintf("partition %d of %s at offset %d", position.Partition, topic, records[0].Offset))
				}
			}
		}
		switch {
		case first != nil && !slices.ContainsFunc(moves, func(m Move) bool { return m.Topic == first.Topic && m.Partition == first.Partition && m.To == first.To }):
			return nil, Refuse(Conflict, "the group has meanwhile committed past offset %d in partition %d of %s; nothing was skipped", first.To-1, first.Partition, first.Topic)
		case first != nil:
			return []Move{*first}, nil
		case len(moves) == 0:
			return nil, Refuse(Conflict, "the group has no unread record there; where it has never committed, give the record's offset")
		case len(moves) > 1:
			return nil, Refuse(Conflict, "the group has unread records in %d partitions, such as %s; name the topic and the partition",
				len(moves), strings.Join(names[:min(len(names), 5)], ", "))
		case target.Offset != nil && *target.Offset != moves[0].To-1:
			return nil, Refuse(Conflict, "the group's next record is in %s, not at %d; nothing was skipped", names[0], *target.Offset)
		}
		first = &moves[0]
		return moves, nil
	}
}
