// Package pool runs a bounded number of goroutines on behalf of the event loops.
package pool

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Pool is safe for any goroutine.
type Pool struct {
	size   int64
	slots  *semaphore.Weighted
	ctx    context.Context
	cancel context.CancelFunc
}

// New returns a Pool that runs at most size goroutines at a time.
func New(size int64) *Pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{size: size, slots: semaphore.NewWeighted(size), ctx: ctx, cancel: cancel}
}

// Start never blocks. It reports false if the pool is full or finished.
func (p *Pool) Start(work func(context.Context)) bool {
	if !p.slots.TryAcquire(1) {
		return false
	}
	go func() {
		defer p.slots.Release(1)
		work(p.ctx)
	}()
	return true
}

// Finish takes no more work, and cancels what is still running when ctx ends.
func (p *Pool) Finish(ctx context.Context) {
	defer p.cancel()
	defer context.AfterFunc(ctx, p.cancel)()
	_ = p.slots.Acquire(context.WithoutCancel(ctx), p.size) // Only the end of its context could fail it.
}
