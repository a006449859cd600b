package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/backoff"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
)

const inputWait = 5 * time.Second

// LossError means that the sources no longer have all that the rows were made of.
type LossError struct{ topic string }

func (e *LossError) Error() string {
	return "a rebuild would lose rows, since Kafka has deleted records of " + e.topic
}

// CheckLoss returns a *LossError if a rebuild may lose rows. A view loses none:
// the tables that it reads are whole.
func (m *Maintainer) CheckLoss(ctx context.Context, sources []kafka.Topic, before job.Progress) error {
	if m.Table.Kind == define.View {
		return nil
	}
	for _, read := range before.Sources {
		present := slices.ContainsFunc(sources, read.In)
		if !present && m.Table.Reads(read.Topic) && slices.ContainsFunc(read.Offsets, func(next int64) bool { return next > 0 }) {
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
func (m *Maintainer) takeOver(ctx context.Context, s *job.Session) error {
	// The old rows stay for as long as an input cannot give new ones.
	if err := m.awaitInputs(ctx, s); err != nil {
		return err
	}
	before := s.Previous
	if before.Format != 0 && !s.Rebuild {
		return nil
	}
	if !before.Wrote(s.Output) {
		return requireEmpty(ctx, s, fmt.Errorf(
			"topic %s holds records that this table's maintainer did not write; name the table differently, or delete the topic on the broker", m.Table.Name))
	}
	if interrupted := before.Build == ""; interrupted || m.Table.AcceptsLoss(before.Revision) {
		return deleteAllRows(ctx, s)
	}
	err := m.CheckLoss(ctx, s.Sources, before)
	switch _, lossy := errors.AsType[*LossError](err); {
	case err == nil:
		return deleteAllRows(ctx, s)
	case !lossy:
		return err
	case m.Table.HasBaseRevision(before.Revision) && before.OutputPartitions == len(s.Output.Leaders):
		s.Continue() // the rows are right as they are
		return nil
	}
	return requireEmpty(ctx, s, fmt.Errorf(
		"the definition or the partition count has changed, and %w; restore the definition (%s), or run penstock sow rebuild %s --accept-loss",
		err, before.Revision, m.Table.Name))
}

func (m *Maintainer) awaitInputs(ctx context.Context, s *job.Session) error {
	for _, input := range m.Table.Inputs() {
		if !input.Maintained() {
			continue
		}
		for range backoff.Constant(retryPause).Attempts(ctx) {
			brief, cancel := context.WithTimeout(ctx, inputWait)
			err := m.awaitBuilt(brief, input)
			if cancel(); err == nil {
				break
			}
			if failure := m.Jobs.StatusOf(input.Job()).Error; failure != "" {
				_ = s.Stall(ctx, fmt.Errorf("it waits for the table %s: %s", input.Name, failure))
			}
		}
	}
	return ctx.Err()
}

func requireEmpty(ctx context.Context, s *job.Session, otherwise error) error {
	_, err := s.Scan(ctx, s.Output, func(*kgo.Record) error { return otherwise })
	return err
}

// deleteAllRows deletes every row by a tombstone, so that consumers that are reading the
// table drop the old rows too. It needs no index, which this proxy may not hold.
func deleteAllRows(ctx context.Context, s *job.Session) error {
	type rowID struct {
		partition int32
		key       string
	}
	live, bytes := map[rowID]rowheader.KeySchema{}, 0
	flush := func() error {
		tombstones := make([]*kgo.Record, 0, len(live))
		for row, schema := range live {
			record := rowheader.Tombstone([]byte(row.key), schema, rowheader.Rebuild)
			record.Topic, record.Partition = s.Output.Name, row.partition
			tombstones = append(tombstones, record)
		}
		live, bytes = map[rowID]rowheader.KeySchema{}, 0
		return s.Write(ctx, tombstones)
	}
	_, err := s.Scan(ctx, s.Output, func(record *kgo.Record) error {
		if row := (rowID{record.Partition, string(record.Key)}); record.Value == nil {
			delete(live, row)
		} else if _, known := live[row]; !known {
			live[row] = rowheader.KeySchemaOf(record.Headers)
			bytes += len(row.key) + len(live[row]) + worker.RecordOverhead
		}
		if bytes < worker.MaxWriteBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
