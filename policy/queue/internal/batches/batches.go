// Package batches reads from a queue's log what its dispatcher has given to the consumers
// over HTTP that wait on this proxy. A Reader is safe for any goroutine.
package batches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

// idleTime is how long a Reader goes on reading with nobody waiting.
const idleTime = 30 * time.Second

const startTimeout = 30 * time.Second

var errClosed = errors.New("the subscription is gone, or the proxy is stopping")

// Reader runs only while consumers keep coming.
type Reader struct {
	Cluster *kafka.Client
	// Topic is the queue's log.
	Topic string
	// NoAnswer says why the dispatcher does not answer.
	NoAnswer func() error

	// mu guards a run's waiters and used too.
	mu      sync.Mutex
	current *reading
	closed  bool
	ended   sync.WaitGroup
}

// reading is one unbroken run of a Reader. The next begins at the log's end, so a
// batch cannot go on from one to another.
type reading struct {
	stop context.CancelFunc
	// prefix, which begins each id, is set before begun is closed, and err before over is.
	prefix      string
	err         error
	begun, over chan struct{}

	waiters map[string]chan Entry
	used    time.Time
}

// Batch is one batch's share of a run. If that ends first, entries is closed.
type Batch struct {
	*reading
	entries <-chan Entry
}

// Read gives the batch's items, each with its id, once all of them have come.
func (b Batch) Read(ctx context.Context) (entries []Entry, _ error) {
	for {
		select {
		case entry, open := <-b.entries:
			if !open {
				return nil, fmt.Errorf("read the batch: %w", b.err)
			} else if entry.End {
				return entries, nil
			}
			entries = append(entries, entry)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Entry is a record of the HTTP partition.
type Entry struct {
	stored.Item
	ID string
}

// IDPrefix tells one log's offsets from another's.
func IDPrefix(log kafka.Topic) string { return log.HexID()[:8] + "-" }

// Await gives the entries of one batch. Call it before asking for the batch.
func (r *Reader) Await(ctx context.Context, pull string) (_ Batch, done func(), err error) {
	w, err := r.join(pull)
	if err != nil {
		return Batch{}, nil, err
	}
	done = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(w.waiters, pull)
		w.used = time.Now()
	}
	select {
	case <-w.begun:
		return w, done, nil
	case <-w.over:
		err = w.err
	case <-ctx.Done():
		err = fmt.Errorf("find the end of the queue's log: %w", ctx.Err())
	}
	done()
	return Batch{}, nil, err
}

func (r *Reader) join(pull string) (Batch, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return Batch{}, errClosed
	}
	if r.current == nil {
		ctx, stop := context.WithCancel(context.Background())
		run := &reading{stop: stop, begun: make(chan struct{}), over: make(chan struct{}), waiters: map[string]chan Entry{}}
		r.current = run
		r.ended.Go(func() { r.end(run, r.read(ctx, run)) })
	}
	entries := make(chan Entry, groups.MaxBatchMessages+1)
	r.current.waiters[pull] = entries
	return Batch{r.current, entries}, nil
}

// read returns nil once the run has been idle for long enough.
func (r *Reader) read(ctx context.Context, run *reading) error {
	c := r.Cluster
	attempt, cancel := context.WithTimeout(ctx, startTimeout)
	log, err := groups.DescribeLog(attempt, c, r.Topic)
	if cancel(); groups.IsMissing(err) {
		return errors.Join(errors.New("the queue has not been set up"), r.NoAnswer())
	} else if err != nil {
		return err
	}
	subscription, changed := c.Subscribe(), wake.New()
	defer subscription.Close()
	defer c.Watch(kafka.Watch{Topics: []kafka.Topic{log.Topic}, Changed: changed})()
	subscription.Add(log.Topic, stored.HTTP, log.Ends[stored.HTTP])
	run.prefix = IDPrefix(log.Topic)
	close(run.begun)
	for {
		select {
		case <-subscription.Ready():
		case <-time.After(idleTime):
		case <-changed:
			return errors.New("the queue's log was deleted")
		case <-ctx.Done():
			return ctx.Err()
		}
		var records []*kgo.Record
		for _, piece := range subscription.Take(ctx, nil) {
			if records = piece.Records; piece.Err != nil || piece.Skipped > 0 {
				return cmp.Or(piece.Err, errors.New("a part of it was deleted before it was read"))
			}
		}
		if !r.pass(run, records) {
			return nil
		}
		subscription.Keep(0)
	}
}

// pass reports whether to read on.
func (r *Reader) pass(run *reading, records []*kgo.Record) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range records {
		if item, err := stored.ReadEntry(record); err == nil {
			select {
			case run.waiters[item.Pull] <- Entry{item, run.prefix + strconv.FormatInt(record.Offset, 10)}:
			default: // it is another proxy's
			}
		}
	}
	if len(run.waiters) == 0 && time.Since(run.used) > idleTime {
		r.current = nil
	}
	return r.current == run
}

// end fails the batches that still wait.
func (r *Reader) end(run *reading, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == run {
		r.current = nil
	}
	if run.err = err; r.closed {
		run.err = errClosed
	}
	run.stop()
	close(run.over)
	for _, entries := range run.waiters {
		close(entries)
	}
	clear(run.waiters)
}

// Close is Stop for good.
func (r *Reader) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Stop()
}

// Stop ends the current run, and waits for that.
func (r *Reader) Stop() {
	r.mu.Lock()
	if r.current != nil {
		r.current.stop()
	}
	r.mu.Unlock()
	r.ended.Wait()
}
