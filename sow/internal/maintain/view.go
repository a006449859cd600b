package maintain

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/krecord"
	"penstock/sow/internal/define"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/table"
	"penstock/sow/internal/view"
)

// viewer maintains a table that is made from other tables.
type viewer struct {
	*run
	engine *view.Engine
	window window
	// starts has the log starts of each source, as last seen.
	starts [][]int64
}

// openView computes the view from its sources as they are now, and writes what
// differs: the old values, which a change must retract, died with the last owner.
func (r *run) openView(ctx context.Context) (job.Worker, error) {
	s := r.session
	v := &viewer{run: r, window: window{length: r.Conflate}, starts: make([][]int64, len(s.Sources))}
	var reported map[string][]int64
	v.engine = view.New(r.Table, r.maxRow, func(record *kgo.Record, cause error) {
		if next := reported[record.Topic]; int(record.Partition) >= len(next) || record.Partition < 0 || record.Offset >= next[record.Partition] {
			r.out.addError(r.rejection(detach(record), cause))
		}
	})
	v.stopWith(ctx)
	if !r.rebuilds() {
		reported = map[string][]int64{}
		for _, source := range s.Sources {
			reported[source.Name] = s.Previous.Offsets(source)
		}
	}
	if _, err := s.Scan(ctx, s.Output, func(record *kgo.Record) error { return v.check(v.engine.Adopt(record)) }); err != nil {
		return nil, err
	}
	starts, err := r.Cluster.OffsetsOfEach(ctx, s.Sources, kafka.LogStart)
	if err == nil {
		err = v.trim(func(source int) []int64 { return starts[source] })
	}
	if err != nil {
		return nil, err
	}
	// The joined table comes first, so that each row is joined once.
	for _, source := range slices.Backward(s.Sources) {
		next, err := s.Scan(ctx, source, func(record *kgo.Record) error {
			record.Topic = source.Name
			if err := v.apply(ctx, record); err != nil {
				return err
			}
			v.engine.Expire(r.began) // or the rows that are too old would all be held at once
			if v.out.weight < maxWriteBytes {
				return nil
			}
			return v.flush(ctx)
		})
		if err != nil {
			return nil, err
		}
		s.Resume(source, next)
	}
	reported = nil
	v.engine.Loaded()
	v.engine.Expire(time.Now())
	if err := v.collect(ctx); err != nil {
		return nil, err
	}
	r.began = time.Now()
	r.markBuilt()
	return v.step, v.flush(ctx)
}

func (v *viewer) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	// The view keeps its rows until the table is whole again, and then takes the differences.
	if slices.ContainsFunc(in, v.beginsRebuild) {
		return nil, job.ErrRestart
	}
	v.beginStep(in)
	v.stopWith(ctx)
	for _, record := range in {
		if err := v.apply(ctx, record); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	if err := v.trim(v.session.LogStarts); err != nil {
		return nil, err
	}
	nextExpiry := expiryWake(v.engine.Expire(now), now)
	held := v.window.holds(v.engine.Pending(), now)
	v.session.Hold(held)
	v.session.WakeAt(earliest(nextExpiry, v.window.due))
	if !held {
		if err := v.collect(ctx); err != nil {
			return nil, err
		}
	}
	return nil, v.check(v.flush(ctx))
}

// stopWith keeps a costly expression from outlasting the job.
func (v *viewer) stopWith(ctx context.Context) {
	v.engine.StopWhen(func() bool { return ctx.Err() != nil })
}

// flush writes nothing that came of an expression which was cut short.
func (v *viewer) flush(ctx context.Context) error {
	if v.engine.Stopped() {
		return ctx.Err()
	}
	return v.run.flush(ctx, nil)
}

func (v *viewer) beginsRebuild(record *kgo.Record) bool {
	return table.ClearsForRebuild(record) &&
		slices.ContainsFunc(v.Inputs(), func(input *define.Table) bool { return input.Name == record.Topic && input.Maintained() })
}

func (v *viewer) apply(ctx context.Context, record *kgo.Record) error {
	if v.Join != nil && record.Topic == v.Join.Table.Name {
		in, err := v.input(ctx, v.Join.Table, record)
		if err == nil {
			err = v.check(v.engine.ApplyJoined(in))
		}
		if err != nil {
			return err
		}
	}
	if record.Topic != v.From.Name {
		return nil
	}
	in, err := v.input(ctx, v.From, record)
	if err != nil {
		return err
	}
	return v.check(v.engine.Apply(in))
}

func (v *viewer) input(ctx context.Context, from *define.Table, record *kgo.Record) (in view.Input, err error) {
	if in.Record = record; from.HasDecodedKeys() && from.Maintained() {
		in.Decoded = keys.FromText(record.Key)
	} else if from.HasDecodedKeys() {
		_, err = v.whileUnavailable(ctx, func() (unavailable error) {
			in.Decoded, unavailable = keys.Read(ctx, format.Decoder{Format: from.KeyFormat, Registry: v.Registry}, record)
			return unavailable
		})
		if err != nil {
			return in, err
		}
		in.Record = new(*record)
		if in.Key = in.Decoded.Text; !bytes.Equal(in.Key, record.Key) {
			in.Headers = keys.WithoutSchema(in.Headers)
		}
	}
	if record.Value == nil {
		reason, _ := krecord.LastHeader(record.Headers, index.ReasonHeader)
		in.Reason = index.KnownReason(reason)
	} else if view.ReadsValues(v.Table) {
		value := format.ValueOf(record)
		if value.Topic = string(from.FirstTopic()); from.FirstTopic().IsGlob() {
			topic, _ := krecord.LastHeader(record.Headers, index.TopicHeader)
			value.Topic = string(topic)
		}
		in.JSON, in.Fault, err = v.decode(ctx, from.Format, value)
	}
	return in, err
}

// check accounts for the engine's memory after a call that returned err.
func (v *viewer) check(err error) error {
	if err != nil && !errors.Is(err, view.ErrFull) {
		return err
	}
	return v.uses(v.engine.Bytes())
}

// trim drops the rows that the broker has deleted.
func (v *viewer) trim(logStarts func(source int) []int64) (err error) {
	for i, source := range v.session.Sources {
		starts := logStarts(i)
		if slices.Equal(starts, v.starts[i]) {
			continue
		}
		if v.starts[i] = starts; v.Join != nil && source.Name == v.Join.Table.Name {
			err = v.engine.TrimJoined(starts)
		}
		if err == nil && source.Name == v.From.Name {
			err = v.engine.Trim(starts)
		}
		if err = v.check(err); err != nil {
			return err
		}
	}
	return nil
}

// collect adds the changes to the output. One change to a joined row can alter
// every row, so it may take several writes; a new owner repairs a part.
func (v *viewer) collect(ctx context.Context) error {
	for change := range v.engine.Changes() {
		row := &kgo.Record{Key: []byte(change.Key), Value: change.Value, Headers: change.Headers, Timestamp: change.Timestamp}
		if change.Value == nil {
			row = tombstone(row.Key, change.KeySchema, change.Reason)
		}
		if !v.hasRoom(v.place(row)) {
			if err := v.flush(ctx); err != nil {
				return err
			}
		}
		v.out.add(row)
	}
	return nil
}
