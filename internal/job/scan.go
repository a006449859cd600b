package job

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// markerWait is how long a scan's fetch waits for a transaction to end.
const markerWait = 50 * time.Millisecond

// Scan visits a topic's committed records, a partition at a time, and gives the
// offset to read next in each. The last record of each key that it visits is
// that key's value at those offsets, whatever compaction does meanwhile.
func (s *Session) Scan(ctx context.Context, topic kafka.Topic, visit func(*kgo.Record) error) (next []int64, err error) {
	c := s.task.runner.cluster
	if next, err = c.Offsets(ctx, topic, kafka.LogStart); err != nil {
		return nil, err
	}
	ends, err := c.Offsets(ctx, topic, s.task.spec.end(topic.Name))
	if err != nil {
		return nil, err
	}
	// The job's own client, since a fetch that waits would hold up the shared one.
	read := kafka.Fetch{Committed: true, Wait: markerWait, Client: s.client}
	if read.Topic, err = c.Describe(ctx, topic.Name); err != nil {
		return nil, err
	} else if !sameTopic(read.Topic, topic) {
		return nil, ErrRestart
	}
	for partition, end := range ends {
		read.Partition = int32(partition)
		// An end that was listed earlier could leave out a key whose later record has since replaced it.
		for stable := end; next[partition] < max(end, stable); {
			read.Offset = next[partition]
			found, after, err := c.Follow(ctx, &read)
			if errors.Is(err, kafka.ErrReplaced) {
				return nil, ErrRestart
			} else if err != nil {
				return nil, err
			}
			next[partition], stable = after, found.LastStableOffset
			for _, record := range slices.DeleteFunc(found.Records, isMarker) {
				if err := visit(record); err != nil {
					return nil, err
				}
			}
		}
	}
	return next, nil
}

func isMarker(record *kgo.Record) bool { return record.Attrs.IsControl() }
