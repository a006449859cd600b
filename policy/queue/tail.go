package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

// tailIdle is how long a tail goes on reading with nobody waiting.
const tailIdle = 30 * time.Second

// tail reads what the dispatcher hands to consumers over HTTP, for those that
// wait on this proxy. It runs only while they keep coming.
type tail struct {
	// mu guards a reading's waiters and used too.
	mu      sync.Mutex
	current *reading
	closed  bool
	ended   sync.WaitGroup
}

// reading is one unbroken run of a tail. The next begins at the log's end, so a
// batch cannot go on from one to another.
type reading struct {
	stop context.CancelFunc
	// prefix, which begins each id, is set before begun is closed, and err before over is.
	prefix      string
	err         error
	begun, over chan struct{}

	waiters map[string]chan handed
	used    time.Time
}

// waiter is one batch's share of a reading. If that ends first, entries is closed.
type waiter struct {
	*reading
	entries <-chan handed
}

// handed is an entry of the HTTP partition.
type handed struct {
	stored.Item
	at int64
}

// idPrefix tells one log's offsets from another's.
func idPrefix(log kafka.Topic) string { return log.HexID()[:8] + "-" }

// await gives the entries of one batch. Call it before asking for the batch.
func (t *tail) await(ctx context.Context, l *link, pull string) (_ waiter, done func(), err error) {
	w, err := t.join(l, pull)
	if err != nil {
		return waiter{}, nil, err
	}
	done = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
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
	return waiter{}, nil, err
}

func (t *tail) join(l *link, pull string) (waiter, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return waiter{}, errClosed
	}
	if t.current == nil {
		ctx, stop := context.WithCancel(context.Background())
		r := &reading{stop: stop, begun: make(chan struct{}), over: make(chan struct{}), waiters: map[string]chan handed{}}
		t.current = r
		t.ended.Go(func() { t.end(r, t.read(ctx, l, r)) })
	}
	entries := make(chan handed, groups.MaxBatchMessages+1)
	t.current.waiters[pull] = entries
	return waiter{t.current, entries}, nil
}

// read returns nil once the reading has been idle for long enough.
func (t *tail) read(ctx context.Context, l *link, r *reading) error {
	c := l.m.deps.Cluster
	attempt, cancel := context.WithTimeout(ctx, callTimeout)
	log, err := groups.Survey(attempt, c, l.Log)
	if cancel(); groups.IsMissing(err) {
		return errors.Join(errors.New("the queue has not been set up"), l.silence())
	} else if err != nil {
		return err
	}
	subscription, changed := c.Subscribe(), wake.New()
	defer subscription.Close()
	defer c.Watch(kafka.Watch{Topics: []kafka.Topic{log.Topic}, Changed: changed})()
	subscription.Add(log.Topic, stored.HTTP, log.Ends[stored.HTTP])
	r.prefix = idPrefix(log.Topic)
	close(r.begun)
	for {
		select {
		case <-subscription.Ready():
		case <-time.After(tailIdle):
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
		if !t.pass(r, records) {
			return nil
		}
		subscription.Keep(0)
	}
}

// pass reports whether to read on.
func (t *tail) pass(r *reading, records []*kgo.Record) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, record := range records {
		if item, err := stored.ReadEntry(record); err == nil {
			select {
			case r.waiters[item.Pull] <- handed{item, record.Offset}:
			default: // it is another proxy's
			}
		}
	}
	if len(r.waiters) == 0 && time.Since(r.used) > tailIdle {
		t.current = nil
	}
	return t.current == r
}

// end fails the batches that still wait.
func (t *tail) end(r *reading, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current == r {
		t.current = nil
	}
	if r.err = err; t.closed {
		r.err = errClosed
	}
	r.stop()
	close(r.over)
	for _, entries := range r.waiters {
		close(entries)
	}
	clear(r.waiters)
}

func (t *tail) close() {
	t.mu.Lock()
	if t.closed = true; t.current != nil {
		t.current.stop()
	}
	t.mu.Unlock()
	t.ended.Wait()
}
