package groups

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/kafka"
)

// Blockage says which record to skip. What is left out must be beyond doubt.
type Blockage struct {
	Topics    []string
	Partition *int32
	// Offset, if set, must be that of the record, so that a repeat skips no other.
	Offset *int64
}

// Skip plans a move past the first record that the group has not committed. Asked
// again, it insists on the same record, since the one after it may be sound.
func Skip(c *kafka.Client, blockage Blockage) Planner {
	var first *Move
	return func(ctx context.Context, current Offsets) (moves []Move, _ error) {
		var names []string
		for _, topic := range blockage.Topics {
			log, err := Survey(ctx, c, topic)
			if err == nil && blockage.Partition != nil {
				err = log.has([]int32{*blockage.Partition})
			}
			if err != nil {
				return nil, err
			}
			for _, place := range log.Places(current[topic]) {
				// With no offset, where the members stand depends on their own settings.
				if blockage.Partition != nil && *blockage.Partition != place.Partition || place.CurrentOffset == nil && blockage.Offset == nil {
					continue
				}
				records, err := log.Next(ctx, c, place.Partition, current[topic][place.Partition])
				if err != nil {
					return nil, err
				} else if len(records) > 0 {
					moves = append(moves, Move{Topic: topic, Partition: place.Partition, From: place.CurrentOffset, To: records[0].Offset + 1})
					names = append(names, fmt.Sprintf("partition %d of %s at offset %d", place.Partition, topic, records[0].Offset))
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
		case blockage.Offset != nil && *blockage.Offset != moves[0].To-1:
			return nil, Refuse(Conflict, "the group's next record is in %s, not at %d; nothing was skipped", names[0], *blockage.Offset)
		}
		first = &moves[0]
		return moves, nil
	}
}
