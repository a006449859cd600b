package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/stored"
	"penstock/policy/subscription"
	"penstock/wire/records"
)

const (
	// saveInterval spaces the states that nobody waits for, and storeInterval their copies among the keys.
	saveInterval, storeInterval = 50 * time.Millisecond, 2 * time.Second
	// The members are looked at every lookInterval until the queue has been quiet for idleAfter.
	lookInterval, idleAfter = time.Second, 10 * time.Second
	// callTimeout bounds each wait for the cluster, so that it shows as an error.
	callTimeout   = 30 * time.Second
	offersPerStep = 8
)

func (q *queue) spec() job.Spec {
	settings, _ := q.rule.MarshalJSON() // it holds only text and numbers
	return job.Spec{
		Name: jobName(q.Topics), Settings: string(settings), Sources: []job.Source{{Topic: setting.Pattern(q.Source)}}, Output: q.Queue,
		OtherOutputs: []string{q.Dead, q.Log, q.Keys},
		Prepare: func(ctx context.Context) error {
			_, err := q.m.establish(ctx, q.rule)
			return err
		},
		Drive: q.dispatch,
	}
}

// dispatcher is the I/O around an engine, for one run of the job.
type dispatcher struct {
	*queue
	session *job.Session
	engine  *engine.Engine
	topics  map[string]kafka.Topic
	source  *sourceReader
	commits *commits
	// log only says that there are requests, since they must be read after the commits.
	log *kafka.Subscription
	// unread is true if the log may have requests that the engine lacks.
	unread bool
	// durable is the last state that Kafka has acknowledged, and behind is true if there is a later one.
	durable atomic.Pointer[stored.State]
	behind  bool

	looked, stirred, savedAt, storedAt time.Time
	// unsettled is true if the group was rebalancing at the last look.
	unsettled bool
}

func (q *queue) dispatch(ctx context.Context, session *job.Session) error {
	defer func() {
		if q.m.find(q.group) == nil {
			q.m.metrics.forget(q.group) // the last count may have come after the watch ended
		}
	}()
	d := &dispatcher{queue: q, session: session, unread: true}
	if err := d.load(ctx); err != nil {
		return err
	}
	defer d.source.Close()
	d.commits = newCommits(d.topics[d.Queue])
	q.local.Store(d.commits)
	defer q.local.CompareAndSwap(d.commits, nil)
	d.log = q.m.deps.Cluster.Subscribe()
	defer d.log.Close()
	d.log.Add(d.topics[d.Log], stored.Requests, d.engine.Next())
	var trimming sync.WaitGroup
	defer trimming.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	trimming.Go(func() { d.trim(ctx) })

	for first := true; ; first = false {
		step, err := d.round(ctx)
		if err == nil && first && len(d.source.troubled) == 0 {
			session.Recovered()
		}
		if err == nil {
			err = d.rest(ctx, step)
		}
		if errors.Is(err, records.ErrTooLarge) {
			return job.Stopped(err)
		} else if err != nil {
			return err
		}
	}
}

func (d *dispatcher) round(ctx context.Context) (engine.Step, error) {
	events, err := d.gather(ctx)
	if err == nil {
		err = d.engine.Apply(time.Now(), events)
	}
	if err != nil {
		return engine.Step{}, err
	}
	step, err := d.step(ctx)
	if err == nil && step.MustStore {
		return d.step(ctx) // more news first could hold deliveries back again and again
	}
	return step, err
}

func (d *dispatcher) step(ctx context.Context) (step engine.Step, err error) {
	for offers, offered := 0, true; offered; offers++ {
		if step, err = d.engine.Step(time.Now(), d.m.deps.Subscriptions.Paused(d.group), d.source.ends); err != nil {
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
		d.stirred = time.Now()
		d.engine.Written(d.stirred)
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
	d.m.metrics.count(d.group, d.engine.Outcomes)
	clear(d.engine.Outcomes)
	if d.session.Notes[stateNote] = string(text); fits || !store {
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

// rest waits for news. An idle queue asks the brokers nothing: a member that comes
// sends a request, and the members are looked at again before the next delivery.
func (d *dispatcher) rest(ctx context.Context, step engine.Step) error {
	d.source.shorten()
	var alarm <-chan time.Time
	watched := d.engine.Watched()
	switch {
	case step.More || d.unread || d.engine.NeedsView():
		alarm = time.After(0)
	case d.engine.Waiting():
		alarm = time.After(min(d.commits.interval(watched, d.stirred), saveInterval))
	case step.Changed || !d.engine.NeedsRecords():
		alarm = time.After(2 * saveInterval)
	case d.behind || d.unsettled || time.Since(d.stirred) < idleAfter:
		alarm = time.After(lookInterval - time.Since(d.looked))
	case d.engine.HasDeadLetters():
		alarm = time.After(idleAfter) // someone may delete them
	}
	var source, commit <-chan struct{}
	if len(watched) > 0 {
		commit = d.commits.arrived // some clients commit for ever, with nothing to acknowledge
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
	case <-alarm:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (d *dispatcher) settings() engine.Settings {
	rule, limit := d.rule, d.session.BatchLimit
	return engine.Settings{
		Topics: d.Topics, Group: d.group, KeyOrder: rule.Type == subscription.KeyShared, MaxInFlight: rule.MaxInFlight,
		MaxRetries: *rule.MaxRetries, AckTimeout: rule.AckTimeout, Backoff: rule.Backoff, MaxBackoff: rule.MaxBackoff,
		BatchLimit: min(limit(d.Queue), limit(d.Dead), limit(d.Log)),
	}
}
