package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
)

// LostRecords reports whether a topic no longer has the last record that a reader had of some partition, as after an
// unclean election or a restore from a backup. It takes, by partition, that record's leader epoch and the offset after it.
func (c *Client) LostRecords(ctx context.Context, topic string, epochs []int32, afterRecords []int64) (bool, error) {
	asked := kadm.OffsetForLeaderEpochRequest{}
	for partition, epoch := range epochs {
		if afterRecords[partition] > 0 && epoch >= 0 {
			asked.Add(topic, int32(partition), epoch)
		}
	}
	if len(asked) == 0 {
		return false, nil
	}
	ends, err := c.Admin().OffsetForLeaderEpoch(ctx, asked)
	for partition, end := range ends[topic] {
		if err = errors.Join(err, end.Err); end.Err == nil && end.EndOffset < afterRecords[partition] {
			return true, nil
		}
	}
	return false, err
}
