package indexer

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
	"penstock/sow/internal/keys"
	"penstock/sow/internal/rowheader"
)

// reader feeds an index from the process's follower.
type reader struct {
	indexer *Indexer
	index   *topicIndex
	topic   kafka.Topic
	// failing has the partitions that cannot be read at present.
	failing map[int32]bool

	// ctx ends early if the index can go no further, with the reason.
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	unwatch func()
}

func (ix *Indexer) startReader(ctx context.Context, x *topicIndex, topic kafka.Topic) *reader {
	r := &reader{indexer: ix, index: x, topic: topic, failing: map[int32]bool{}}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.unwatch = ix.config.Cluster.Watch(kafka.Watch{Topics: []kafka.Topic{topic}, Changed: ix.needsInspect})
	r.running.Go(func() { r.fail(r.read()) })
	r.running.Go(r.keepLoaded)
	return r
}

// stop accepts nil, and returns it.
func (r *reader) stop() *reader {
	if r != nil {
		r.unwatch()
		r.fail(nil)
		r.running.Wait()
	}
	return nil
}

func (r *reader) failed() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.ctx.Done()
}

// keepLoaded brings the index to Ready, again after each rebuild, and finds out
// when a failed round would succeed.
func (r *reader) keepLoaded() {
	for more := true; more; {
		// State has the reason for a failure.
		switch {
		case !r.index.loaded():
			_ = r.indexer.catchUp(r.ctx, r.indexer.config.AwaitBuilt)
		case r.indexer.problems[bySync].Load() != nil:
			_ = r.indexer.Sync(r.ctx)
		default:
			more = r.indexer.needsLoad.Wait(r.ctx, time.Hour)
			continue
		}
		more = wake.Pause(r.ctx, retryInterval)
	}
}

func (r *reader) read() error {
	subscription := r.indexer.config.Cluster.Subscribe()
	defer subscription.Close()
	defer r.indexer.problems.clear(byReader)
	for partition := range int32(len(r.topic.Leaders)) {
		_, end := r.index.rows.Span(partition)
		subscription.Add(r.topic, partition, end)
	}
	for {
		pieces, err := subscription.Next(r.ctx)
		for _, piece := range pieces {
			if err == nil {
				err = r.apply(piece)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) apply(piece kafka.Piece) error {
	if piece.Err != nil {
		return piece.Err
	} else if piece.Silence > time.Duration(r.indexer.maxOutage.Load()) {
		return errors.New("the topic was out of reach for longer than its tombstones are kept")
	}
	if piece.Trouble != nil {
		r.failing[piece.Partition] = true
		r.indexer.report(byReader, Loading, fmt.Errorf("read its topic: %w", piece.Trouble))
	} else if r.failing[piece.Partition] {
		if delete(r.failing, piece.Partition); len(r.failing) == 0 {
			r.indexer.problems.clear(byReader)
		}
	}
	found := slices.DeleteFunc(piece.Records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
	if r.indexer.config.AwaitMaintainer != nil && slices.ContainsFunc(found, rowheader.IsRebuild) {
		r.index.rebuilds.Add(1)
		r.index.rows.EndFeeds(ErrRebuilt)
		r.indexer.needsLoad.Send()
	}
	decoded, err := r.decodeKeys(found)
	if err != nil {
		return err
	}
	return r.index.rows.Apply(piece.Partition, found, decoded, piece.LogStart, piece.Next)
}

// decodeKeys waits for as long as the registry is away. It gives nil for keys that are text.
func (r *reader) decodeKeys(records []*kgo.Record) (decoded [][]byte, _ error) {
	if r.indexer.config.Keys.Format == "" {
		return nil, nil
	}
	defer r.indexer.problems.clear(byRegistry)
	for len(decoded) < len(records) {
		key, err := keys.Read(r.ctx, r.indexer.config.Keys, records[len(decoded)])
		if err == nil {
			decoded = append(decoded, key.Text)
		} else if r.indexer.report(byRegistry, Loading, err); !wake.Pause(r.ctx, retryInterval) {
			return nil, err
		}
	}
	return decoded, nil
}
