// Package backoff spaces out retries, with delays that double up to a limit.
// A Policy holds no state, so any goroutine may use it.
package backoff

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"penstock/internal/wake"
)

// Policy is a delay that begins at First and doubles until it reaches Max.
type Policy struct {
	First, Max time.Duration
	// Jitter moves each delay at random by up to this fraction of it, either way.
	Jitter float64
}

// Constant is the policy whose every delay is d.
func Constant(d time.Duration) Policy { return Policy{First: d, Max: d} }

// Delay is the pause after the failure of an attempt. Attempts count from 0.
func (p Policy) Delay(attempt int) time.Duration {
	delay := p.Max
	if attempt = max(attempt, 0); p.First <= p.Max>>attempt {
		delay = p.First << attempt
	}
	if p.Jitter > 0 {
		delay += time.Duration(float64(delay) * p.Jitter * (2*rand.Float64() - 1))
	}
	return delay
}

// Wait pauses for Delay, and reports false if ctx has ended.
func (p Policy) Wait(ctx context.Context, attempt int) bool { return wake.Pause(ctx, p.Delay(attempt)) }

// Attempts yields 0 at once, even if ctx has ended, and then 1, 2 and so on,
// each after its pause. It stops when ctx ends.
func (p Policy) Attempts(ctx context.Context) iter.Seq[int] {
	return func(yield func(int) bool) {
		for attempt := 0; yield(attempt) && p.Wait(ctx, attempt); {
			attempt++
		}
	}
}

// Retry calls try until it succeeds, its error is not retriable or ctx ends. It
// gives the last error of try.
func (p Policy) Retry(ctx context.Context, retriable func(error) bool, try func() error) (err error) {
	for range p.Attempts(ctx) {
		if err = try(); err == nil || !retriable(err) {
			break
		}
	}
	return err
}
