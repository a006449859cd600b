package maintain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/backoff"
	"penstock/internal/job"
	"penstock/internal/wake"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/draft"
	"penstock/sow/internal/maintain/worker"
)

const maxReasonBytes = 1024

// LossError means that a change would lose rows.
type LossError struct{ draft.Counts }

func (e *LossError) Error() string {
	return fmt.Sprintf("the change would lose %d of %d rows, which the new definition cannot keep, and whose records Kafka may have deleted", e.Lost, e.Rows)
}

func (m *Maintainer) draftConfig(previous job.Progress, tell func(error)) draft.Config {
	// A draft may be thrown away, so the proxy's metrics leave it out.
	unseen := prometheus.NewCounter(prometheus.CounterOpts{Name: "unseen"})
	return draft.Config{
		Spec: m.Spec(), Previous: previous, Table: m.Table, Earlier: m.earlierTable(previous),
		Jobs: m.Jobs, Cluster: m.Cluster, Budget: m.Budget, Tell: tell,
		NewRun: func(ctx context.Context, table *define.Table, session *job.Session) *worker.Run {
			run := m.newRun(ctx, table, session, worker.Metrics{Rejected: unseen, Outdated: unseen, Ties: unseen, Unmatched: unseen})
			run.Scratch = true
			return run
		},
		OpenView: func(ctx context.Context, run *worker.Run) (job.Worker, error) {
			return openView(ctx, run, &historyStart{session: run.Session, began: time.Now()})
		},
	}
}

// MayLose reports whether Kafka may have deleted any record that a build was made from. If not, no change loses a row.
func (m *Maintainer) MayLose(ctx context.Context, previous job.Progress) (bool, error) {
	return draft.MayLose(ctx, m.draftConfig(previous, func(error) {}))
}

// Preview counts what a change to this definition would do to the table. It writes nothing.
func (m *Maintainer) Preview(ctx context.Context) (draft.Counts, error) {
	previous, err := m.Jobs.Progress(ctx, m.Table.Job())
	if err != nil {
		return draft.Counts{}, err
	}
	// Nobody would see why it waits.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d, err := draft.Make(ctx, m.draftConfig(previous, fail))
	if err != nil && ctx.Err() != nil {
		return draft.Counts{}, context.Cause(ctx)
	} else if err != nil {
		return draft.Counts{}, err
	}
	defer d.Close()
	return d.Compare(ctx)
}

// prepare gives a draft that has nearly caught up, and would lose no row without consent.
func (m *Maintainer) prepare(ctx context.Context, previous job.Progress, tell func(error)) (*draft.Draft, error) {
	if err := m.awaitInputs(ctx, tell); err != nil {
		return nil, err
	}
	if source := m.Table.NamedSource(); source != "" {
		brief, cancel := context.WithTimeout(ctx, job.StepTimeout)
		defer cancel()
		if _, err := m.Jobs.EnsureSource(brief, source); err != nil {
			return nil, err
		}
	}
	d, err := draft.Make(ctx, m.draftConfig(previous, tell))
	if err != nil {
		return nil, err
	}
	if _, err := m.compare(ctx, d); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (m *Maintainer) compare(ctx context.Context, d *draft.Draft) (draft.Counts, error) {
	counts, err := d.Compare(ctx)
	if err == nil && counts.Lost > 0 && !m.Table.AcceptsLoss(d.Previous.Revision) {
		err = &LossError{counts}
	}
	return counts, err
}

// adopt is for a session that writes nothing else from now on. It gives job.ErrRestart once the change is made.
func (m *Maintainer) adopt(ctx context.Context, s *job.Session, d *draft.Draft) error {
	if err := d.CatchUp(ctx); err != nil {
		return err
	}
	counts, err := m.compare(ctx, d)
	if err != nil {
		return err
	}
	d.Job.Notes[runningNote] = encodeRunning(m.Table)
	restartHistory(d.Job.Notes, s.Notes)
	if err = d.Adopt(ctx, s, counts); errors.Is(err, job.ErrRestart) {
		m.Metrics.Rejected.Add(float64(counts.Rejected))
	}
	return err
}

// change prepares the next definition on a goroutine of its own, while the job's runs the earlier one.
type change struct {
	next    *Maintainer
	session *job.Session
	// obstacle is the changeNote that the job is to store.
	obstacle atomic.Pointer[string]
	// earlierStopped ends the wait for room on the disk, since the job then does that itself.
	earlierStopped atomic.Bool
	// ready is set before done is closed, unless the change is held or the run has ended.
	ready *draft.Draft
	done  chan struct{}
}

func (m *Maintainer) openWithChange(ctx context.Context, session *job.Session) (job.Worker, error) {
	c := &change{next: m.Next, session: session, done: make(chan struct{})}
	earlier, stopEarlier := context.WithCancel(ctx)
	preparing, stopPreparing := context.WithCancel(ctx)
	previous := session.Previous
	go func() {
		defer close(c.done)
		if c.ready = c.prepare(preparing, previous); c.ready != nil {
			stopEarlier() // it may be waiting for what the change does away with
			session.Wake()
		}
	}()
	session.Defer(func() {
		stopPreparing()
		if <-c.done; c.ready != nil {
			c.ready.Close()
		}
	})
	// end is for when the earlier definition has stopped, with or without an error.
	end := func(err error) error {
		if earlier.Err() == nil && !job.IsStopped(err) {
			return err
		}
		stopEarlier()
		if session.StopReading(); job.IsStopped(err) {
			c.earlierStopped.Store(true)
			session.Report(err) // the change may be the remedy
		}
		if <-c.done; c.ready == nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		return c.next.adopt(ctx, session, c.ready)
	}
	step, err := m.openWorker(earlier, session)
	if err != nil {
		return nil, end(err)
	}
	return func(_ context.Context, in []*kgo.Record) (out []*kgo.Record, err error) {
		if note := c.obstacle.Load(); note != nil {
			session.Notes[changeNote] = *note
		}
		if earlier.Err() == nil {
			if out, err = step(earlier, in); err == nil {
				return out, nil
			}
		}
		return nil, end(err)
	}, nil
}

// prepare tries until the draft is ready. It gives nil for a change that only an operator can help along.
func (c *change) prepare(ctx context.Context, previous job.Progress) *draft.Draft {
	for range (backoff.Policy{First: 100 * time.Millisecond, Max: 30 * time.Second}).Attempts(ctx) {
		d, err := c.next.prepare(ctx, previous, func(cause error) { c.tell(Obstacle{}, cause) })
		switch loss, lossy := errors.AsType[*LossError](err); {
		case err == nil || ctx.Err() != nil:
			return d
		case lossy:
			c.tell(Obstacle{Held: true, Lost: loss.Lost}, fmt.Errorf("%w; restore the definition, or run penstock sow rebuild %s --accept-loss", err, c.next.Table.Name))
			return nil
		case job.IsStopped(err):
			c.tell(Obstacle{Held: true}, err)
			for !job.HasPassed(err) {
				if c.earlierStopped.Load() || !wake.Pause(ctx, time.Second) {
					return nil
				}
			}
		}
		c.tell(Obstacle{}, err)
	}
	return nil
}

func (c *change) tell(obstacle Obstacle, cause error) {
	reason := cause.Error()
	obstacle.Format, obstacle.Revision, obstacle.Reason = noteFormat, c.next.Table.Revision, strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "?")
	note := encodeNote(obstacle)
	if before := c.obstacle.Swap(&note); before == nil || *before != note {
		c.session.Wake()
	}
}
