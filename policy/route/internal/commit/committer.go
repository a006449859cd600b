// Package commit writes the output of routed partitions in transactions, with their
// progress. The partitions of one proxy share a transaction. One whose sink is leased
// or has lately refused a write commits alone, under the transactional id of its job.
//
// Progress names the id under which it was written, and a new owner fences that id before
// it trusts the progress. A partition's first transaction under any id confirms its ownership
// between writing the progress and committing. So a later owner, which reads the progress
// topic to its end, either sees that id or has made the transaction abort.
//
// A Committer and its Links are safe for any goroutine. A Session belongs to its job's.
package commit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
)

const (
	// sharedTimeout is how long a partition that takes no write may hold up the shared transaction.
	sharedTimeout = 2 * time.Second
	// coordinatorTimeout is how long the shared id may be stuck before another is tried.
	coordinatorTimeout = 5 * time.Second
	// A partition is written to alone until it takes a write, at least isolationTime after it last refused one.
	isolationTime = 10 * time.Second
	maxIsolated   = 1 << 16
)

// Committer runs the transaction that a proxy's partitions share. It has a goroutine only while there is work.
type Committer struct {
	cluster *kafka.Client
	jobs    *job.Runner
	ids     *sharedIDs
	// batchLimit gives the largest batch for a destination.
	batchLimit func(topic string) int

	// shared belongs to the goroutine of commitWaiting. It is nil until it is needed, and once it is of no more use.
	shared *writer

	mu                sync.Mutex
	waiting           []*attempt
	committing        bool
	lastProgressTopic *progressTopic
	isolated          map[kafka.OutputPartition]isolation
}

// isolation keeps a partition out of the shared transaction, from its last refusal.
// It is stalled if that was for want of an answer, and it has taken nothing since.
type isolation struct {
	at      time.Time
	stalled bool
}

// progressTopic is the progress topic with one id. replaced is closed when it has been made again.
type progressTopic struct {
	kafka.Topic
	limit    int
	replaced chan struct{}
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, jobs *job.Runner, batchLimit func(topic string) int) *Committer {
	return &Committer{
		cluster: cluster, jobs: jobs, ids: &sharedIDs{cluster: cluster, control: log}, batchLimit: batchLimit,
		isolated: map[kafka.OutputPartition]isolation{},
	}
}

// ProgressTopic creates the progress topic if it is missing. If it is a new one, every Session is told.
func (c *Committer) ProgressTopic(ctx context.Context) (kafka.Topic, error) {
	topic, err := c.jobs.ProgressTopic(ctx)
	if known := c.progressTopic(); err != nil || known != nil && known.ID == topic.ID {
		return topic, err
	}
	limit, err := c.cluster.BatchLimit(ctx, topic.Name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && (c.lastProgressTopic == nil || c.lastProgressTopic.ID != topic.ID) {
		if c.lastProgressTopic != nil {
			close(c.lastProgressTopic.replaced)
		}
		c.lastProgressTopic = &progressTopic{topic, limit, make(chan struct{})}
	}
	return topic, err
}

func (c *Committer) progressTopic() *progressTopic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastProgressTopic
}

// retryError is the result of an attempt that is sure not to have been committed, and may be tried again.
type retryError struct{ error }

func (e retryError) Unwrap() error { return e.error }

var errAbandoned = errors.New("a partition left the transaction before its end")

// submit gives the attempt's result. Once ctx has ended, the attempt is committed only if its progress is in the log by then.
func (c *Committer) submit(ctx context.Context, a *attempt) error {
	a.done = make(chan error, 1)
	c.mu.Lock()
	if c.waiting = append(c.waiting, a); !c.committing {
		c.committing = true
		go c.commitWaiting()
	}
	c.mu.Unlock()
	select {
	case err := <-a.done:
		return err
	case <-ctx.Done():
		a.abandoned.Store(true)
		return ctx.Err()
	}
}

func (c *Committer) commitWaiting() {
	for {
		c.mu.Lock()
		attempts := slices.DeleteFunc(c.waiting, func(a *attempt) bool { return a.abandoned.Load() })
		c.waiting, c.committing = nil, len(attempts) > 0
		c.mu.Unlock()
		if len(attempts) == 0 {
			return
		}
		// A partition may have been isolated while they waited.
		if attempts = slices.DeleteFunc(attempts, c.rejectIsolated); len(attempts) > 0 {
			c.commitTogether(attempts)
		}
	}
}

func (c *Committer) rejectIsolated(a *attempt) bool {
	isolated, _ := c.isolationOf(a)
	if isolated {
		a.done <- retryError{errors.New("a partition has refused a write")}
	}
	return isolated
}

func (c *Committer) commitTogether(attempts []*attempt) {
	ctx, cancel := context.WithTimeout(context.Background(), kafka.TransactionTimeout)
	defer cancel()
	finish := func(err error) {
		for _, a := range attempts {
			if a.confirmErr != nil {
				a.done <- a.confirmErr
			} else {
				a.done <- err
			}
		}
	}
	var err error
	if c.shared == nil || !c.ids.stillHeld() {
		if c.shared, err = c.ids.take(ctx); err != nil {
			finish(retryError{err})
			return
		}
	}
	refused, err := c.write(ctx, c.shared, attempts, sharedTimeout)
	if err == nil && len(refused) == 0 {
		if err = c.shared.commit(ctx, attempts); err != nil {
			c.shared = nil
		}
		finish(err)
		return
	}
	c.noteRefusals(refused)
	for at, refusal := range refused {
		err = fmt.Errorf("write to topic %s: %w", at.Topic, refusal)
	}
	finish(retryError{err})
	c.abortShared()
}

// abortShared leaves an id that is stuck, as it is while a partition of its transaction takes no marker.
func (c *Committer) abortShared() {
	aborted, w := make(chan error, 1), c.shared
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), kafka.TransactionTimeout)
		defer cancel()
		aborted <- w.Abort(ctx)
	}()
	select {
	case err := <-aborted:
		if err != nil {
			c.shared = nil
		}
	case <-time.After(sharedTimeout):
		c.shared = nil
		c.ids.skip()
	}
}

func (c *Committer) noteRefusals(refused kafka.Refusals) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.isolated) > maxIsolated {
		clear(c.isolated)
	}
	for at, refusal := range refused {
		c.isolated[at] = isolation{time.Now(), errors.Is(refusal, context.DeadlineExceeded) || errors.Is(refusal, kerr.LeaderNotAvailable)}
	}
}

func (c *Committer) noteSuccess(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range a.partitions {
		if last := c.isolated[at].at; time.Since(last) > isolationTime {
			delete(c.isolated, at)
		} else {
			c.isolated[at] = isolation{at: last}
		}
	}
}

// isolationOf is about any of an attempt's partitions.
func (c *Committer) isolationOf(a *attempt) (isolated, stalled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range a.partitions {
		last, found := c.isolated[at]
		isolated, stalled = isolated || found, stalled || last.stalled
	}
	return isolated, stalled
}
