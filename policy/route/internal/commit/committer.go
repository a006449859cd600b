// Package commit writes the output of routed partitions in transactions, with their
// progress. The partitions of one proxy share a transaction. One whose sink is leased
// or in trouble writes alone, under the transactional id of its job.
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
	// sharedPatience is how long a partition that takes no write may hold up the shared transaction.
	sharedPatience = 2 * time.Second
	// coordinatorPatience is how long the shared id may be stuck before another is tried.
	coordinatorPatience = 5 * time.Second
	// A partition is written to alone until it takes a write, at least troubleMemory after it last refused one.
	troubleMemory = 10 * time.Second
	maxTroubled   = 1 << 16
)

// Committer runs the transaction that a proxy's partitions share. It has a goroutine only while there is work.
type Committer struct {
	cluster *kafka.Client
	jobs    *job.Runner
	ids     *sharedIDs
	// batchLimit gives the largest batch for a destination.
	batchLimit func(topic string) int

	// shared belongs to the goroutine of drain. It is nil until it is needed, and once it is of no more use.
	shared *writer

	mu       sync.Mutex
	waiting  []*step
	draining bool
	log      *progressLog
	troubled map[kafka.OutputPartition]trouble
}

// trouble is a partition's last refusal. It is stalled if that was for want of an answer, and it has taken nothing since.
type trouble struct {
	at      time.Time
	stalled bool
}

// progressLog is one life of the progress topic. replaced is closed when another has been found.
type progressLog struct {
	kafka.Topic
	limit    int
	replaced chan struct{}
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, jobs *job.Runner, batchLimit func(topic string) int) *Committer {
	return &Committer{
		cluster: cluster, jobs: jobs, ids: &sharedIDs{cluster: cluster, control: log}, batchLimit: batchLimit,
		troubled: map[kafka.OutputPartition]trouble{},
	}
}

// ProgressTopic creates the progress topic if it is missing. If it is a new one, every Session is told.
func (c *Committer) ProgressTopic(ctx context.Context) (kafka.Topic, error) {
	topic, err := c.jobs.ProgressTopic(ctx)
	if known := c.progressLog(); err != nil || known != nil && known.ID == topic.ID {
		return topic, err
	}
	limit, err := c.cluster.BatchLimit(ctx, topic.Name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && (c.log == nil || c.log.ID != topic.ID) {
		if c.log != nil {
			close(c.log.replaced)
		}
		c.log = &progressLog{topic, limit, make(chan struct{})}
	}
	return topic, err
}

func (c *Committer) progressLog() *progressLog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log
}

// againError is the fate of a step that is sure not to have been committed, and may be tried again.
type againError struct{ error }

func (e againError) Unwrap() error { return e.error }

var errAbandoned = errors.New("a partition left the transaction before its end")

// submit gives the step's fate. Once ctx has ended, the step is committed only if its progress is in the log by then.
func (c *Committer) submit(ctx context.Context, s *step) error {
	s.done = make(chan error, 1)
	c.mu.Lock()
	if c.waiting = append(c.waiting, s); !c.draining {
		c.draining = true
		go c.drain()
	}
	c.mu.Unlock()
	select {
	case err := <-s.done:
		return err
	case <-ctx.Done():
		s.abandoned.Store(true)
		return ctx.Err()
	}
}

func (c *Committer) drain() {
	for {
		c.mu.Lock()
		steps := slices.DeleteFunc(c.waiting, func(s *step) bool { return s.abandoned.Load() })
		c.waiting, c.draining = nil, len(steps) > 0
		c.mu.Unlock()
		if len(steps) == 0 {
			return
		}
		// A partition may have come into trouble while they waited.
		if steps = slices.DeleteFunc(steps, c.turnAway); len(steps) > 0 {
			c.commitTogether(steps)
		}
	}
}

func (c *Committer) turnAway(s *step) bool {
	troubled, _ := c.troubleOf(s)
	if troubled {
		s.done <- againError{errors.New("a partition has refused a write")}
	}
	return troubled
}

func (c *Committer) commitTogether(steps []*step) {
	ctx, cancel := context.WithTimeout(context.Background(), kafka.TransactionTimeout)
	defer cancel()
	finish := func(err error) {
		for _, s := range steps {
			if s.disowned != nil {
				s.done <- s.disowned
			} else {
				s.done <- err
			}
		}
	}
	var err error
	if c.shared == nil || !c.ids.stillHeld() {
		if c.shared, err = c.ids.take(ctx); err != nil {
			finish(againError{err})
			return
		}
	}
	refused, err := c.write(ctx, c.shared, steps, sharedPatience)
	if err == nil && len(refused) == 0 {
		if err = c.shared.commit(ctx, steps); err != nil {
			c.shared = nil
		}
		finish(err)
		return
	}
	c.noteRefusals(refused)
	for at, refusal := range refused {
		err = fmt.Errorf("write to topic %s: %w", at.Topic, refusal)
	}
	finish(againError{err})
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
	case <-time.After(sharedPatience):
		c.shared = nil
		c.ids.passOver()
	}
}

func (c *Committer) noteRefusals(refused kafka.Refusals) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.troubled) > maxTroubled {
		clear(c.troubled)
	}
	for at, refusal := range refused {
		c.troubled[at] = trouble{time.Now(), errors.Is(refusal, context.DeadlineExceeded) || errors.Is(refusal, kerr.LeaderNotAvailable)}
	}
}

func (c *Committer) noteSuccess(s *step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range s.partitions {
		if last := c.troubled[at].at; time.Since(last) > troubleMemory {
			delete(c.troubled, at)
		} else {
			c.troubled[at] = trouble{at: last}
		}
	}
}

// troubleOf is about any of a step's partitions.
func (c *Committer) troubleOf(s *step) (troubled, stalled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range s.partitions {
		last, found := c.troubled[at]
		troubled, stalled = troubled || found, stalled || last.stalled
	}
	return troubled, stalled
}
