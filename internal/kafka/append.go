package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire/records"
)

// Append returns once a record is acknowledged by all replicas in sync. It may write it
// more than once, and fences nobody. It updates the topic's leaders.
func (c *Client) Append(ctx context.Context, topic *Topic, record *kgo.Record) error {
	bytes, _ := records.Append(nil, kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}, []*kgo.Record{record}, MaxCopyBytes)
	err := WhileSettling(ctx, func() error {
		b := &batch{
			partitionKey: partitionKey{topicKey{topic.Name, topic.ID}, record.Partition}, leader: topic.Leaders[record.Partition],
			bytes: bytes, abandoned: ctx.Done(), done: make(chan struct{}),
		}
		if b.leader < 0 {
			b.finish(-1, kerr.LeaderNotAvailable)
		} else {
			c.writer.submit([]*batch{b})
		}
		select {
		case <-b.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		var replaced error
		if b.err != nil {
			*topic, replaced = c.relocate(ctx, *topic)
		}
		return cmp.Or(replaced, b.err)
	})
	if err != nil {
		return fmt.Errorf("write to topic %s: %w", topic.Name, err)
	}
	return nil
}
