package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/sow/internal/define"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/table"
)

const inputWait = 5 * time.Second

// LossError means that the sources no longer have all that the rows were made of.
type LossError struct{ Topic string }

func (e *LossError) Error() string {
	return "a rebuild would lose rows, since Kafka has deleted records of " + e.Topic
}

// CheckLoss returns a *LossError if a rebuild may lose rows. A view loses none:
// the tables that it reads are whole.
func (m *Maintainer) CheckLoss(ctx context.Context, sources []kafka.Topic, before job.Progress) error {
	if m.Kind == define.View {
		return nil
	}
	for _, read := range before.Sources {
		present := slices.ContainsFunc(sources, read.In)
		if !present && m.Reads(read.Topic) && slices.ContainsFunc(read.Offsets, func(next int64) bool { return next > 0 }) {
			return &LossError{read.Topic}
		}
	}
	starts, err := m.Cluster.OffsetsOfEach(ctx, sources, kafka.LogStart)
	for i := range starts {
		if slices.Max(starts[i]) > 0 {
			return &LossError{sources[i].Name}
		}
	}
	return err
}

// takeOver leaves the table with no rows but those of the present definition.
func (r *run) takeOver(ctx context.Context) error {
	// The old rows stay for as long as an input cannot give new ones.
	if err := r.awaitInputs(ctx); err != nil {
		return err
	}
	s := r.session
	before := s.Previous
	if before.Format != 0 && !s.Rebuild {
		return nil
	}
	if !before.Wrote(s.Output) {
		return r.demandEmpty(ctx, fmt.Errorf(
			"topic %s holds records that this table's maintainer did not write; name the table differently, or delete the topic on the broker", r.Name))
	}
	if interrupted := before.Build == ""; interrupted || r.AcceptsLoss(before.Revision) {
		return r.clear(ctx)
	}
	err := r.CheckLoss(ctx, s.Sources, before)
	switch _, lossy := errors.AsType[*LossError](err); {
	case err == nil:
		return r.clear(ctx)
	case !lossy:
		return err
	case r.HasShapeOf(before.Revision) && before.OutputPartitions == len(s.Output.Leaders):
		s.Continue() // the rows are right as they are
		return nil
	}
	return r.demandEmpty(ctx, fmt.Errorf(
		"the definition or the partition count has changed, and %w; restore the definition (%s), or run penstock sow rebuild %s --accept-loss",
		err, before.Revision, r.Name))
}

// rebuilds reports whether the session starts from the sources' beginning.
func (r *run) rebuilds() bool { return r.session.Build() != r.session.Previous.Build }

func (r *run) awaitInputs(ctx context.Context) error {
	for _, input := range r.Inputs() {
		for input.Maintained() {
			brief, cancel := context.WithTimeout(ctx, inputWait)
			err := r.awaitBuilt(brief, input)
			if cancel(); err == nil {
				break
			}
			if failure := r.Jobs.StatusOf(input.Job()).Error; failure != "" {
				_ = r.session.Stall(ctx, fmt.Errorf("it waits for the table %s: %s", input.Name, failure))
			}
			if !wake.Pause(ctx, retryPause) {
				return ctx.Err()
			}
		}
	}
	return nil
}

func (r *run) demandEmpty(ctx context.Context, otherwise error) error {
	_, err := r.session.Scan(ctx, r.session.Output, func(*kgo.Record) error { return otherwise })
	return err
}

// clear deletes every row by a tombstone, so that consumers that are reading the
// table drop the old rows too. It needs no index, which this proxy may not hold.
func (r *run) clear(ctx context.Context) error {
	type place struct {
		partition int32
		key       string
	}
	live, bytes := map[place]keys.Schema{}, 0
	flush := func() error {
		tombstones := make([]*kgo.Record, 0, len(live))
		for row, schema := range live {
			record := tombstone([]byte(row.key), schema, table.ReasonRebuild)
			record.Topic, record.Partition = r.Name, row.partition
			tombstones = append(tombstones, record)
		}
		live, bytes = map[place]keys.Schema{}, 0
		return r.session.Write(ctx, tombstones)
	}
	_, err := r.session.Scan(ctx, r.session.Output, func(record *kgo.Record) error {
		if row := (place{record.Partition, string(record.Key)}); record.Value == nil {
			delete(live, row)
		} else if _, known := live[row]; !known {
			live[row] = keys.SchemaOf(record.Headers)
			bytes += len(row.key) + len(live[row]) + recordOverhead
		}
		if bytes < maxWriteBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
