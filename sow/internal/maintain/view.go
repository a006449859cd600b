package maintain

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
	"penstock/sow/internal/view"
)

// viewWorker maintains a table that is made from other tables.
type viewWorker struct {
	run     *worker.Run
	table   *define.Table
	history *historyStart
	state   *worker.State
	engine  *view.Engine
	window  worker.Window
}

// openView computes the view from its sources as they are now, and writes what
// differs. It reads them whole, unless this proxy's disk has an earlier state.
func openView(ctx context.Context, r *worker.Run, history *historyStart) (job.Worker, error) {
	s := r.Session
	v := &viewWorker{run: r, table: r.Table, history: history, window: worker.Window{Length: r.Table.Conflate}}
	// The state is of the sources, and then of the output.
	var err error
	if v.state, err = r.OpenState(ctx, fmt.Sprint("view ", view.Format, r.Table.TTL, r.Out.MaxRow), append(slices.Clip(s.Sources), s.Output)...); err != nil {
		return nil, err
	}
	var reported map[string][]int64
	v.engine = view.New(r.Table, r.Out.MaxRow, v.state, func(record *kgo.Record, cause error) {
		if next := reported[record.Topic]; int(record.Partition) >= len(next) || record.Partition < 0 || record.Offset >= next[record.Partition] {
			r.Out.AddError(r.Out.Rejection(headers.CloneRecord(record), cause))
		}
	})
	v.stopWith(ctx)
	if !r.Rebuilds() {
		reported = map[string][]int64{}
		for _, source := range s.Sources {
			reported[source.Name] = s.Previous.Offsets(source)
		}
	}
	if _, err := s.ScanFrom(ctx, s.Output, v.state.Next(len(s.Sources)), v.loadOutput); err != nil {
		return nil, err
	}
	starts, err := r.Cluster.OffsetsOfEach(ctx, s.Sources, kafka.LogStart)
	if err == nil {
		err = v.trim(func(source int) []int64 { return starts[source] })
	}
	if err != nil {
		return nil, err
	}
	// The joined tables come first, so that each row is joined once.
	loadBegan := time.Now()
	for i, source := range slices.Backward(s.Sources) {
		next, err := s.ScanFrom(ctx, source, v.state.Next(i), func(record *kgo.Record) error {
			record.Topic = source.Name
			if err := v.apply(ctx, record); err != nil {
				return err
			}
			v.engine.Expire(history.began) // or the rows that are too old would all be held at once
			if !r.Out.IsFull() {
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
	if err := v.collect(ctx, r.Rebuilds()); err != nil {
		return nil, err
	}
	history.began = time.Now()
	r.MarkBuilt()
	return v.step, v.save(ctx, loadBegan)
}

// loadOutput leaves out the tombstone that a key has left in another partition, when the topic grew.
func (v *viewWorker) loadOutput(record *kgo.Record) error {
	if record.Value == nil && record.Partition != v.run.Out.PartitionOf(record.Key) {
		return nil
	}
	return v.check(v.engine.LoadOutput(record))
}

func (v *viewWorker) step(ctx context.Context, in []*kgo.Record) ([]*kgo.Record, error) {
	// The view keeps its rows until the table is whole again, and then takes the differences.
	if slices.ContainsFunc(in, v.beginsRebuild) {
		return nil, job.ErrRestart
	}
	v.history.beginStep(in)
	v.stopWith(ctx)
	for _, record := range in {
		if err := v.apply(ctx, record); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	if err := v.trim(v.run.Session.LogStarts); err != nil {
		return nil, err
	}
	nextExpiry := v.engine.Expire(now)
	held := v.window.Holds(v.engine.Pending(), now)
	v.run.Session.Hold(held)
	v.run.Session.WakeAt(v.window.NextStep(now, nextExpiry, time.Time{}))
	if !held {
		if err := v.collect(ctx, false); err != nil {
			return nil, err
		}
	}
	return nil, v.save(ctx, v.run.Session.Horizon())
}

// save writes the output so far, and then saves the state unless changes are kept back. It has the sources' records up to some time.
func (v *viewWorker) save(ctx context.Context, upTo time.Time) error {
	if err := v.flush(ctx); err != nil || !v.state.CanSave() || v.engine.Pending() {
		return err
	}
	s := v.run.Session
	var next [][]int64
	for _, source := range s.Sources {
		next = append(next, s.Reached(source))
	}
	return v.check(v.state.Save(append(next, s.Written(s.Output.Name)), upTo, nil))
}

// stopWith keeps a costly expression from outlasting the job.
func (v *viewWorker) stopWith(ctx context.Context) {
	v.engine.StopWhen(func() bool { return ctx.Err() != nil })
}

// flush writes nothing made by an expression which was cut short, or from a store that has failed.
func (v *viewWorker) flush(ctx context.Context) error {
	if v.engine.Stopped() {
		return ctx.Err()
	}
	if err := v.check(v.state.Err()); err != nil {
		return err
	}
	return v.run.Out.Flush(ctx, nil)
}

func (v *viewWorker) beginsRebuild(record *kgo.Record) bool {
	return rowheader.IsRebuild(record) &&
		slices.ContainsFunc(v.table.Inputs(), func(input *define.Table) bool { return input.Name == record.Topic && input.Maintained() })
}

func (v *viewWorker) apply(ctx context.Context, record *kgo.Record) error {
	v.state.Saw(record)
	for i, join := range v.table.Joins {
		if record.Topic != join.Table.Name {
			continue
		}
		in, err := v.input(ctx, join.Table, record)
		if err == nil {
			err = v.check(v.engine.ApplyJoined(i, in))
		}
		if err != nil {
			return err
		}
	}
	if record.Topic != v.table.From.Name {
		return nil
	}
	in, err := v.input(ctx, v.table.From, record)
	if err != nil {
		return err
	}
	return v.check(v.engine.Apply(in))
}

func (v *viewWorker) input(ctx context.Context, from *define.Table, record *kgo.Record) (in view.Input, err error) {
	if in.Record = record; from.HasDecodedKeys() && from.Maintained() {
		in.Decoded = keys.FromText(record.Key)
	} else if from.HasDecodedKeys() {
		if in.Decoded, err = v.run.ReadKey(ctx, from.KeyFormat, record); err != nil {
			return in, err
		}
		in.Record = new(*record)
		if in.Key = in.Decoded.Text; !bytes.Equal(in.Key, record.Key) {
			in.Headers = rowheader.WithoutKeySchema(in.Headers)
		}
	}
	if record.Value == nil {
		reason, _ := headers.Last(record.Headers, rowheader.Reason)
		in.Reason = rowheader.KnownReason(reason)
	} else if view.ReadsValues(v.table) {
		value := format.ValueOf(record)
		if value.Topic = string(from.FirstTopic()); from.FirstTopic().IsGlob() {
			topic, _ := headers.Last(record.Headers, rowheader.Topic)
			value.Topic = string(topic)
		}
		in.JSON, in.DecodeErr, err = v.run.Decode(ctx, from.Format, value)
	}
	return in, err
}

// check accounts for the engine's memory after a call that returned err.
func (v *viewWorker) check(err error) error {
	if err != nil && !errors.Is(err, view.ErrFull) {
		return err
	}
	return v.run.Memory.Set(v.engine.Bytes())
}

// trim drops the rows that the broker has deleted.
func (v *viewWorker) trim(logStarts func(source int) []int64) (err error) {
	for i, source := range v.run.Session.Sources {
		starts := logStarts(i)
		for at, join := range v.table.Joins {
			if err == nil && source.Name == join.Table.Name {
				err = v.engine.TrimJoined(at, starts)
			}
		}
		if err == nil && source.Name == v.table.From.Name {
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
func (v *viewWorker) collect(ctx context.Context, rebuilds bool) error {
	for change := range v.engine.Changes() {
		row := &kgo.Record{Key: []byte(change.Key), Value: change.Value, Headers: change.Headers, Timestamp: change.Timestamp}
		if rebuilds {
			change.Reason = rowheader.Rebuild
		}
		if change.Value == nil {
			row = rowheader.Tombstone(row.Key, change.KeySchema, change.Reason)
		}
		if !v.run.Out.HasRoom(v.run.Out.Address(row)) {
			if err := v.flush(ctx); err != nil {
				return err
			}
		}
		v.run.Out.Add(row)
	}
	return nil
}
