// Package dispatcher does the I/O around an engine: it reads a queue's source, its log
// and its group, and writes what the engine decides. A run belongs to its job's goroutine.
package dispatcher

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/commits"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/stored"
	"penstock/wire/records"
)

const (
	// saveInterval spaces the states that nobody waits for, and storeInterval their copies among the keys.
	saveInterval, storeInterval = 50 * time.Millisecond, 2 * time.Second
	// The members are looked at every viewInterval until the queue has been quiet for idleAfter.
	viewInterval, idleAfter = time.Second, 10 * time.Second
	// callTimeout bounds each wait for the cluster, so that it shows as an error.
	callTimeout   = 30 * time.Second
	offersPerStep = 8
)

// Config is what a dispatcher works with.
type Config struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Client  *client.Client
	Rule    subscriptions.Rule
	// Count is told of the deliveries that have ended since its last call.
	Count func(map[engine.Outcome]int)
}

// dispatcher is one run of the job.
type dispatcher struct {
	Config
	stored.Topics
	session *job.Session
	engine  *engine.Engine
	topics  map[string]kafka.Topic
	source  *sourceReader
	commits *commits.Tracker
	// checked is what commits.Expected was when the requests were last read.
	checked int64
	// log only says that there are requests, since they must be read after the commits.
	log *kafka.Subscription
	// unread is true if the log may have requests that the engine lacks.
	unread bool
	// durable is the last state that Kafka has acknowledged, and behind is true if there is a later one.
	durable atomic.Pointer[stored.State]
	behind  bool

	viewedAt, lastActivity, savedAt, storedAt time.Time
	// unsettled is true if the group was rebalancing at the last look.
	unsettled bool
}

// Run dispatches until ctx ends or something fails.
func Run(ctx context.Context, session *job.Session, config Config) error {
	d := &dispatcher{Config: config, Topics: config.Client.Topics, session: session, unread: true}
	if err := d.load(ctx); err != nil {
		return err
	}
	defer d.source.Close()
	d.commits = commits.NewTracker(d.topics[d.Queue])
	d.Client.Local.Store(d.commits)
	defer d.Client.Local.CompareAndSwap(d.commits, nil)
	d.log = d.Cluster.Subscribe()
	defer d.log.Close()
	d.log.Add(d.topics[d.Log], stored.Requests, d.engine.Next())
	var trimming sync.WaitGroup
	defer trimming.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	trimming.Go(func() { d.trim(ctx) })

	for first := true; ; first = false {
		step, err := d.round(ctx)
		if err == nil && first && len(d.source.failing) == 0 {
			session.Recovered()
		}
		if err == nil {
			err = d.wait(ctx, step)
		}
		if errors.Is(err, records.ErrTooLarge) {
			return job.Stopped(err)
		} else if err != nil {
			return err
		}
	}
}

func (d *dispatcher) round(ctx context.Context) (engine.Step, error) {
	events, err := d.collect(ctx)
	if err == nil {
		err = d.engine.Apply(time.Now(), events)
	}
	if err != nil {
		return engine.Step{}, err
	}
	step, err := d.step(ctx)
	if err == nil && step.MustStore {
		return d.step(ctx) // more events first could hold deliveries back again and again
	}
	return step, err
}

func (d *dispatcher) step(ctx context.Context) (step engine.Step, err error) {
	for offers, offered := 0, true; offered; offers++ {
		if step, err = d.engine.Step(time.Now(), pauses.Paused(d.Control.State(), d.Client.Group), d.source.ends); err != nil {
			return step, err
		}
		if step.More = step.More || offers == offersPerStep; step.More || step.MustStore {
			break
		}
		if offered, err = d.source.offer(ctx); err != nil {
			return step, err
		}
	}
	if len(step.Records) > 0 {
		if err := d.session.Write(ctx, step.Records); err != nil {
			return step, err
		}
		d.lastActivity = time.Now()
		d.engine.Written(d.lastActivity)
	}
	store := step.MustStore || d.behind && time.Since(d.storedAt) >= storeInterval
	// Checkpoints are spaced, so one just before a look at the members would delay the answer to them.
	if store || step.Awaited || step.Changed && time.Since(d.savedAt) >= saveInterval && !d.engine.NeedsView() {
		step.Changed, err = false, d.save(ctx, store)
	}
	if err == nil && step.Awaited && step.MustStore {
		err = d.session.Checkpoint(ctx) // a member may wait on another proxy, with its heartbeats behind it
	}
	if err == nil && step.Restart {
		err = job.ErrRestart
	}
	return step, err
}

// save shows the state to every proxy, in the job's progress. With store, or with cursors
// to write, it waits until a copy is among the keys. The queue so outlives either topic.
func (d *dispatcher) save(ctx context.Context, store bool) error {
	state, list := d.engine.Save()
	text := stored.Encode(state)
	store = store || len(list) > 0
	fits := len(text) < d.session.BatchLimit(d.Keys)-1024
	if store && fits {
		list = append(list, &kgo.Record{Topic: d.Keys, Key: []byte(stored.StateKey), Value: text})
	}
	if len(list) > 0 {
		if err := d.session.Write(ctx, list); err != nil {
			return err
		}
	}
	d.Count(d.engine.Outcomes)
	clear(d.engine.Outcomes)
	if d.session.Notes[stored.StateNote] = string(text); fits || !store {
		d.session.CheckpointSoon()
	} else if err := d.session.Checkpoint(ctx); err != nil {
		return err
	}
	if d.savedAt, d.behind = time.Now(), !store; store {
		d.storedAt = d.savedAt
		d.durable.Store(&state)
	}
	return nil
}

// wait waits for events. An idle queue asks the brokers nothing: a member that comes
// sends a request, and the members are looked at again before the next delivery.
func (d *dispatcher) wait(ctx context.Context, step engine.Step) error {
	d.source.shorten()
	var timer <-chan time.Time
	watched := d.engine.Watched()
	switch {
	case step.More || d.unread || d.engine.NeedsView():
		timer = time.After(0)
	case d.engine.Waiting():
		timer = time.After(min(d.commits.Interval(watched, d.lastActivity), saveInterval))
	case step.Changed || !d.engine.NeedsRecords():
		timer = time.After(2 * saveInterval)
	case d.behind || d.unsettled || time.Since(d.lastActivity) < idleAfter:
		timer = time.After(viewInterval - time.Since(d.viewedAt))
	case d.engine.HasDeadLetters():
		timer = time.After(idleAfter) // someone may delete them
	}
	var source, commit <-chan struct{}
	if len(watched) > 0 {
		commit = d.commits.Arrived // some clients commit for ever, with nothing to acknowledge
	}
	if d.engine.NeedsRecords() {
		source = d.source.Ready()
	}
	select {
	case <-source:
		_, err := d.source.offer(ctx)
		return err
	case <-d.log.Ready():
		d.noteRequests(ctx)
	case <-d.session.Changed():
		return d.session.Check(ctx)
	case <-commit:
	case <-timer:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (d *dispatcher) settings() engine.Settings {
	rule, limit := d.Rule, d.session.BatchLimit
	return engine.Settings{
		Topics: d.Topics, Group: d.Client.Group, KeyOrder: rule.Type == subscriptions.KeyShared, MaxInFlight: rule.MaxInFlight,
		MaxRetries: *rule.MaxRetries, AckTimeout: rule.AckTimeout, Backoff: rule.Backoff, MaxBackoff: rule.MaxBackoff,
		BatchLimit: min(limit(d.Queue), limit(d.Dead), limit(d.Log)),
	}
}
