// Package client talks to a queue's dispatcher, on whichever proxy that runs: requests go
// into the queue's log, and the answers show in the dispatcher's state.
// Everything here is safe for any goroutine.
package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/batches"
	"penstock/policy/queue/internal/commits"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

const (
	// SendTimeout is how long a member's request waits for the queue's log.
	SendTimeout = 5 * time.Second
	// syncWait is how long the dispatcher gets to answer. It is well within a session timeout.
	syncWait = 3 * time.Second
)

// Factory makes a proxy's clients, which share one producer.
type Factory struct {
	Cluster *kafka.Client
	Control *control.Log
	Jobs    *job.Runner

	sender sender
}

// Client is for one queue.
type Client struct {
	stored.Topics
	Group   string
	Batches *batches.Reader
	// Tried is true once this proxy has tried to create the queue.
	Tried atomic.Bool
	// Local is set while the dispatcher runs on this proxy.
	Local atomic.Pointer[commits.Tracker]
	// Committer is the member that last committed through this proxy.
	Committer atomic.Pointer[groups.Committer]
	// HeartbeatMillis is the interval that the broker gives KIP-848 members, or 0.
	HeartbeatMillis atomic.Int32

	factory *Factory
	// seen is nil until the job's progress has been read to its end.
	seen atomic.Pointer[seenState]
}

// New does no I/O.
func (f *Factory) New(group, source, queueTopic string) *Client {
	c := &Client{Topics: stored.TopicsOf(f.Cluster, source, queueTopic), Group: group, factory: f}
	c.Batches = &batches.Reader{Cluster: f.Cluster, Topic: c.Log, NoAnswer: c.noAnswer}
	return c
}

// seenState spares the callers of one state all but the first decoding.
type seenState struct {
	text  string
	state stored.State
}

// Send returns once a request is safe in the log.
func (c *Client) Send(ctx context.Context, request stored.Request) (offset int64, _ error) {
	request.Format = stored.Format
	record := &kgo.Record{Topic: c.Log, Partition: stored.Requests, Value: stored.Encode(request)}
	if err := c.factory.sender.send(ctx, c.factory.Cluster, record); err != nil {
		return 0, fmt.Errorf("write to the queue's log: %w", err)
	}
	return record.Offset, nil
}

// State gives the dispatcher's state of a moment ago. Its Format is 0 if it has
// yet to run. Callers share it, and must not change it.
func (c *Client) State(ctx context.Context) (stored.State, error) {
	return c.await(ctx, func(stored.State) bool { return true })
}

// await gives the first state for which done holds.
func (c *Client) await(ctx context.Context, done func(stored.State) bool) (state stored.State, _ error) {
	if c.seen.Load() == nil {
		if _, err := c.factory.Jobs.Progress(ctx, c.Job()); err != nil {
			return state, err
		}
		c.seen.CompareAndSwap(nil, &seenState{})
	}
	var failure error
	err := c.factory.Jobs.Follow(ctx, c.Job(), func(progress job.Progress) bool {
		state, failure = c.decode(progress)
		return failure != nil || done(state)
	})
	return state, errors.Join(err, failure)
}

func (c *Client) decode(progress job.Progress) (stored.State, error) {
	began, err := lifecycle.Creations().Get(c.factory.Control.State(), c.Group)
	if began == nil || progress.Notes[stored.CreationNote] != began.ID {
		return stored.State{}, err
	}
	seen := c.seen.Load()
	if seen.text != progress.Notes[stored.StateNote] {
		seen = &seenState{text: progress.Notes[stored.StateNote]}
		if seen.state, err = lifecycle.StateIn(progress, began); err == nil {
			c.seen.Store(seen)
		}
	}
	return seen.state, err
}

// ask sends a request, and waits for a state in which answered holds.
func (c *Client) ask(ctx context.Context, request stored.Request, answered func(state stored.State, offset int64) bool) (stored.State, error) {
	offset, err := c.Send(ctx, request)
	if err != nil {
		return stored.State{}, err
	}
	state, err := c.await(ctx, func(state stored.State) bool { return answered(state, offset) })
	if err != nil && ctx.Err() != nil {
		err = c.noAnswer()
	}
	return state, err
}

func applied(state stored.State, offset int64) bool { return state.Requests > offset }

// noAnswer says why the dispatcher has not answered.
func (c *Client) noAnswer() error {
	switch status := c.factory.Jobs.StatusOf(c.Job()); {
	case status.Owner == "":
		return errors.New("no proxy runs the queue's dispatcher just now")
	case status.Error != "":
		return fmt.Errorf("the queue's dispatcher fails with: %s", status.Error)
	}
	return errors.New("the queue's dispatcher did not answer in time")
}

// Sync gives a state that takes in every commit, acknowledgement and change of members
// from before the call. lanes and rejoined are as in stored.Sync.
func (c *Client) Sync(ctx context.Context, lanes []int32, rejoined ...string) (stored.State, error) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	return c.ask(ctx, stored.Request{Verb: stored.Sync, Lanes: lanes, Members: rejoined}, func(state stored.State, offset int64) bool { return state.Synced > offset })
}

// Current is Sync where a dispatcher answers, and otherwise the last state.
func (c *Client) Current(ctx context.Context) (stored.State, error) {
	if status := c.factory.Jobs.StatusOf(c.Job()); c.Tried.Load() && status.Owner != "" && status.Error == "" {
		if state, err := c.Sync(ctx, nil); err == nil {
			return state, nil
		}
	}
	return c.State(ctx)
}

// Move has a queue go on from the offsets in its source that plan gives.
func (c *Client) Move(ctx context.Context, plan groups.Planner, dryRun bool) ([]groups.Move, error) {
	state, err := c.Sync(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	moves, err := plan(ctx, groups.Offsets{c.Source: c.position(state)})
	if err != nil || dryRun {
		return moves, err
	}
	if _, err := c.ask(ctx, stored.Request{Verb: stored.Reset, Positions: groups.Destinations(moves)[c.Source]}, applied); err != nil {
		return nil, fmt.Errorf("the reset may yet take effect: %w", err)
	}
	return moves, nil
}
