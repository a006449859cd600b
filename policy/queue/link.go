package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/internal/job"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/stored"
)

const (
	// The notes of a dispatcher's progress.
	originNote, stateNote = "origin", "state"
	// syncWait is how long the dispatcher gets to answer. It is well within a session timeout.
	syncWait = 3 * time.Second
)

var errClosed = errors.New("the subscription is gone, or the proxy is stopping")

// link is one proxy's way to a queue's dispatcher, wherever that runs: requests go
// into the queue's log, and the answers show in the dispatcher's state.
type link struct {
	engine.Topics
	m     *Manager
	group string
	// tried is true once this proxy has tried to establish the queue.
	tried atomic.Bool
	tail  tail

	// local is set while the dispatcher runs on this proxy.
	local atomic.Pointer[commits]
	// committer is the member that last committed through this proxy.
	committer atomic.Pointer[groups.Committer]
	// heartbeatMillis is the interval that the broker gives KIP-848 members, or 0.
	heartbeatMillis atomic.Int32
	// seen is nil until the job's progress has been read to its end.
	seen atomic.Pointer[seenState]
}

// seenState spares the callers of one state all but the first decoding.
type seenState struct {
	text  string
	state stored.State
}

func newLink(m *Manager, group string, topics engine.Topics) *link {
	return &link{Topics: topics, m: m, group: group}
}

func jobName(topics engine.Topics) string { return "queue:" + topics.Queue }

// send returns once a request is safe in the log.
func (l *link) send(ctx context.Context, request stored.Request) (offset int64, _ error) {
	request.Format = stored.Format
	record := &kgo.Record{Topic: l.Log, Partition: stored.Requests, Value: stored.Encode(request)}
	if err := l.m.sender.send(ctx, record); err != nil {
		return 0, fmt.Errorf("write to the queue's log: %w", err)
	}
	return record.Offset, nil
}

// state gives the dispatcher's state of a moment ago. Its Format is 0 if it has
// yet to run. Callers share it, and must not change it.
func (l *link) state(ctx context.Context) (stored.State, error) {
	return l.await(ctx, func(stored.State) bool { return true })
}

// await gives the first state for which done holds.
func (l *link) await(ctx context.Context, done func(stored.State) bool) (state stored.State, _ error) {
	if l.seen.Load() == nil {
		if _, err := l.m.deps.Jobs.Progress(ctx, jobName(l.Topics)); err != nil {
			return state, err
		}
		l.seen.CompareAndSwap(nil, &seenState{})
	}
	var failure error
	err := l.m.deps.Jobs.Follow(ctx, jobName(l.Topics), func(progress job.Progress) bool {
		state, failure = l.decode(progress)
		return failure != nil || done(state)
	})
	return state, errors.Join(err, failure)
}

func (l *link) decode(progress job.Progress) (stored.State, error) {
	began, err := origins().Get(l.m.deps.Control.State(), l.group)
	if began == nil || progress.Notes[originNote] != began.ID {
		return stored.State{}, err
	}
	seen := l.seen.Load()
	if seen.text != progress.Notes[stateNote] {
		seen = &seenState{text: progress.Notes[stateNote]}
		if seen.state, err = stateIn(progress, began); err == nil {
			l.seen.Store(seen)
		}
	}
	return seen.state, err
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
	if err != nil {
		return stored.State{}, err
	}
	state, err := l.await(ctx, func(state stored.State) bool { return answered(state, offset) })
	if err != nil && ctx.Err() != nil {
		err = l.silence()
	}
	return state, err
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
// from before the call. lanes and rejoined are as in stored.Sync.
func (l *link) sync(ctx context.Context, lanes []int32, rejoined ...string) (stored.State, error) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	return l.ask(ctx, stored.Request{Verb: stored.Sync, Lanes: lanes, Members: rejoined}, func(state stored.State, offset int64) bool { return state.Synced > offset })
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
