package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
)

// following feeds a replica from the process's follower.
type following struct {
	table   *Table
	replica *replica
	topic   kafka.Topic
	// troubled has the partitions that cannot be read at present.
	troubled map[int32]bool

	// ctx ends early if the replica can go no further, with the reason.
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	unwatch func()
}

func (t *Table) follow(ctx context.Context, r *replica, topic kafka.Topic) *following {
	f := &following{table: t, replica: r, topic: topic, troubled: map[int32]bool{}}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	f.unwatch = t.config.Cluster.Watch(kafka.Watch{Topics: []kafka.Topic{topic}, Changed: t.nudges})
	f.running.Go(func() { f.fail(f.read()) })
	f.running.Go(f.load)
	return f
}

// stop accepts nil, and returns it.
func (f *following) stop() *following {
	if f != nil {
		f.unwatch()
		f.fail(nil)
		f.running.Wait()
	}
	return nil
}

func (f *following) failed() <-chan struct{} {
	if f == nil {
		return nil
	}
	return f.ctx.Done()
}

// load brings the replica to Ready, again after each rebuild, and finds out
// when a failed round would succeed.
func (f *following) load() {
	for more := true; more; {
		// State has the reason for a failure.
		switch {
		case !f.replica.loaded():
			_ = f.table.catchUp(f.ctx, f.table.config.AwaitBuilt)
		case f.table.obstacles.ofRounds():
			_ = f.table.Sync(f.ctx)
		default:
			more = f.table.unloaded.Wait(f.ctx, time.Hour)
			continue
		}
		more = wake.Pause(f.ctx, retryInterval)
	}
}

func (f *following) read() error {
	subscription := f.table.config.Cluster.Subscribe()
	defer subscription.Close()
	defer f.table.obstacles.clear(reader)
	for partition := range int32(len(f.topic.Leaders)) {
		_, end := f.replica.Span(partition)
		subscription.Add(f.topic, partition, end)
	}
	for {
		pieces, err := subscription.Next(f.ctx)
		for _, piece := range pieces {
			if err == nil {
				err = f.apply(piece)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (f *following) apply(piece kafka.Piece) error {
	if piece.Err != nil {
		return piece.Err
	} else if piece.Silence > time.Duration(f.table.silence.Load()) {
		return errors.New("the topic was out of reach for longer than its tombstones are kept")
	}
	if piece.Trouble != nil {
		f.troubled[piece.Partition] = true
		f.table.report(reader, Loading, fmt.Errorf("read its topic: %w", piece.Trouble))
	} else if f.troubled[piece.Partition] {
		if delete(f.troubled, piece.Partition); len(f.troubled) == 0 {
			f.table.obstacles.clear(reader)
		}
	}
	found := slices.DeleteFunc(piece.Records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
	if f.table.config.AwaitMaintainer != nil && slices.ContainsFunc(found, ClearsForRebuild) {
		f.replica.rebuilds.Add(1)
		f.replica.EndFeeds(ErrRebuilt)
		f.table.unloaded.Send()
	}
	decoded, err := f.decodeKeys(found)
	if err != nil {
		return err
	}
	return f.replica.ApplyDecoded(piece.Partition, found, decoded, piece.LogStart, piece.Next)
}

// decodeKeys waits for as long as the registry is away. It gives nil for keys that are text.
func (f *following) decodeKeys(records []*kgo.Record) (decoded [][]byte, _ error) {
	if f.table.config.Keys.Format == "" {
		return nil, nil
	}
	defer f.table.obstacles.clear(registry)
	for len(decoded) < len(records) {
		key, err := keys.Read(f.ctx, f.table.config.Keys, records[len(decoded)])
		if err == nil {
			decoded = append(decoded, key.Text)
		} else if f.table.report(registry, Loading, err); !wake.Pause(f.ctx, retryInterval) {
			return nil, err
		}
	}
	return decoded, nil
}

// ClearsForRebuild recognises the tombstones that remove a changed definition's rows.
func ClearsForRebuild(record *kgo.Record) bool {
	return record.Value == nil && len(record.Headers) == 1 &&
		record.Headers[0].Key == index.ReasonHeader && string(record.Headers[0].Value) == ReasonRebuild
}
