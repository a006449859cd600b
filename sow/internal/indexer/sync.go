package indexer

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// SyncTimeout is the longest that anyone should wait in Sync.
const SyncTimeout = 10 * time.Second

var errIndexing = errors.New("the index has not reached the topic's end")

// barrier runs one round of catching up at a time, for everyone who asked before
// it began. So a thousand readers cost the brokers little more than one.
type barrier struct {
	wanted wake.Signal
	mu     sync.Mutex
	next   *round
	closed bool
}

type round struct {
	done chan struct{}
	err  error
}

func (b *barrier) join(ctx context.Context) error {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return ErrDropped
	}
	if b.next == nil {
		b.next = &round{done: make(chan struct{})}
	}
	joined := b.next
	b.mu.Unlock()
	b.wanted.Send()
	select {
	case <-joined.done:
		return joined.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *barrier) run(ctx context.Context, work func(context.Context) error) {
	for closed := false; !closed; {
		select {
		case <-b.wanted:
		case <-ctx.Done():
			closed = true
		}
		b.mu.Lock()
		begun := b.next
		b.next, b.closed = nil, closed
		b.mu.Unlock()
		if begun == nil {
			continue
		}
		if begun.err = work(ctx); ctx.Err() != nil {
			begun.err = ErrDropped
		}
		close(begun.done)
	}
}

// Sync returns once the table is Ready and holds every write that was visible
// at the call, on its source if it has one. It fails at once if the table is
// blocked or has stopped, and otherwise tries for as long as ctx lasts.
func (ix *Indexer) Sync(ctx context.Context) error { return ix.barrier.join(ctx) }

// catchUp is one round. await is nil for a table that has no maintainer.
func (ix *Indexer) catchUp(ctx context.Context, await func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, SyncTimeout)
	defer cancel()
	for {
		err := ix.tryCatchUp(ctx, await)
		if _, blocked := errors.AsType[blockedError](err); err == nil || blocked {
			return err
		}
		if wake.Pause(ctx, retryInterval/5) {
			continue
		}
		switch state, _ := ix.State(); {
		case errors.Is(err, errIndexing):
			ix.problems.clear(bySync) // a large table that is loading well merely runs out of time
		case errors.Is(ctx.Err(), context.DeadlineExceeded) && (state == Loading || state == Ready):
			ix.report(bySync, Loading, err)
			ix.needsLoad.Send()
		}
		return ctx.Err()
	}
}

func (ix *Indexer) tryCatchUp(ctx context.Context, await func(context.Context) error) error {
	if state, err := ix.State(); state == Stopped {
		return err
	}
	x := ix.current.Load()
	end := kafka.LastStable
	if await != nil {
		if err := await(ctx); err != nil {
			return err
		}
		// A fence, or a transaction of an earlier release, may hold back the last stable offset for a moment.
		end = kafka.HighWatermark
	}
	topic, err := ix.describe(ctx)
	if err != nil {
		return err
	}
	if x == nil || x.topicID != topic.ID || x.rows.Partitions() < len(topic.Leaders) {
		if err := ix.readSettings(ctx); err != nil {
			return err
		}
		ix.needsInspect.Send()
		return errors.New("the topic is new to the index")
	}
	if err := ix.awaitOffsets(ctx, x, topic, end); err != nil {
		return err
	}
	isFirst := !x.loaded.Swap(true)
	ix.problems.clear(bySync)
	if isFirst {
		x.rows.Loaded()
		rows, bytes := x.rows.Size()
		ix.config.Logger.Info("a table has loaded", zap.Int("rows", rows), zap.Int64("bytes", bytes))
	}
	return nil
}

// awaitOffsets waits until the index spans what the topic does now.
func (ix *Indexer) awaitOffsets(ctx context.Context, x *topicIndex, topic kafka.Topic, end kafka.OffsetSpec) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()
	began := time.Now()
	ends, err := ix.config.Cluster.Offsets(ctx, topic, end)
	if err != nil {
		return err
	}
	if x.rows.Await(ctx, ends) != nil || x.switchover.await(ctx) != nil {
		return errIndexing
	}
	if x.rows.MarkCurrent(began); !ix.deletesRecords.Load() {
		return nil
	}
	starts, err := ix.config.Cluster.Offsets(ctx, topic, kafka.LogStart)
	for partition, start := range starts {
		err = errors.Join(err, x.rows.Apply(x.ctx, int32(partition), nil, nil, start, 0))
	}
	return err
}
