package job

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/backoff"
	"penstock/internal/control"
	"penstock/internal/wake"
)

const (
	// retryDelay is the pause before a failed read of progress is tried again.
	retryDelay = 100 * time.Millisecond
	// StepTimeout bounds each wait for the cluster, so that it shows as an error.
	StepTimeout   = 45 * time.Second
	maxErrorBytes = 1024
)

// task is one job for as long as this proxy owns it.
type task struct {
	runner *Runner
	spec   Spec
	owner  control.ProxyID
	logger *zap.Logger
	stop   context.CancelFunc
	done   chan struct{}
	// trouble lasts until a run makes progress.
	trouble atomic.Value
	begun   atomic.Value
	// failing is set from a failure until a run makes progress.
	failing atomic.Bool
	records prometheus.Counter
	// tell is set for a Draft, whose troubles are not the job's.
	tell func(error)
}

func (r *Runner) start(ctx context.Context, spec Spec, owner control.ProxyID) *task {
	t := &task{runner: r, spec: spec, owner: owner, logger: r.logger.With(zap.String("job", spec.Name)), done: make(chan struct{})}
	t.records = r.metrics.records.WithLabelValues(spec.Name)
	ctx, t.stop = context.WithCancel(ctx)
	go func() {
		defer close(t.done)
		t.logger.Info("took over a job")
		t.keepRunning(ctx)
		t.logger.Info("stopped a job")
	}()
	return t
}

// keepRunning starts one run after another until ctx ends.
func (t *task) keepRunning(ctx context.Context) {
	restarts := backoff.Policy{First: 100 * time.Millisecond, Max: 10 * time.Second}
	for failures, delay := 0, time.Duration(0); ; {
		err := t.run(ctx)
		if ctx.Err() != nil {
			return
		}
		if !t.failing.Load() {
			failures, delay = 0, 0
		}
		if IsStopped(err) {
			t.logger.Error("a job cannot go on until it is changed", zap.Error(err))
			t.runner.metrics.failures.WithLabelValues(t.spec.Name).Inc()
			t.report(err, true)
			t.awaitRemedy(ctx, err)
		} else if !errors.Is(err, ErrRestart) {
			failures, delay = failures+1, restarts.Delay(failures)
			t.failing.Store(true)
			t.logger.Warn("a job failed, and will start again from its last checkpoint", zap.Error(err), zap.Duration("after", delay))
			t.runner.metrics.failures.WithLabelValues(t.spec.Name).Inc()
			t.report(err, false)
		}
		if !wake.Pause(ctx, delay) {
			return
		}
	}
}

// awaitRemedy waits for those that change no Spec.
func (t *task) awaitRemedy(ctx context.Context, stopped error) {
	_, before := t.runner.cluster.ReadBudget()
	for limit := before; limit <= before && wake.Pause(ctx, time.Second) && !HasPassed(stopped); {
		_, limit = t.runner.cluster.ReadBudget()
	}
}

func (t *task) lastTrouble() trouble {
	last, _ := t.trouble.Load().(trouble)
	return last
}

// report shows an error on every proxy.
func (t *task) report(err error, stopped bool) {
	if t.tell != nil {
		t.tell(err)
		return
	}
	text := err.Error()
	now := trouble{Error: strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?"), Stopped: stopped}
	if t.trouble.Swap(now) != now {
		t.runner.wake.Send()
	}
}

func (t *task) noteBegun(now begunEntry) {
	if t.begun.Swap(now) != now {
		t.runner.wake.Send()
	}
}

func (t *task) recovered() {
	if t.failing.Store(false); t.lastTrouble() != (trouble{}) {
		t.trouble.Store(trouble{})
		t.runner.wake.Send()
	}
}

// run lasts until the first error. Nothing in memory outlives it.
func (t *task) run(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			t.logger.Error("a job panicked", zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
			err = fmt.Errorf("the job panicked: %v", cause)
		}
	}()
	ctx, end := context.WithCancel(ctx)
	defer end()
	if prepare := t.latest().Prepare; prepare != nil {
		if err := withStepTimeout(ctx, prepare); err != nil {
			return err
		}
	}
	if run := t.latest().Run; run != nil {
		return run(ctx, &Ownership{task: t})
	}
	session, err := t.takeOver(ctx)
	if err != nil {
		return err
	}
	defer session.runDeferred()
	defer session.checkpoints.close()
	defer session.watch()()
	if drive := t.latest().Drive; drive != nil {
		return drive(ctx, session)
	}
	worker, err := t.latest().Open(ctx, session)
	if err != nil {
		return err
	}
	return session.consume(ctx, worker)
}

// latest has the functions of the last reload that left the work the same.
func (t *task) latest() Spec {
	if spec := t.runner.configured()[t.spec.Name]; sameWork(spec, t.spec) {
		return spec
	}
	return t.spec
}
