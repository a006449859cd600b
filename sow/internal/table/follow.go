package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
)

const (
	fetchWait           = time.Second
	fetchBytes          = 16 << 20
	fetchPartitionBytes = 1 << 20
)

// followers feed a replica, with a goroutine for each leader. They fetch by
// themselves because a consumer does not tell when it has passed offsets that
// hold no record, and the index must know its end exactly.
type followers struct {
	table   *Table
	client  *kgo.Client
	replica *replica
	layout  layout
	// ctx ends early if the replica can go no further, with the reason.
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	// doubted is since when the brokers have given nothing but older layouts. It is the supervisor's.
	doubted time.Time
}

func (t *Table) follow(ctx context.Context, client *kgo.Client, r *replica, found layout) *followers {
	f := &followers{table: t, client: client, replica: r, layout: found}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	byLeader := map[int32][]int32{}
	for partition, leader := range found.Leaders {
		byLeader[leader] = append(byLeader[leader], int32(partition))
	}
	for leader, partitions := range byLeader {
		f.running.Go(func() { f.followLeader(leader, partitions) })
	}
	f.running.Go(f.load)
	return f
}

// stop accepts nil, and returns it.
func (f *followers) stop() *followers {
	if f != nil {
		f.fail(nil)
		f.running.Wait()
	}
	return nil
}

func (f *followers) failed() <-chan struct{} {
	if f == nil {
		return nil
	}
	return f.ctx.Done()
}

// yieldTo reports whether found should replace their layout. A broker that has
// just thawed describes the past. But epochs do begin again in a restored cluster,
// so an older layout wins once it has lasted, while the newer one does not work.
func (f *followers) yieldTo(found layout, now time.Time) bool {
	older, same := found.compare(f.layout)
	switch {
	case !older || !f.table.obstacles.ofFollowers():
		f.doubted = time.Time{}
		return !older && !same
	case f.doubted.IsZero():
		f.doubted = now
	}
	return now.Sub(f.doubted) >= epochDoubt
}

// load brings the replica to Ready, again after each rebuild, and finds out
// when a failed round would succeed.
func (f *followers) load() {
	for more := true; more; more = wake.Pause(f.ctx, retryInterval) {
		// State has the reason for a failure.
		if !f.replica.loaded() {
			_ = f.table.catchUp(f.ctx, f.table.config.AwaitBuilt)
		} else if f.table.obstacles.ofRounds() {
			_ = f.table.Sync(f.ctx)
		}
	}
}

func (f *followers) followLeader(leader int32, partitions []int32) {
	defer f.table.obstacles.clear(witness(leader))
	for f.ctx.Err() == nil {
		err := f.fetch(leader, partitions)
		// Only the first partition that has data may exceed the byte limits.
		partitions = append(partitions[1:], partitions[0])
		if err == nil {
			f.table.obstacles.clear(witness(leader))
		} else if f.ctx.Err() == nil {
			f.table.report(witness(leader), Loading, fmt.Errorf("read its topic from broker %d: %w", leader, err))
			f.table.nudges.Send()
			wake.Pause(f.ctx, retryInterval)
		}
	}
}

func (f *followers) fetch(leader int32, partitions []int32) error {
	if leader < 0 {
		return kerr.LeaderNotAvailable
	}
	topic := kmsg.FetchRequestTopic{Topic: f.layout.Name, TopicID: f.layout.ID}
	asked := make(map[int32]int64, len(partitions))
	for _, number := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = number, fetchPartitionBytes
		// Without the epoch, a former leader goes on answering as a follower, and lags.
		p.CurrentLeaderEpoch = f.layout.LeaderEpoch(number)
		_, p.FetchOffset = f.replica.Span(number)
		topic.Partitions, asked[number] = append(topic.Partitions, p), p.FetchOffset
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(fetchWait.Milliseconds()), 1, fetchBytes
	request.IsolationLevel, request.Topics = 1, []kmsg.FetchRequestTopic{topic}
	reply, err := request.RequestWith(f.ctx, f.client.Broker(int(leader)))
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(reply.ErrorCode)
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if offset, ok := asked[p.Partition]; ok {
				err = errors.Join(err, f.apply(p, offset))
			}
		}
	}
	return err
}

func (f *followers) apply(p *kmsg.FetchResponseTopicPartition, asked int64) error {
	if p.ErrorCode == kerr.OffsetOutOfRange.Code {
		return f.outOfRange(p.Partition, asked)
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: asked, IsolationLevel: kgo.ReadCommitted(), Partition: p.Partition}
	found, next := kgo.ProcessFetchPartition(options, p, kgo.DefaultDecompressor(), nil)
	if found.Err != nil {
		return found.Err
	}
	if epoch, was := f.replica.fellShort.LoadAndDelete(p.Partition); was && epoch == f.layout.LeaderEpoch(p.Partition) {
		f.lost(p.Partition, asked) // it was the leader after all, and its log has grown back with other records
		return nil
	}
	if f.replica.heard(p.Partition) > f.layout.silence {
		f.fail(errors.New("the topic was out of reach for longer than its tombstones are kept"))
		return nil
	}
	if f.table.config.AwaitMaintainer != nil && slices.ContainsFunc(found.Records, ClearsForRebuild) {
		f.replica.rebuilds.Add(1)
		f.replica.EndFeeds(ErrRebuilt)
	}
	if err := f.replica.Apply(p.Partition, found.Records, p.LogStartOffset, next); err != nil {
		f.fail(err)
	}
	return nil
}

// ClearsForRebuild recognises the tombstones that remove a changed definition's rows.
func ClearsForRebuild(record *kgo.Record) bool {
	return record.Value == nil && len(record.Headers) == 1 &&
		record.Headers[0].Key == index.ReasonHeader && string(record.Headers[0].Value) == ReasonRebuild
}

// outOfRange finds out whether the log now starts after the offset, or ends
// before it, or the broker only lags and does not know that it was deposed.
func (f *followers) outOfRange(partition int32, asked int64) error {
	c := f.table.config.Cluster
	starts, err := c.Offsets(f.ctx, f.layout.Topic, kafka.LogStart)
	if err != nil {
		return err
	}
	if starts[partition] > asked {
		f.replica.fellShort.Delete(partition)
		if err := f.replica.Apply(partition, nil, starts[partition], 0); err != nil {
			f.fail(err)
		}
		return nil
	}
	f.replica.fellShort.Store(partition, f.layout.LeaderEpoch(partition))
	reached := make([]int64, len(starts))
	reached[partition] = asked
	ends, err := c.Ends(f.ctx, f.layout.Topic, reached)
	if err != nil {
		return err
	}
	if ends[partition] >= asked {
		return kerr.OffsetOutOfRange
	}
	f.lost(partition, asked)
	return nil
}

func (f *followers) lost(partition int32, asked int64) {
	f.fail(fmt.Errorf("partition %d has lost records below offset %d", partition, asked))
}
