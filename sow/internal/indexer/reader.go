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

func (t *Indexer) startReader(ctx context.Context, r *topicIndex, topic kafka.Topic) *reader {
	f := &reader{indexer: t, index: r, topic: topic, failing: map[int32]bool{}}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	f.unwatch = t.config.Cluster.Watch(kafka.Watch{Topics: []kafka.Topic{topic}, Changed: t.needsInspect})
	f.running.Go(func() { f.fail(f.read()) })
	f.running.Go(f.keepLoaded)
	return f
}

// stop accepts nil, and returns it.
func (f *reader) stop() *reader {
	if f != nil {
		f.unwatch()
		f.fail(nil)
		f.running.Wait()
	}
	return nil
}

func (f *reader) failed() <-chan struct{} {
	if f == nil {
		return nil
	}
	return f.ctx.Done()
}

// keepLoaded brings the index to Ready, again after each rebuild, and finds out
// when a failed round would succeed.
func (f *reader) keepLoaded() {
	for more := true; more; {
		// State has the reason for a failure.
		switch {
		case !f.index.loaded():
			_ = f.indexer.catchUp(f.ctx, f.indexer.config.AwaitBuilt)
		case f.indexer.problems.syncFailed():
			_ = f.indexer.Sync(f.ctx)
		default:
			more = f.indexer.needsLoad.Wait(f.ctx, time.Hour)
			continue
		}
		more = wake.Pause(f.ctx, retryInterval)
	}
}

func (f *reader) read() error {
	subscription := f.indexer.config.Cluster.Subscribe()
	defer subscription.Close()
	defer f.indexer.problems.clear(byReader)
	for partition := range int32(len(f.topic.Leaders)) {
		_, end := f.index.rows.Span(partition)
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

func (f *reader) apply(piece kafka.Piece) error {
	if piece.Err != nil {
		return piece.Err
	} else if piece.Silence > time.Duration(f.indexer.maxOutage.Load()) {
		return errors.New("the topic was out of reach for longer than its tombstones are kept")
	}
	if piece.Trouble != nil {
		f.failing[piece.Partition] = true
		f.indexer.report(byReader, Loading, fmt.Errorf("read its topic: %w", piece.Trouble))
	} else if f.failing[piece.Partition] {
		if delete(f.failing, piece.Partition); len(f.failing) == 0 {
			f.indexer.problems.clear(byReader)
		}
	}
	found := slices.DeleteFunc(piece.Records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
	if f.indexer.config.AwaitMaintainer != nil && slices.ContainsFunc(found, rowheader.IsRebuild) {
		f.index.rebuilds.Add(1)
		f.index.rows.EndFeeds(ErrRebuilt)
		f.indexer.needsLoad.Send()
	}
	decoded, err := f.decodeKeys(found)
	if err != nil {
		return err
	}
	return f.index.rows.ApplyDecoded(piece.Partition, found, decoded, piece.LogStart, piece.Next)
}

// decodeKeys waits for as long as the registry is away. It gives nil for keys that are text.
func (f *reader) decodeKeys(records []*kgo.Record) (decoded [][]byte, _ error) {
	if f.indexer.config.Keys.Format == "" {
		return nil, nil
	}
	defer f.indexer.problems.clear(byRegistry)
	for len(decoded) < len(records) {
		key, err := keys.Read(f.ctx, f.indexer.config.Keys, records[len(decoded)])
		if err == nil {
			decoded = append(decoded, key.Text)
		} else if f.indexer.report(byRegistry, Loading, err); !wake.Pause(f.ctx, retryInterval) {
			return nil, err
		}
	}
	return decoded, nil
}
