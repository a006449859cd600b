package dispatcher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

// load goes on from the later of the state's two copies.
func (d *dispatcher) load(ctx context.Context) error {
	began, err := lifecycle.Creations().Get(d.Control.State(), d.Client.Group)
	if began == nil {
		return errors.Join(err, errors.New("the queue has been deleted"))
	}
	d.topics = map[string]kafka.Topic{}
	for _, topic := range slices.Concat(d.session.Sources, d.session.Outputs) {
		d.topics[topic.Name] = topic
	}
	inputs := engine.Inputs{}
	if inputs.State, err = lifecycle.StateIn(d.session.Previous, began); err != nil {
		return err
	}
	if err := d.loadKeys(ctx, &inputs); err != nil {
		return err
	}
	if inputs.State.Format == 0 {
		inputs.State = began.InitialState()
	}
	for name, into := range map[string]*engine.Range{d.Source: &inputs.Source, d.Queue: &inputs.Queue, d.Dead: &inputs.Dead, d.Log: &inputs.Log, d.Keys: &inputs.Keys} {
		if *into, err = d.offsets(ctx, name, inputs.State); err != nil {
			return err
		}
	}
	if !inputs.Source.Remade && kafka.EndsBefore(inputs.Source.Ends, inputs.State.Read) {
		d.Logger.Error("Kafka lost source records that a queue had read; it goes on from the source's end",
			zap.String("group", d.Client.Group), zap.String("topic", d.Source), zap.Int64s("read", inputs.State.Read), zap.Int64s("ends", inputs.Source.Ends))
	}
	if d.engine, err = engine.Load(d.settings(), func(topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
		return d.read(ctx, topic, partition, offset)
	}, inputs, time.Now()); err != nil {
		return err
	}
	d.session.Notes[stored.CreationNote] = began.ID
	if err := d.save(ctx, true); err != nil {
		return err
	}
	d.source = d.readSource(d.durable.Load().Read, inputs.Source.Ends)
	return nil
}

func (d *dispatcher) loadKeys(ctx context.Context, inputs *engine.Inputs) error {
	inputs.Cursors = map[string][]byte{}
	_, err := d.session.Scan(ctx, d.topics[d.Keys], func(record *kgo.Record) error {
		if delete(inputs.Cursors, string(record.Key)); record.Value != nil {
			inputs.Cursors[string(record.Key)] = slices.Clone(record.Value)
		}
		return nil
	})
	text := inputs.Cursors[stored.StateKey]
	if delete(inputs.Cursors, stored.StateKey); err != nil || text == nil {
		return err
	}
	state, err := stored.Decode[stored.State](text)
	// A mirror may have copied another cluster's state here.
	if state.Serial >= inputs.State.Serial && state.Topics[d.Keys] == d.topics[d.Keys].HexID() {
		inputs.State = state
	}
	return err
}

// offsets describes one of the run's topics, and notes its id in the state.
func (d *dispatcher) offsets(ctx context.Context, name string, state stored.State) (engine.Range, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log, err := d.Client.DescribeLog(ctx, name, state)
	if err != nil {
		return engine.Range{}, err
	} else if !log.Same(d.topics[name]) {
		return engine.Range{}, job.ErrRestart
	}
	found := engine.Range{Starts: log.Starts, Ends: log.Ends, Remade: state.Topics[name] != "" && state.Topics[name] != log.HexID()}
	if state.Topics[name] = log.HexID(); found.Remade {
		d.Logger.Error("one of a queue's topics was deleted and made again", zap.String("group", d.Client.Group), zap.String("topic", name))
	}
	return found, nil
}

func (d *dispatcher) read(ctx context.Context, topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	// newLeaderPause paces the reads of a broker that does not show yet what it has.
	const newLeaderPause = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fetch := kafka.Fetch{Topic: d.topics[topic], Partition: partition, Offset: offset, Committed: true, MaxBytes: 1 << 20}
	found, next, err := d.Cluster.Read(ctx, &fetch)
	if d.topics[topic] = fetch.Topic; next == offset && (d.engine == nil || topic == d.Source) {
		wake.Pause(ctx, newLeaderPause)
	}
	return found, next, err
}
