package job

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/wake"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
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
	// failing is set from a failure until a run makes progress. backoff belongs to the task's goroutine.
	failing atomic.Bool
	backoff time.Duration
	records prometheus.Counter
}

func (r *Runner) start(ctx context.Context, spec Spec, owner control.ProxyID) *task {
	t := &task{runner: r, spec: spec, owner: owner, logger: r.logger.With(zap.String("job", spec.Name)), done: make(chan struct{})}
	t.records = r.records.WithLabelValues(spec.Name)
	ctx, t.stop = context.WithCancel(ctx)
	go func() {
		defer close(t.done)
		t.logger.Info("took over a job")
		for {
			err := t.run(ctx)
			if ctx.Err() != nil {
				break
			}
			if !t.failing.Load() {
				t.backoff = 0
			}
			if _, stopped := errors.AsType[stoppedError](err); stopped {
				t.logger.Error("a job cannot go on until it is changed", zap.Error(err))
				t.runner.failures.WithLabelValues(t.spec.Name).Inc()
				t.report(err, true)
				t.awaitLargerBudget(ctx)
			} else if !errors.Is(err, ErrRestart) {
				t.failed(err)
			}
			if !wake.Pause(ctx, t.backoff) {
				break
			}
		}
		t.logger.Info("stopped a job")
	}()
	return t
}

// awaitLargerBudget waits for the one remedy that changes no Spec.
func (t *task) awaitLargerBudget(ctx context.Context) {
	_, before := t.runner.cluster.ReadBudget()
	for limit := before; limit <= before && wake.Pause(ctx, time.Second); {
		_, limit = t.runner.cluster.ReadBudget()
	}
}

func (t *task) lastTrouble() trouble {
	last, _ := t.trouble.Load().(trouble)
	return last
}

func (t *task) failed(err error) {
	t.backoff = min(max(2*t.backoff, minBackoff), maxBackoff)
	t.failing.Store(true)
	t.logger.Warn("a job failed, and will start again from its last checkpoint", zap.Error(err), zap.Duration("after", t.backoff))
	t.runner.failures.WithLabelValues(t.spec.Name).Inc()
	t.report(err, false)
}

// report shows an error on every proxy.
func (t *task) report(err error, stopped bool) {
	text := err.Error()
	now := trouble{Error: strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?"), Stopped: stopped}
	if t.trouble.Swap(now) != now {
		t.runner.wake.Send()
	}
}

func (t *task) noteBegun(now begun) {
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

// run is one life of the job. Nothing in memory outlives it.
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
		if err := inTime(ctx, prepare); err != nil {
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

func sameWork(a, b Spec) bool {
	return a.Name == b.Name && a.Revision == b.Revision && a.Settings == b.Settings && slices.Equal(a.Sources, b.Sources) &&
		a.Output == b.Output && slices.Equal(a.OtherOutputs, b.OtherOutputs)
}

// confirm goes through the log, so that the answer rests on no clock.
func (t *task) confirm(ctx context.Context) error {
	result, err := t.runner.confirm(ctx)
	if err != nil {
		return fmt.Errorf("confirm the job's owner: %w", err)
	}
	if readOwnership(result.State, t.spec.Name).Proxy != t.owner || !result.State.Alive(t.owner) {
		return errors.New("this proxy no longer owns the job")
	}
	return nil
}
