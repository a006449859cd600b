package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// transactionTimeout is also the longest that a dead owner's open transaction
	// can hold up readers, when no proxy takes the job over.
	transactionTimeout = 30 * time.Second
	// stepTimeout bounds each wait for the cluster, so that it shows as an error.
	stepTimeout = transactionTimeout + 15*time.Second
	// MaxBatchBytes is the largest batch that a job writes, which its own topics take.
	MaxBatchBytes = 9 << 20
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
	backoff time.Duration
}

func (r *Runner) start(ctx context.Context, spec Spec, owner control.ProxyID) *task {
	t := &task{runner: r, spec: spec, owner: owner, logger: r.logger.With(zap.String("job", spec.Name)), done: make(chan struct{})}
	ctx, t.stop = context.WithCancel(ctx)
	go func() {
		defer close(t.done)
		t.logger.Info("took over a job")
		for {
			err := t.run(ctx)
			if ctx.Err() != nil {
				break
			}
			if _, stopped := errors.AsType[stoppedError](err); stopped {
				t.logger.Error("a job cannot go on until it is changed", zap.Error(err))
				t.runner.failures.WithLabelValues(t.spec.Name).Inc()
				t.report(err, true)
				<-ctx.Done()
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

func (t *task) lastTrouble() trouble {
	last, _ := t.trouble.Load().(trouble)
	return last
}

func (t *task) failed(err error) {
	t.backoff = min(max(2*t.backoff, minBackoff), maxBackoff)
	t.logger.Warn("a job failed, and will start again from its last commit", zap.Error(err), zap.Duration("after", t.backoff))
	t.runner.failures.WithLabelValues(t.spec.Name).Inc()
	t.report(err, false)
}

// report shows an error on every proxy.
func (t *task) report(err error, stopped bool) {
	text := err.Error()
	t.trouble.Store(trouble{Error: strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?"), Stopped: stopped})
	t.runner.wake.Send()
}

func (t *task) recovered() {
	if t.backoff = 0; t.lastTrouble() != (trouble{}) {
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
	c := t.runner.cluster
	client, err := c.NewKafka(append([]kgo.Opt{
		kgo.TransactionalID(c.TransactionalID(t.spec.Name)), kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(MaxBatchBytes),
		// Whole steps make the fewest requests. Workers bound what a step holds.
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(math.MaxInt32),
		// gzip, the one codec that every client reads, would cost more than all the rest of a job.
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, t.latest().Options...)...)
	if err != nil {
		return err
	}
	closeClient := sync.OnceFunc(client.Close)
	defer closeClient()
	session, err := t.open(ctx, client)
	if err != nil {
		return err
	}
	session.closeClient = closeClient
	if drive := t.latest().Drive; drive != nil {
		return drive(ctx, session)
	}
	worker, err := t.latest().Open(ctx, session)
	if err != nil {
		return err
	}
	return session.consume(ctx, worker)
}

// open fences earlier owners, and only then learns where the job stands.
func (t *task) open(ctx context.Context, client *kgo.Client) (*Session, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if prepare := t.latest().Prepare; prepare != nil {
		if err := prepare(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.runner.progress.ensure(ctx); err != nil {
		return nil, err
	}
	// A transactional id fences in both directions. The first check spares the
	// rightful owner, and the second catches a change in between.
	if err := t.confirm(ctx); err != nil {
		return nil, err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		return nil, fmt.Errorf("take over the transactional id: %w", err)
	}
	if err := t.confirm(ctx); err != nil {
		return nil, err
	}
	s := &Session{task: t, client: client}
	err := kafka.WhileSettling(ctx, func() (err error) {
		s.Sources, s.Output, err = t.runner.describe(ctx, t.latest())
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.Previous, err = t.runner.progress.read(ctx, t.spec.Name, true); err != nil {
		return nil, err
	}
	s.Notes = map[string]string{}
	maps.Copy(s.Notes, s.Previous.Notes)
	if s.Previous.continues(t.spec.Revision, s.Output) {
		s.Continue()
	} else {
		s.Rebuild = s.Previous.Format != 0
		s.startOver()
	}
	return s, nil
}

// latest has the functions of the last reload that left the work the same.
func (t *task) latest() Spec {
	if spec := t.runner.configured()[t.spec.Name]; sameWork(spec, t.spec) {
		return spec
	}
	return t.spec
}

func sameWork(a, b Spec) bool {
	return a.Name == b.Name && a.Revision == b.Revision && a.Settings == b.Settings && slices.Equal(a.Sources, b.Sources) && a.Output == b.Output
}

// confirm goes through the log, so that the answer rests on no clock.
func (t *task) confirm(ctx context.Context) error {
	result, err := t.runner.control.Apply(ctx, control.Command{})
	if err != nil {
		return fmt.Errorf("confirm the job's owner: %w", err)
	}
	if readOwnership(result.State, t.spec.Name).Proxy != t.owner || !result.State.Alive(t.owner) {
		return errors.New("this proxy no longer owns the job")
	}
	return nil
}
