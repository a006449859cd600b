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

// connect makes the client if there is none. It does no I/O.
func (r *reader) connect() (err error) {
	if r.client != nil {
		return nil
	}
	timeout := max(r.log.config.HeartbeatTimeout, time.Second)
	r.client, err = r.log.config.Cluster.NewDedicated(clientID,
		// Replay drops duplicates itself, also those that a producer id would miss.
		kgo.DisableIdempotentWrite(), kgo.MaxBufferedRecords(maxPending), kgo.ProducerBatchMaxBytes(kafka.LeastBatchBytes),
		kgo.RecordDeliveryTimeout(timeout), kgo.ProduceRequestTimeout(timeout/3), kgo.RequestTimeoutOverhead(max(timeout/3, time.Second)),
	)
	return err
}

// load replays the log to its end, and writes back what it has lost, before anything is published.
func (r *reader) load(ctx context.Context) error {
	l := r.log
	if err := r.connect(); err != nil {
		return err
	}
	machine, end, err := r.restore(ctx)
	if err != nil {
		return err
	}
	loaded := &session{topic: r.topic, client: r.client, covered: machine.Next()}
	if err := r.readUpTo(ctx, loaded, machine, end); err != nil {
		return err
	}
	if r.lost == nil && machine.Next() < l.State().Next() {
		r.forget("the control topic lost its latest records")
		return r.load(ctx)
	}
	if r.lost != nil && r.checked {
		if err := r.writeBack(ctx, loaded, machine); err != nil {
			return err
		}
	}
	r.lost = nil
	r.session, r.machine = loaded, machine
	l.metrics.loads.Inc()
	l.update(func() (Change, []completion) {
		l.session, l.readErr = loaded, nil
		l.state.Store(machine.State())
		return Change{Reset: true, Proxies: true}, nil
	})
	return nil
}

func (r *reader) readUpTo(ctx context.Context, loaded *session, machine *replay.Machine, end int64) error {
	for machine.Next() < end {
		found, err := r.fetch(ctx, machine.Next())
		if err != nil {
			return err
		}
		batch, err := r.replay(machine, found)
		if err != nil {
			return err
		}
		loaded.covered = max(loaded.covered, batch.covered)
	}
	return nil
}

// restore gives a machine that stands within the log, and the log's end.
func (r *reader) restore(ctx context.Context) (*replay.Machine, int64, error) {
	starts, err := r.client.Offsets(ctx, r.topic, kafka.LogStart)
	if err != nil {
		return nil, 0, err
	}
	ends, err := r.client.Offsets(ctx, r.topic, kafka.HighWatermark)
	if err != nil {
		return nil, 0, err
	}
	if starts[0] == 0 {
		return &replay.Machine{}, ends[0], nil
	}
	loader := replay.Loader{Start: starts[0]}
	for next := starts[0]; next < ends[0]; {
		found, err := r.fetch(ctx, next)
		if err != nil {
			return nil, 0, err
		}
		for _, stored := range found.Records {
			next++
			record, ok, err := r.decode(stored)
			if err != nil {
				return nil, 0, err
			} else if !ok {
				continue
			}
			machine, err := loader.Add(stored.Offset, record)
			if err != nil {
				return nil, 0, r.unreadable(stored, err)
			}
			if machine != nil {
				return machine, ends[0], nil
			}
		}
	}
	return nil, 0, fmt.Errorf("%w: topic %s starts at offset %d, and no snapshot covers what came before; "+
		"a ready proxy will write one, and if none is ready, %s", errBroken, r.topic.Name, starts[0], rewriteRemedy)
}

// unload fails closed. The last good state stays readable.
func (r *reader) unload(why error) {
	l := r.log
	l.update(func() (Change, []completion) {
		l.session, l.readErr = nil, why
		return Change{}, l.abandon(errUnknownOutcome)
	})
	if r.client != nil {
		r.client.Close()
	}
	r.client, r.session, r.machine = nil, nil, nil
}

// forget gives up a history that Kafka no longer has. Peers may not know yet, and go on acting on it, so nobody
// who knew it joins before their time is up. A member keeps the state in view until it has written it back.
func (r *reader) forget(why string) {
	l := r.log
	l.logger.Warn(why + "; all that was held is released")
	r.unload(errors.New(why))
	l.update(func() (Change, []completion) {
		wait := l.config.HeartbeatTimeout
		for _, peer := range l.State().Proxies() {
			wait = max(wait, time.Duration(peer.TimeoutMillis)*time.Millisecond)
		}
		l.joinAfter = time.Now().Add(wait)
		if l.policy.Fingerprint == "" {
			r.lost = nil
			l.state.Store(&State{})
			return Change{Reset: true}, nil
		}
		if r.lost == nil {
			r.lost = &lostHistory{state: l.State(), topic: r.topic.HexID(), transientPrefixes: l.config.TransientPrefixes}
		}
		return Change{}, nil
	})
}

// Read replays the log to its end, and neither creates nor joins it.
func Read(ctx context.Context, cluster *kafka.Client) (*State, error) {
	r := &reader{log: New(Config{Cluster: cluster})}
	defer r.unload(context.Canceled)
	if err := r.find(ctx, false); err != nil {
		return nil, err
	}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	return r.log.State(), nil
}
