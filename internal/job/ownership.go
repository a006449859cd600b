package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"penstock/internal/wake"
)

const (
	stallPause = 250 * time.Millisecond
	// coordinatorSlots is how many jobs may wait for the transaction coordinators at once.
	coordinatorSlots = 192
)

// Ownership lets a run confirm that it owns its job, and report on it. It is all that a Spec's Run gets.
type Ownership struct {
	task    *task
	stalled bool
}

// Confirm fails unless this proxy owns the job. It goes through the control log,
// so the answer rests on no clock. Jobs that ask at once share one record.
func (o *Ownership) Confirm(ctx context.Context) error {
	t := o.task
	result, err := t.runner.confirm(ctx)
	if err != nil {
		return fmt.Errorf("confirm the job's owner: %w", err)
	}
	if readOwner(result.State, t.spec.Name).Proxy != t.owner || !result.State.Alive(t.owner) {
		return errors.New("this proxy no longer owns the job")
	}
	return nil
}

// WithCoordinatorSlot is for a step that needs a transaction coordinator. Its timeout counts from when it gets a slot,
// or a thousand jobs that start at once would time out behind each other, over and over.
func (o *Ownership) WithCoordinatorSlot(life context.Context, step func(context.Context) error) error {
	slots := o.task.runner.coordinatorSlots
	if err := slots.Acquire(life, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	return withStepTimeout(life, step)
}

// Report shows on every proxy what holds the job up.
func (o *Ownership) Report(cause error) { o.task.report(cause, false) }

// Recovered clears what Report, Stall or a failed run has shown.
func (o *Ownership) Recovered() {
	o.stalled = false
	o.task.recovered()
}

// Stall shows on every proxy why the job cannot go on, and pauses. Unlike an
// error, it costs the job none of its state. It fails only if ctx ends.
func (o *Ownership) Stall(ctx context.Context, cause error) error {
	if !o.stalled && ctx.Err() == nil {
		o.stalled = true
		o.task.logger.Warn("a job is waiting", zap.Error(cause))
		o.Report(cause)
	}
	wake.Pause(ctx, stallPause)
	return ctx.Err()
}

func withStepTimeout(life context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(life, StepTimeout)
	defer cancel()
	return step(ctx)
}

// WithGracePeriod returns a context that ends a moment after a job's, so that a write under way can finish.
func WithGracePeriod(job context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(job))
	forgetStop := context.AfterFunc(job, func() { time.AfterFunc(stopGrace, cancel) })
	return ctx, func() {
		forgetStop()
		cancel()
	}
}
