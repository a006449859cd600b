// Package wake lets any goroutine tell one other that there is work, without
// waiting for it.
package wake

import (
	"context"
	"time"
)

// Signal holds at most one call, so calls that come before the receiver looks
// count as one. The receiver may select on it.
type Signal chan struct{}

// New gives a Signal that nobody has sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns at a call or after atMost, and reports false if ctx has ended.
func (s Signal) Wait(ctx context.Context, atMost time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-time.After(atMost):
	}
	return ctx.Err() == nil
}

// Pause waits for d, and reports false if ctx has ended.
func Pause(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, d) }
