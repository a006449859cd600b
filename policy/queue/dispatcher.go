package queue

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/policy/queue/internal/dispatch"
	"penstock/policy/queue/internal/stored"
	"penstock/policy/subscription"
)

const (
	// A transaction with nothing but figures in it would hold up the next records,
	// so one is made at most this often.
	figuresInterval = 250 * time.Millisecond
	lookInterval    = time.Second
	checkInterval   = 2 * time.Second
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
	engine  *dispatch.Engine
	// client is for reads that may wait.
	client *kgo.Client
	topics map[string]kafka.Topic
	inputs *inputs

	ends    []int64
	commits map[int32]int64
	// unread is true if the log may have requests that the engine lacks.
	unread                   bool
	looked, written, stirred time.Time
}

func (q *queue) dispatch(ctx context.Context, session *job.Session) (err error) {
	defer func() {
		if q.m.find(q.group) == nil {
			q.m.metrics.forget(q.group) // the last commit may have come after the watch ended
		}
	}()
	d := &dispatcher{queue: q, session: session, unread: true, commits: map[int32]int64{}}
	if d.client, err = q.m.deps.Cluster.NewKafka(); err != nil {
		return err
	}
	defer d.client.Close()
	if err := d.load(ctx); err != nil {
		return err
	}
	if d.inputs, err = d.listen(ctx); err != nil {
		return err
	}
	defer d.inputs.close()
	for err == nil {
		err = d.round(ctx)
	}
	return err
}

func (d *dispatcher) round(ctx context.Context) error {
	news, err := d.gather(ctx)
	if err == nil {
		err = d.engine.Learn(time.Now(), news)
	}
	var step dispatch.Step
	for offers := 0; err == nil; offers++ {
		step, err = d.engine.Step(time.Now(), d.m.deps.Subscriptions.Paused(d.group), d.ends)
		if err != nil || step.More || step.Restart || offers == offersPerStep || !d.offer() {
			step.More = step.More || offers == offersPerStep
			break
		}
	}
	if err != nil {
		return err
	}
	if len(step.Records) > 0 || step.Changed && (step.Awaited || time.Since(d.written) > figuresInterval) {
		if err := d.write(ctx, step.Records); err != nil || !step.Restart {
			return err
		}
		return job.ErrRestart
	}
	if step.More || d.engine.MustLook() {
		return ctx.Err()
	}
	return d.rest(ctx, step.Changed)
}

// offer passes on source records that have arrived, if the engine wants them.
func (d *dispatcher) offer() bool {
	if !d.engine.Hungry() {
		return false
	}
	select {
	case records := <-d.inputs.source:
		d.engine.Offer(records)
		return true
	default:
		return false
	}
}

func (d *dispatcher) write(ctx context.Context, records []*kgo.Record) error {
	state := d.engine.State()
	d.session.Notes[stateNote] = string(stored.Encode(state))
	if err := d.session.Write(ctx, records); err != nil {
		return err
	}
	if err := d.session.Checkpoint(ctx); err != nil {
		return err
	}
	if d.written = time.Now(); len(records) > 0 {
		d.stirred = d.written
	}
	d.engine.Written(d.written)
	d.inputs.committed.Store(&state)
	d.m.metrics.count(d.group, d.engine.Tally)
	clear(d.engine.Tally)
	return nil
}

// rest waits for news. Nothing announces a commit, so the dispatcher asks for
// them: often at first, and less so the longer a member takes.
func (d *dispatcher) rest(ctx context.Context, unwritten bool) error {
	pause := lookInterval / 2
	if d.engine.Waiting() || unwritten {
		pause = min(max(time.Since(d.stirred)/8, 2*time.Millisecond), 100*time.Millisecond)
	}
	source := d.inputs.source
	if !d.engine.Hungry() {
		source = nil
	}
	select {
	case records := <-source:
		d.engine.Offer(records)
	case <-d.inputs.requests:
		d.unread = true
	case err := <-d.inputs.failure:
		return err
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (q *queue) settings() dispatch.Settings {
	return dispatch.Settings{
		Topics: q.Topics, Group: q.group, KeyOrder: q.rule.Type == subscription.KeyShared, MaxInFlight: q.rule.MaxInFlight,
		MaxRetries: *q.rule.MaxRetries, AckTimeout: q.rule.AckTimeout, Backoff: q.rule.Backoff, MaxBackoff: q.rule.MaxBackoff,
	}
}
