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
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
	"penstock/wire/records"
)

const (
	// settingsInterval is how often the settings of all tables' topics are read.
	settingsInterval = 10 * time.Second
	inspectTimeout   = 15 * time.Second
	minFreeBytes     = 64 << 20
)

var errNotCreated = errors.New("its topic does not exist yet; the maintainer creates it, on a proxy that has the jobs role")

// Run indexes the topic until ctx ends, and then lets the rows go. If ctx ends
// with the cause ErrRebuilt, so do the feeds.
func (ix *Indexer) Run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() {
		ix.barrier.run(ctx, func(ctx context.Context) error { return ix.catchUp(ctx, ix.config.AwaitMaintainer) })
	})
	ix.supervise(ctx)
	background.Wait()
	cause := ErrDropped
	if errors.Is(context.Cause(ctx), ErrRebuilt) {
		cause = ErrRebuilt
	}
	ix.problems.set(bySupervisor, Stopped, cause)
	ix.discard(cause, true)
}

// supervise looks at the topic when it changes, and starts and stops reading it.
func (ix *Indexer) supervise(ctx context.Context) {
	var reading *reader
	defer func() { reading.stop() }()
	for ctx.Err() == nil {
		found, err := ix.inspect(ctx)
		if err == nil {
			reading, err = ix.ensureReader(ctx, reading, found)
		}
		_, blocked := errors.AsType[blockedError](err)
		switch {
		case ctx.Err() != nil:
		case blocked:
			reading = reading.stop()
			state := Blocked
			if errors.Is(err, ErrStopped) {
				state = Stopped
			}
			ix.report(bySupervisor, state, err)
			ix.reload(err, true)
		case errors.Is(err, errNotCreated):
			reading = reading.stop()
			ix.problems.set(bySupervisor, Loading, err) // not worth a warning: every table begins so
			ix.reload(err, true)
		case err != nil:
			ix.report(bySupervisor, Loading, err)
		default:
			ix.problems.clear(bySupervisor)
		}
		interval := settingsInterval
		if err != nil {
			interval = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(time.Now().Truncate(interval).Add(interval))): // all tables at once, to share a request
		case <-ix.needsInspect:
			wake.Pause(ctx, retryInterval/10)
		case <-reading.failed():
			cause := context.Cause(reading.ctx)
			reading = reading.stop()
			ix.recoverFrom(ctx, cause)
		}
	}
}

func (ix *Indexer) ensureReader(ctx context.Context, reading *reader, found kafka.Topic) (_ *reader, err error) {
	x, settings := ix.current.Load(), ix.settings.Load()
	switch {
	case x == nil:
	case x.topicID != found.ID:
		err = errors.New("its topic was made again")
	case settings.OnDisk != (x.rows.Disk() != nil):
		err = errors.New("its storage has changed")
	}
	if x == nil || err != nil {
		reading = reading.stop()
		ix.reload(err, false)
		rows, err := ix.newIndex(ctx, settings, found)
		if err != nil {
			return nil, err
		}
		x = &topicIndex{rows: rows, id: rand.Text(), topicID: found.ID, switchover: switchover{begun: wake.New()}}
		x.ctx, x.cancel = context.WithCancelCause(ctx)
		ix.problems.clear(bySync)
	}
	x.rows.SetLimit(settings.Limit)
	x.rows.Grow(len(found.Leaders))
	// Only growth can pass a limit, and that shows at the next write.
	_ = x.rows.SetIndexes(settings.Values, settings.Indexes)
	ix.current.Store(x)
	// One that has failed stays, until the supervisor has seen why.
	if reading != nil && (reading.ctx.Err() != nil || len(found.Leaders) <= len(reading.topic.Leaders)) {
		return reading, nil
	}
	reading.stop()
	return ix.startReader(ctx, x, found), nil
}

// recoverFrom drops an index that can go no further. After a full one it waits
// until there is more room.
func (ix *Indexer) recoverFrom(ctx context.Context, cause error) {
	if ctx.Err() != nil {
		return
	}
	x, budget := ix.current.Load(), ix.config.Budget
	settings := ix.settings.Load()
	var hasRoom func() bool
	switch _, reached := x.rows.Size(); {
	case errors.Is(cause, index.ErrFull):
		limit := x.rows.Limit()
		cause = fmt.Errorf("its rows need more than max_memory_bytes (%d); raise the table's limit", limit)
		hasRoom = func() bool { return ix.settings.Load().Limit > limit || ix.settings.Load().isSmallerThan(settings) }
	case errors.Is(cause, index.ErrOverBudget):
		limit := budget.Limit()
		cause = fmt.Errorf("the rows of all tables need more than sow_limits.max_memory_bytes (%d); raise it and reload, or drop a table", limit)
		// The margin keeps a table that will never fit from loading over and over.
		hasRoom = func() bool {
			return budget.Limit() > limit || budget.Limit()-budget.Used() > reached+reached/4 || ix.settings.Load().isSmallerThan(settings)
		}
	case errors.Is(cause, disk.ErrFull):
		// The files go, so room for them alone would fill the disk again.
		needed := x.rows.Disk().Size()*3/2 + minFreeBytes
		hasRoom = func() bool { return ix.config.Disk.Free() > needed || !ix.settings.Load().OnDisk }
	case errors.Is(cause, records.ErrTooLarge):
		_, limit := ix.config.Cluster.ReadBudget()
		hasRoom = func() bool {
			_, now := ix.config.Cluster.ReadBudget()
			return now > limit
		}
	default:
		ix.config.Logger.Warn("loading a table afresh", zap.Error(cause))
		ix.reload(cause, false)
		wake.Pause(ctx, retryInterval)
		return
	}
	cause = blockedError{fmt.Errorf("%w: %w", ErrStopped, cause)}
	ix.report(bySupervisor, Stopped, cause)
	ix.discard(cause, true)
	for !hasRoom() && ctx.Err() == nil {
		ix.needsInspect.Wait(ctx, time.Second)
	}
	ix.problems.clear(bySupervisor)
}

func (ix *Indexer) reload(cause error, keepFiles bool) {
	ix.discard(fmt.Errorf("%w: %w", errReloaded, cause), keepFiles)
}

func (ix *Indexer) discard(cause error, keepFiles bool) {
	if x := ix.current.Swap(nil); x != nil {
		x.cancel(cause)
		x.rows.Close(cause, keepFiles)
	}
}
