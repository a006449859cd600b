package queue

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
	"penstock/policy/queue/internal/dispatch"
	"penstock/policy/queue/internal/stored"
)

// load goes on from the later of the state's two copies.
func (d *dispatcher) load(ctx context.Context) error {
	began, err := origins().Get(d.m.deps.Control.State(), d.group)
	if began == nil {
		return errors.Join(err, errors.New("the queue has been deleted"))
	}
	d.topics = map[string]kafka.Topic{}
	for _, topic := range slices.Concat(d.session.Sources, d.session.Outputs) {
		d.topics[topic.Name] = topic
	}
	stock := dispatch.Stock{}
	if stock.State, err = stateIn(d.session.Previous, began); err != nil {
		return err
	}
	if err := d.loadKeys(ctx, &stock); err != nil {
		return err
	}
	if stock.State.Format == 0 {
		stock.State = began.state()
	}
	for name, into := range map[string]*dispatch.Range{d.Source: &stock.Source, d.Queue: &stock.Queue, d.Dead: &stock.Dead, d.Log: &stock.Log, d.Keys: &stock.Keys} {
		if *into, err = d.offsets(ctx, name, stock.State); err != nil {
			return err
		}
	}
	if !stock.Source.Remade && kafka.EndsBefore(stock.Source.Ends, stock.State.Read) {
		d.m.deps.Logger.Error("Kafka lost source records that a queue had read; it goes on from the source's end",
			zap.String("group", d.group), zap.String("topic", d.Source), zap.Int64s("read", stock.State.Read), zap.Int64s("ends", stock.Source.Ends))
	}
	if d.engine, err = dispatch.Load(d.settings(), func(topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
		return d.read(ctx, topic, partition, offset)
	}, stock, time.Now()); err != nil {
		return err
	}
	d.session.Notes[originNote] = began.ID
	if err := d.save(ctx, true); err != nil {
		return err
	}
	d.source = d.readSource(d.durable.Load().Read, stock.Source.Ends)
	return nil
}

func (d *dispatcher) loadKeys(ctx context.Context, stock *dispatch.Stock) error {
	stock.Cursors = map[string][]byte{}
	_, err := d.session.Scan(ctx, d.topics[d.Keys], func(record *kgo.Record) error {
		if delete(stock.Cursors, string(record.Key)); record.Value != nil {
			stock.Cursors[string(record.Key)] = slices.Clone(record.Value)
		}
		return nil
	})
	text := stock.Cursors[stored.StateKey]
	if delete(stock.Cursors, stored.StateKey); err != nil || text == nil {
		return err
	}
	state, err := stored.Decode[stored.State](text)
	// A mirror may have copied another cluster's state here.
	if state.Serial >= stock.State.Serial && state.Topics[d.Keys] == d.topics[d.Keys].HexID() {
		stock.State = state
	}
	return err
}

// offsets surveys one of the run's topics, and notes its id in the state.
func (d *dispatcher) offsets(ctx context.Context, name string, state stored.State) (dispatch.Range, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log, err := d.survey(ctx, name, state)
	if err != nil {
		return dispatch.Range{}, err
	} else if !log.Same(d.topics[name]) {
		return dispatch.Range{}, job.ErrRestart
	}
	found := dispatch.Range{Starts: log.Starts, Ends: log.Ends, Remade: state.Topics[name] != "" && state.Topics[name] != log.HexID()}
	if state.Topics[name] = log.HexID(); found.Remade {
		d.m.deps.Logger.Error("one of a queue's topics was deleted and made again", zap.String("group", d.group), zap.String("topic", name))
	}
	return found, nil
}

func (d *dispatcher) read(ctx context.Context, topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	// newLeaderPause paces the reads of a broker that does not show yet what it has.
	const newLeaderPause = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fetch := kafka.Fetch{Topic: d.topics[topic], Partition: partition, Offset: offset, Committed: true, MaxBytes: 1 << 20}
	found, next, err := d.m.deps.Cluster.Read(ctx, &fetch)
	if d.topics[topic] = fetch.Topic; next == offset && (d.engine == nil || topic == d.Source) {
		wake.Pause(ctx, newLeaderPause)
	}
	return found, next, err
}
