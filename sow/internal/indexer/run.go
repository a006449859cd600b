package indexer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
	"penstock/wire/records"
)

const (
	// settingsInterval is how often the settings of all tables' topics are read.
	settingsInterval = 10 * time.Second
	inspectTimeout   = 15 * time.Second
)

var errNotCreated = errors.New("its topic does not exist yet; the maintainer creates it, on a proxy that has the jobs role")

// Run indexes the topic until ctx ends, and then lets the rows go. If ctx ends
// with the cause ErrRebuilt, so do the feeds.
func (t *Indexer) Run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() {
		t.barrier.run(ctx, func(ctx context.Context) error { return t.catchUp(ctx, t.config.AwaitMaintainer) })
	})
	t.supervise(ctx)
	background.Wait()
	cause := ErrDropped
	if errors.Is(context.Cause(ctx), ErrRebuilt) {
		cause = ErrRebuilt
	}
	t.problems.set(bySupervisor, Stopped, cause)
	t.discard(cause)
}

// supervise looks at the topic when it changes, and starts and stops reading it.
func (t *Indexer) supervise(ctx context.Context) {
	var reading *reader
	defer func() { reading.stop() }()
	for ctx.Err() == nil {
		found, err := t.inspect(ctx)
		_, blocked := errors.AsType[blockedError](err)
		switch {
		case ctx.Err() != nil:
		case blocked:
			reading = reading.stop()
			t.report(bySupervisor, Blocked, err)
			t.reload(err)
		case errors.Is(err, errNotCreated):
			reading = reading.stop()
			t.problems.set(bySupervisor, Loading, err) // not worth a warning: every table begins so
			t.reload(err)
		case err != nil:
			t.report(bySupervisor, Loading, err)
		default:
			t.problems.clear(bySupervisor)
			reading = t.ensureReader(ctx, reading, found)
		}
		interval := settingsInterval
		if err != nil {
			interval = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(time.Now().Truncate(interval).Add(interval))): // all tables at once, to share a request
		case <-t.needsInspect:
			wake.Pause(ctx, retryInterval/10)
		case <-reading.failed():
			cause := context.Cause(reading.ctx)
			reading = reading.stop()
			t.recoverFrom(ctx, cause)
		}
	}
}

func (t *Indexer) ensureReader(ctx context.Context, reading *reader, found kafka.Topic) *reader {
	r := t.current.Load()
	if r == nil || r.topicID != found.ID {
		reading = reading.stop()
		t.reload(errors.New("its topic was made again"))
		newIndex := index.New
		if t.config.AwaitMaintainer == nil {
			newIndex = index.NewInPlace
		}
		r = &topicIndex{rows: newIndex(t.config.Budget, t.limit.Load()), id: rand.Text(), topicID: found.ID}
		r.ctx, r.cancel = context.WithCancelCause(ctx)
		t.problems.clear(bySync)
		t.current.Store(r)
	}
	r.rows.SetLimit(t.limit.Load())
	r.rows.Grow(len(found.Leaders))
	// One that has failed stays, until the supervisor has seen why.
	if reading != nil && (reading.ctx.Err() != nil || len(found.Leaders) <= len(reading.topic.Leaders)) {
		return reading
	}
	reading.stop()
	return t.startReader(ctx, r, found)
}

// recoverFrom drops an index that can go no further. After a full one it waits
// until there is more room.
func (t *Indexer) recoverFrom(ctx context.Context, cause error) {
	if ctx.Err() != nil {
		return
	}
	r, budget := t.current.Load(), t.config.Budget
	var hasRoom func() bool
	switch _, reached := r.rows.Size(); {
	case errors.Is(cause, index.ErrFull):
		limit := r.rows.Limit()
		cause = fmt.Errorf("its rows need more than max_memory_bytes (%d); raise the table's limit", limit)
		hasRoom = func() bool { return t.limit.Load() > limit }
	case errors.Is(cause, index.ErrOverBudget):
		limit := budget.Limit()
		cause = fmt.Errorf("the rows of all tables need more than sow_limits.max_memory_bytes (%d); raise it and reload, or drop a table", limit)
		// The margin keeps a table that will never fit from loading over and over.
		hasRoom = func() bool { return budget.Limit() > limit || budget.Limit()-budget.Used() > reached+reached/4 }
	case errors.Is(cause, records.ErrTooLarge):
		_, limit := t.config.Cluster.ReadBudget()
		hasRoom = func() bool {
			_, now := t.config.Cluster.ReadBudget()
			return now > limit
		}
	default:
		t.config.Logger.Warn("loading a table afresh", zap.Error(cause))
		t.reload(cause)
		wake.Pause(ctx, retryInterval)
		return
	}
	cause = blockedError{fmt.Errorf("%w: %w", ErrStopped, cause)}
	t.report(bySupervisor, Stopped, cause)
	t.discard(cause)
	for !hasRoom() && ctx.Err() == nil {
		t.needsInspect.Wait(ctx, time.Second)
	}
	t.problems.clear(bySupervisor)
}

func (t *Indexer) reload(cause error) { t.discard(fmt.Errorf("%w: %w", errReloaded, cause)) }

func (t *Indexer) discard(cause error) {
	if r := t.current.Swap(nil); r != nil {
		r.cancel(cause)
		r.rows.Close(cause)
	}
}
