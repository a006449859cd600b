package groups

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// Log is a topic with the range of offsets in each partition.
type Log struct {
	kafka.Topic
	Starts, Ends []int64
}

// DescribeLog describes a topic. It refuses one that does not exist as Missing.
func DescribeLog(ctx context.Context, c *kafka.Client, topic string) (log Log, err error) {
	if log.Topic, err = c.Describe(ctx, topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return log, Refuse(Missing, "there is no topic %q", topic)
	}
	if err == nil {
		log.Starts, err = c.Offsets(ctx, log.Topic, kafka.LogStart)
	}
	if err == nil {
		log.Ends, err = c.Offsets(ctx, log.Topic, kafka.HighWatermark)
	}
	return log, err
}

// Partition is a group's position in one partition. The pointers are nil where it has none.
type Partition struct {
	Topic         string `json:"topic"`
	Partition     int32  `json:"partition"`
	CurrentOffset *int64 `json:"current_offset"`
	LogEndOffset  int64  `json:"log_end_offset"`
	Lag           *int64 `json:"lag"`
	Member        string `json:"member,omitempty"`
}

// Positions sets a group's offsets against the log. Lag counts only what is left to read.
func (l Log) Positions(offsets map[int32]int64) []Partition {
	positions := make([]Partition, len(l.Ends))
	for i, end := range l.Ends {
		positions[i] = Partition{Topic: l.Name, Partition: int32(i), LogEndOffset: end}
		if offset, found := offsets[int32(i)]; found {
			positions[i].CurrentOffset, positions[i].Lag = &offset, new(max(end-max(offset, l.Starts[i]), 0))
		}
	}
	return positions
}

// readBytes is what one look into a partition asks for.
const readBytes = 1 << 20

// Next gives some of the committed records from an offset on, and none only if
// there are none. Offsets that retention has taken are passed over.
func (l *Log) Next(ctx context.Context, c *kafka.Client, partition int32, offset int64) ([]*kgo.Record, error) {
	fetch := kafka.Fetch{Topic: l.Topic, Partition: partition, Offset: max(offset, l.Starts[partition]), Committed: true, MaxBytes: readBytes}
	for fetch.Offset < l.Ends[partition] {
		records, next, err := c.Read(ctx, &fetch)
		if l.Topic = fetch.Topic; err != nil || len(records) > 0 || next == fetch.Offset {
			return records, err
		}
		fetch.Offset = next
	}
	return nil, nil
}

func (l Log) has(partitions []int32) error {
	for _, partition := range partitions {
		if partition < 0 || int(partition) >= len(l.Ends) {
			return Refuse(Invalid, "topic %s has no partition %d; its partitions are 0 to %d", l.Name, partition, len(l.Ends)-1)
		}
	}
	return nil
}
