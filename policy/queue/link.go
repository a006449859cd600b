package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/dispatch"
	"penstock/policy/queue/internal/stored"
)

const (
	// The notes of a dispatcher's progress.
	originNote, stateNote = "origin", "state"
	// statePoll is how often those who wait for the dispatcher look at its state.
	statePoll = 15 * time.Millisecond
	// syncWait is how long the dispatcher gets to answer. It is well within a session timeout.
	syncWait = 3 * time.Second
)

var errClosed = errors.New("the subscription is gone, or the proxy is stopping")

// link is one proxy's way to a queue's dispatcher, wherever that runs: requests go
// into the queue's log, and the answers show in the dispatcher's state.
type link struct {
	dispatch.Topics
	m     *Manager
	group string
	// tried is true once this proxy has tried to establish the queue.
	tried atomic.Bool
	tail  tail

	mu       sync.Mutex
	producer *kgo.Client
	closed   bool

	// reading is a lock on the two fields after it.
	reading chan struct{}
	seen    stored.State
	seenAt  time.Time
}

func newLink(m *Manager, group string, topics dispatch.Topics) *link {
	return &link{Topics: topics, m: m, group: group, reading: make(chan struct{}, 1)}
}

func jobName(topics dispatch.Topics) string { return "queue:" + topics.Queue }

func (l *link) close() {
	l.mu.Lock()
	producer := l.producer
	l.producer, l.closed = nil, true
	l.mu.Unlock()
	if producer != nil {
		producer.Close()
	}
	l.tail.close()
}

func (l *link) client() (_ *kgo.Client, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errClosed
	}
	if l.producer == nil {
		l.producer, err = l.m.deps.Cluster.NewKafka(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.MaxBufferedBytes(16<<20))
	}
	return l.producer, err
}

// discard has the next request written under a new producer id. Purging the topic
// would restart the sequence under the old one, and the broker would acknowledge
// new requests as duplicates.
func (l *link) discard(producer *kgo.Client) {
	l.mu.Lock()
	current := l.producer == producer
	if current {
		l.producer = nil
	}
	l.mu.Unlock()
	if current {
		producer.Close()
	}
}

// send returns once a request is safe in the log.
func (l *link) send(ctx context.Context, request stored.Request) (offset int64, _ error) {
	producer, err := l.client()
	if err != nil {
		return 0, err
	}
	request.Format = stored.Format
	record, done := &kgo.Record{Topic: l.Log, Partition: stored.Requests, Value: stored.Encode(request)}, make(chan error, 1)
	producer.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
	select {
	case err = <-done:
		if err == nil {
			return record.Offset, nil
		} else if ctx.Err() == nil {
			l.discard(producer) // the log may have been made again
		}
	case <-ctx.Done(): // a record that may have reached a broker ignores its context
		err = ctx.Err()
	}
	return 0, fmt.Errorf("write to the queue's log: %w", err)
}

// state gives what the dispatcher had committed a moment ago. Its Format is 0 if
// it has yet to run. Callers share it, and must not change it.
func (l *link) state(ctx context.Context) (stored.State, error) {
	select {
	case l.reading <- struct{}{}:
		defer func() { <-l.reading }()
	case <-ctx.Done():
		return stored.State{}, ctx.Err()
	}
	if time.Since(l.seenAt) < statePoll {
		return l.seen, nil
	}
	read := l.m.deps.Jobs.Latest
	if l.seen.Format == 0 {
		read = l.m.deps.Jobs.Progress // no job may ever have run
	}
	progress, err := read(ctx, jobName(l.Topics))
	if err != nil {
		return stored.State{}, err
	}
	began, err := origins().Get(l.m.deps.Control.State(), l.group)
	if err == nil {
		l.seen, err = stateIn(progress, began)
		l.seenAt = time.Now()
	}
	return l.seen, err
}

func stateIn(progress job.Progress, began *origin) (stored.State, error) {
	if began == nil || progress.Notes[originNote] != began.ID {
		return stored.State{}, nil
	}
	return stored.Decode[stored.State]([]byte(progress.Notes[stateNote]))
}

// ask sends a request, and waits for a state in which answered holds.
func (l *link) ask(ctx context.Context, request stored.Request, answered func(state stored.State, offset int64) bool) (stored.State, error) {
	offset, err := l.send(ctx, request)
	for err == nil {
		var state stored.State
		if state, err = l.state(ctx); err == nil && answered(state, offset) {
			return state, nil
		}
		if err != nil && ctx.Err() != nil || !wake.Pause(ctx, statePoll) {
			err = l.silence()
		}
	}
	return stored.State{}, err
}

func applied(state stored.State, offset int64) bool { return state.Requests > offset }

// silence says why the dispatcher has not answered.
func (l *link) silence() error {
	switch status := l.m.deps.Jobs.StatusOf(jobName(l.Topics)); {
	case status.Owner == "":
		return errors.New("no proxy runs the queue's dispatcher just now")
	case status.Error != "":
		return fmt.Errorf("the queue's dispatcher fails with: %s", status.Error)
	}
	return errors.New("the queue's dispatcher did not answer in time")
}

// sync gives a state that takes in every commit, verdict and change of members
// from before the call.
func (l *link) sync(ctx context.Context, lanes []int32) (stored.State, error) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	return l.ask(ctx, stored.Request{Verb: stored.Sync, Lanes: lanes}, func(state stored.State, offset int64) bool { return state.Synced > offset })
}

// current is sync where a dispatcher answers, and otherwise the last state.
func (l *link) current(ctx context.Context) (stored.State, error) {
	if status := l.m.deps.Jobs.StatusOf(jobName(l.Topics)); l.tried.Load() && status.Owner != "" && status.Error == "" {
		if state, err := l.sync(ctx, nil); err == nil {
			return state, nil
		}
	}
	return l.state(ctx)
}
