package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/control/internal/replay"
	"penstock/internal/kafka"
)

// load replays the log to its end before anything is published.
func (r *reader) load(ctx context.Context) (err error) {
	l := r.log
	timeout := max(l.config.HeartbeatTimeout, time.Second)
	client, err := l.config.Cluster.NewKafka(
		// Replay drops duplicates itself, also those that a producer id would miss.
		kgo.DisableIdempotentWrite(), kgo.MaxBufferedRecords(maxPending),
		kgo.RecordDeliveryTimeout(timeout), kgo.ProduceRequestTimeout(timeout/3), kgo.RequestTimeoutOverhead(max(timeout/3, time.Second)),
	)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			client.Close()
		}
	}()
	machine, end, err := r.restore(ctx, client)
	if err != nil {
		return err
	}
	loaded := &session{topic: r.topic, client: client, covered: machine.Next()}
	for machine.Next() < end {
		found, err := r.fetch(ctx, client, machine.Next())
		if err != nil {
			return err
		}
		batch, err := r.replay(machine, found)
		if err != nil {
			return err
		}
		loaded.covered = max(loaded.covered, batch.covered)
	}
	if machine.Next() < l.State().Next() {
		r.forget("the control topic lost its latest records")
	}
	r.session, r.machine = loaded, machine
	l.metrics.loads.Inc()
	l.update(func() (Change, []verdict) {
		l.session, l.readErr = loaded, nil
		l.state.Store(machine.State())
		return Change{Reset: true, Proxies: true}, nil
	})
	return nil
}

// restore gives a machine that stands within the log, and the log's end.
func (r *reader) restore(ctx context.Context, client *kgo.Client) (*replay.Machine, int64, error) {
	starts, err := r.log.config.Cluster.Offsets(ctx, r.topic, kafka.LogStart)
	if err != nil {
		return nil, 0, err
	}
	ends, err := r.log.config.Cluster.Offsets(ctx, r.topic, kafka.HighWatermark)
	if err != nil {
		return nil, 0, err
	}
	if starts[0] == 0 {
		return &replay.Machine{}, ends[0], nil
	}
	loader := replay.Loader{Start: starts[0]}
	for next := starts[0]; next < ends[0]; {
		found, err := r.fetch(ctx, client, next)
		if err != nil {
			return nil, 0, err
		}
		for _, stored := range found.Records {
			next++
			if stored.Attrs.IsControl() {
				continue
			}
			var machine *replay.Machine
			record, err := replay.Decode(stored.Value)
			if err == nil {
				machine, err = loader.Add(stored.Offset, record)
			}
			if err != nil {
				return nil, 0, r.unreadable(stored, err)
			}
			if machine != nil {
				return machine, ends[0], nil
			}
		}
	}
	return nil, 0, fmt.Errorf("%w: topic %s starts at offset %d, and no snapshot covers what came before; "+
		"a running proxy will write one, and if there is none, delete the topic to start afresh", errBroken, r.topic.Name, starts[0])
}

// unload fails closed. The last good state stays readable.
func (r *reader) unload(why error) {
	l := r.log
	l.update(func() (Change, []verdict) {
		l.session, l.readErr = nil, why
		return Change{}, l.abandon(ErrUnknownOutcome)
	})
	if r.session != nil {
		r.session.client.Close()
	}
	r.session, r.machine = nil, nil
}

// forget drops a history that Kafka no longer has. Peers may not know yet, and
// go on acting on it, so nobody who knew it joins before their time is up.
func (r *reader) forget(why string) {
	l := r.log
	l.logger.Warn(why + "; all that was held is released")
	r.unload(errors.New(why))
	l.update(func() (Change, []verdict) {
		wait := l.config.HeartbeatTimeout
		for _, peer := range l.State().Proxies() {
			wait = max(wait, time.Duration(peer.TimeoutMillis)*time.Millisecond)
		}
		l.quietUntil = time.Now().Add(wait)
		l.state.Store(&State{})
		return Change{Reset: true}, nil
	})
}
