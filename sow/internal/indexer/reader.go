package indexer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/keys"
)

// reader feeds an index from the process's follower.
type reader struct {
	indexer *Indexer
	index   *topicIndex
	topic   kafka.Topic

	mu sync.Mutex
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
	shares := min(len(topic.Leaders), runtime.NumCPU(), runtime.GOMAXPROCS(0))
	for share := range shares {
		r.running.Go(func() { r.fail(r.read(share, shares)) })
	}
	r.running.Go(r.keepLoaded)
	if ix.config.AwaitMaintainer != nil {
		r.running.Go(r.endSwitchovers)
	}
	r.running.Go(func() { r.fail(r.buildIndexes()) })
	return r
}

// stop accepts nil, and returns it.
func (r *reader) stop() *reader {
	if r != nil {
		r.unwatch()
		r.fail(nil)
		r.running.Wait()
		r.indexer.problems.clear(byReader)
	}
	return nil
}

func (r *reader) failed() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.ctx.Done()
}

// keepLoaded brings the index to Ready, and finds out when a failed round would succeed.
func (r *reader) keepLoaded() {
	for more := true; more; {
		// State has the reason for a failure.
		switch {
		case !r.index.loaded.Load():
			_ = r.indexer.catchUp(r.ctx, r.indexer.config.AwaitBuilt)
		case r.indexer.problems[bySync].Load() != nil:
			_ = r.indexer.Sync(r.ctx)
		case r.index.rows.Disk() != nil:
			more = r.indexer.needsLoad.Wait(r.ctx, currentInterval)
			r.markCurrent()
			continue
		default:
			more = r.indexer.needsLoad.Wait(r.ctx, time.Hour)
			continue
		}
		more = wake.Pause(r.ctx, retryInterval)
	}
}

// read takes one share of the partitions, so that each core decodes some.
func (r *reader) read(share, shares int) error {
	subscription := r.indexer.config.Cluster.Subscribe()
	defer subscription.Close()
	for partition := int32(share); int(partition) < len(r.topic.Leaders); partition += int32(shares) {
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
	r.noteTrouble(piece)
	found := slices.DeleteFunc(piece.Records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
	decoded, err := r.decodeKeys(found)
	if err != nil {
		return err
	}
	if r.indexer.config.AwaitMaintainer != nil {
		r.index.switchover.notice(r.index.rows, found)
	}
	return r.index.rows.Apply(r.ctx, piece.Partition, found, decoded, piece.LogStart, piece.Next)
}

func (r *reader) noteTrouble(piece kafka.Piece) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if piece.Trouble != nil {
		r.failing[piece.Partition] = true
		r.indexer.report(byReader, Loading, fmt.Errorf("read its topic: %w", piece.Trouble))
	} else if r.failing[piece.Partition] {
		if delete(r.failing, piece.Partition); len(r.failing) == 0 {
			r.indexer.problems.clear(byReader)
		}
	}
}

// buildIndexes fills the indexes that are new, and returns if a query or a compaction has found the disk failing.
func (r *reader) buildIndexes() error {
	rows := r.index.rows
	var diskFailed <-chan struct{}
	if rows.Disk() != nil {
		diskFailed = rows.Disk().Failed()
	}
	for r.ctx.Err() == nil {
		switch more, err := rows.Build(r.ctx); {
		case errors.Is(err, format.ErrUnavailable):
			wake.Pause(r.ctx, time.Second)
		case err != nil:
			return err
		case !more:
			select {
			case <-rows.NeedsBuild():
			case <-diskFailed:
				return rows.Disk().Err()
			case <-r.ctx.Done():
			}
		}
	}
	return nil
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
