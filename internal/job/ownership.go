package job

import (
	"context"
	"time"

	"go.uber.org/zap"

	"penstock/internal/wake"
)

const (
	stallPause = 250 * time.Millisecond
	// maxTurns is how many jobs may wait for the transaction coordinators at once.
	maxTurns = 192
)

// Ownership is a run's hold on its job. It is all that a Spec's Run gets.
type Ownership struct {
	task    *task
	stalled bool
}

// Confirm fails unless this proxy owns the job. It goes through the control log,
// so the answer rests on no clock. Jobs that ask at once share one record.
func (o *Ownership) Confirm(ctx context.Context) error { return o.task.confirm(ctx) }

// WithCoordinatorSlot is for a step that needs a transaction coordinator. Its time counts from its turn,
// or a thousand jobs that start at once would time out behind each other, over and over.
func (o *Ownership) WithCoordinatorSlot(life context.Context, step func(context.Context) error) error {
	turns := o.task.runner.turns
	if err := turns.Acquire(life, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	return inTime(life, step)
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
