package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/headers"
	"penstock/wire/records"
)

// Fetch names one read of one partition. A reader that keeps going takes a Subscription instead.
type Fetch struct {
	// Topic must come from Describe.
	Topic     Topic
	Partition int32
	Offset    int64
	// Committed leaves out aborted records, and stops at the last stable offset.
	Committed bool
	// Wait is how long the broker may hold the request when it has nothing.
	Wait time.Duration
	// MaxBytes is 4 MiB unless set. The records take about twice that in memory at most, however they were compressed.
	MaxBytes int32
	// Client is for Read, which shares a connection if it is nil. Then Wait holds up other reads.
	Client *kgo.Client
	// End is set by Read, to the high watermark.
	End int64

	maxRecord int
}

// Do reads from the leader, and gives what it found, transaction markers
// included, and the offset to read next. Unlike a consumer, it never moves past
// a gap or on to a new topic of the same name: those are errors, after which
// the caller describes the topic again.
func (f Fetch) Do(ctx context.Context, client *kgo.Client) (found kgo.FetchPartition, next int64, err error) {
	maxBytes := cmp.Or(f.MaxBytes, 4<<20)
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = f.Partition, f.Offset, maxBytes
	// Without the epoch, a former leader goes on answering as a follower, and lags.
	partition.CurrentLeaderEpoch = f.Topic.epochs[f.Partition]
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(f.Wait.Milliseconds()), 1, maxBytes
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: f.Topic.Name, TopicID: f.Topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	if f.Committed {
		request.IsolationLevel = 1
	}
	leader := f.Topic.Leaders[f.Partition]
	if leader < 0 {
		return found, f.Offset, fmt.Errorf("read topic %s: %w", f.Topic.Name, kerr.LeaderNotAvailable)
	}
	reply, err := request.RequestWith(ctx, client.Broker(int(leader)))
	if err == nil {
		found, next, err = f.decode(reply, 2*int(maxBytes))
	}
	if err != nil {
		return found, f.Offset, fmt.Errorf("read topic %s at offset %d: %w", f.Topic.Name, f.Offset, err)
	}
	return found, next, nil
}

func (f Fetch) decode(reply *kmsg.FetchResponse, limit int) (found kgo.FetchPartition, next int64, err error) {
	if reply.ErrorCode != 0 || len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return found, 0, cmp.Or(kerr.ErrorForCode(reply.ErrorCode), errNoResult)
	}
	p := reply.Topics[0].Partitions[0]
	if p.ErrorCode != 0 {
		return found, 0, kerr.ErrorForCode(p.ErrorCode)
	}
	reader := records.Reader{
		Topic: f.Topic.Name, Partition: f.Partition, Next: f.Offset, Batches: p.RecordBatches, Aborted: p.AbortedTransactions,
		MaxRecord: max(f.maxRecord, DefaultReadBudget/2), Hide: headers.Progress,
	}
	found = kgo.FetchPartition{Partition: f.Partition, HighWatermark: p.HighWatermark, LastStableOffset: p.LastStableOffset, LogStartOffset: p.LogStartOffset}
	found.Records, _, err = reader.Read(limit)
	return found, reader.Next, err
}

// Read is Do for a caller that wants the data records alone, from a leader that may have moved. It updates f.Topic.
func (c *Client) Read(ctx context.Context, f *Fetch) (_ []*kgo.Record, next int64, err error) {
	var found kgo.FetchPartition
	f.maxRecord = c.follower.budget.maxRecord()
	for moved := true; moved; {
		leader := f.Topic.Leaders[f.Partition]
		err = WhileSettling(ctx, func() (err error) {
			if found, next, err = f.Do(ctx, cmp.Or(f.Client, c.reads)); err == nil {
				return nil
			}
			var replaced error
			f.Topic, replaced = c.relocate(ctx, f.Topic)
			return cmp.Or(replaced, err)
		})
		// A dead leader's error is no Kafka error, and passes only once another has taken over.
		moved = err != nil && !kerr.IsRetriable(err) && !errors.Is(err, ErrReplaced) && f.Topic.Leaders[f.Partition] != leader
	}
	if err != nil {
		return nil, 0, err
	}
	f.End = found.HighWatermark
	return slices.DeleteFunc(found.Records, func(r *kgo.Record) bool { return r.Attrs.IsControl() }), next, nil
}
