package indexer

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
)

// switchover hides from queries a change of definition that the index has only a part of. The maintainer
// writes one as a transaction, which arrives a fetch at a time, and in each partition by itself.
type switchover struct {
	begun wake.Signal

	mu sync.RWMutex
	// before has the rows as they were, until done is closed and set to nil.
	before index.Snapshot
	done   chan struct{}
}

// notice is for records that are about to be applied.
func (s *switchover) notice(rows *index.Index, records []*kgo.Record) {
	if !slices.ContainsFunc(records, func(record *kgo.Record) bool { return record.Attrs.IsTransactional() }) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done == nil {
		s.before, s.done = rows.Snapshot(), make(chan struct{})
		s.begun.Send()
	}
}

// underWay is nil if there is none.
func (s *switchover) underWay() <-chan struct{} {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.done
}

func (s *switchover) await(ctx context.Context) error {
	if done := s.underWay(); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *switchover) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.done)
	s.before, s.done = index.Snapshot{}, nil
}

// WholeSnapshot is Snapshot for a reader that follows no feed. Its rows are all of one definition.
func (ix *Indexer) WholeSnapshot() (index.Snapshot, error) {
	x := ix.current.Load()
	if x == nil || !x.loaded.Load() {
		return index.Snapshot{}, ix.whyNotReady()
	}
	x.switchover.mu.RLock()
	defer x.switchover.mu.RUnlock()
	if x.switchover.done != nil {
		return x.switchover.before, nil
	}
	return x.rows.Snapshot(), nil
}

// endSwitchovers ends each once the index has reached the topic's ends, below which a committed transaction lies whole.
func (r *reader) endSwitchovers() {
	for s := &r.index.switchover; r.ctx.Err() == nil; {
		switch {
		case s.underWay() == nil:
			select {
			case <-s.begun:
			case <-r.ctx.Done():
			}
		case r.reachEnds() == nil:
			s.end()
		default:
			wake.Pause(r.ctx, retryInterval)
		}
	}
}

func (r *reader) reachEnds() error {
	ctx, cancel := context.WithTimeout(r.ctx, inspectTimeout)
	defer cancel()
	topic, err := r.indexer.describe(ctx)
	if err != nil {
		return err
	}
	ends, err := r.indexer.config.Cluster.Offsets(ctx, topic, kafka.HighWatermark)
	if err != nil {
		return err
	}
	return r.index.rows.Await(ctx, ends)
}
