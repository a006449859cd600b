//go:build linux

package lab

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Patience is how long a step may take that should take no time.
const Patience = 30 * time.Second

const pollInterval = 10 * time.Millisecond

// Poll waits until done returns nil. It gives up at once if alive fails.
func Poll(ctx context.Context, alive, done func() error) error {
	return PollFor(ctx, Patience, alive, done)
}

// PollFor is Poll for what may take long.
func PollFor(ctx context.Context, limit time.Duration, alive, done func() error) error {
	for deadline := time.Now().Add(limit); ; {
		err := done()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		if err := alive(); err != nil {
			return err
		}
		if err := Pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// Pause sleeps, unless ctx ends first.
func Pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Begin returns the context of a whole run. It ends at the limit, or on an interrupt.
func Begin(limit time.Duration) (_ context.Context, end func()) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run took longer than its limit of %s", limit))
	return ctx, func() { cancel(); stop() }
}
