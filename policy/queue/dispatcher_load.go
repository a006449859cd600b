package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/dispatch"
	"penstock/policy/queue/internal/stored"
)

// markerWait is how long a read waits for a commit that is on its way.
const markerWait = 50 * time.Millisecond

func (d *dispatcher) load(ctx context.Context) error {
	began, err := origins().Get(d.m.deps.Control.State(), d.group)
	if began == nil {
		return errors.Join(err, errors.New("the queue has been deleted"))
	}
	state, err := stateIn(d.session.Previous, began)
	if err != nil {
		return err
	}
	if state.Format == 0 {
		state = stored.State{Read: slices.Clone(began.Offsets), Topics: map[string]string{d.Source: began.SourceID}}
	}
	logs := map[string]groups.Log{}
	d.topics = map[string]kafka.Topic{}
	for _, name := range []string{d.Source, d.Queue, d.Dead, d.Log, d.Keys} {
		if logs[name], err = d.survey(ctx, name, state); err != nil {
			return err
		}
		d.topics[name] = logs[name].Topic
	}
	d.fit(&state, logs)
	stock := dispatch.Stock{
		State: state, Cursors: map[string][]byte{}, SourceStarts: logs[d.Source].Starts, LaneEnds: logs[d.Queue].Ends, LogEnds: logs[d.Log].Ends,
	}
	_, err = d.session.Scan(ctx, d.topics[d.Keys], func(record *kgo.Record) error {
		if delete(stock.Cursors, string(record.Key)); record.Value != nil {
			stock.Cursors[string(record.Key)] = slices.Clone(record.Value)
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.session.Notes[originNote], d.ends = began.ID, logs[d.Source].Ends
	d.engine, err = dispatch.Load(d.settings(), func(topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
		return d.read(ctx, kafka.Fetch{Partition: partition, Offset: offset, Committed: true, Wait: markerWait, MaxBytes: 1 << 20}, topic)
	}, stock, time.Now())
	return err
}

// fit drops from a state what refers to topics that have been made again since.
func (d *dispatcher) fit(state *stored.State, logs map[string]groups.Log) {
	for name, log := range logs {
		before := state.Topics[name]
		if state.Topics[name] = log.HexID(); before == state.Topics[name] {
			continue
		}
		if before != "" {
			d.m.deps.Logger.Error("a queue's topic was deleted, and the records that it held are lost", zap.String("group", d.group), zap.String("topic", name))
		}
		switch name {
		case d.Source:
			state.Read, state.Unsent, state.Lost = nil, nil, nil
		case d.Queue:
			state.Lanes = nil
		case d.Dead:
			state.Dead = stored.Dead{}
		case d.Log:
			state.Requests, state.Synced, state.Handed, state.Pulls, state.Waiting = 0, 0, stored.Lane{}, nil, nil
		case d.Keys:
			copy(state.Read, state.Unsent) // some records come twice, and none is missed
		}
	}
	source := logs[d.Source]
	state.Read = append(state.Read, make([]int64, max(len(source.Ends)-len(state.Read), 0))...)
	for partition, end := range source.Ends {
		if undone := state.Read[partition] - end; undone > 0 {
			d.m.deps.Logger.Error("Kafka lost source records that a queue had read; it goes on from the source's end",
				zap.String("group", d.group), zap.String("topic", d.Source), zap.Int("partition", partition), zap.Int64("offsets", undone))
			state.Read[partition] = end
		}
	}
}

func (d *dispatcher) read(ctx context.Context, fetch kafka.Fetch, topic string) ([]*kgo.Record, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fetch.Topic, fetch.Client = d.topics[topic], d.client
	defer func() { d.topics[topic] = fetch.Topic }()
	return d.m.deps.Cluster.Read(ctx, &fetch)
}
