package job

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/kafka"
)

// checkInterval is how often a job looks for changes to its topics.
const checkInterval = 2 * time.Second

// consume runs the worker until an error.
func (s *Session) consume(ctx context.Context, worker Worker) error {
	ends, err := s.begin(ctx)
	if err != nil {
		return err
	}
	in, err := newInput(s.task.runner.cluster, s.Sources, s.progress.Sources, ends, s.task.spec.ByTime)
	if err != nil {
		return err
	}
	defer in.close()
	for {
		for due := time.Now().Add(checkInterval); time.Now().Before(due); {
			if err := s.step(ctx, in, worker, due); err != nil {
				return err
			}
		}
		if err := s.check(ctx, in); err != nil {
			return err
		}
		s.task.recovered()
	}
}

// begin moves the progress into what the sources still have, and stores it. It
// gives their ends.
func (s *Session) begin(ctx context.Context) ([][]int64, error) {
	runner := s.task.runner
	starts, err := runner.offsets(ctx, s.Sources, everywhere(kafka.LogStart))
	if err != nil {
		return nil, err
	}
	ends, err := askEach(ctx, len(s.Sources), func(ctx context.Context, i int) ([]int64, error) {
		return runner.cluster.Ends(ctx, s.Sources[i], s.progress.Sources[i].Offsets)
	})
	if err != nil {
		return nil, err
	}
	for i, source := range s.Sources {
		offsets := s.progress.Sources[i].Offsets
		var missed, undone int64
		for partition, start := range starts[i] {
			missed += max(start-offsets[partition], 0)
			undone += max(offsets[partition]-ends[i][partition], 0)
			offsets[partition] = min(max(start, offsets[partition]), ends[i][partition])
		}
		if undone > 0 {
			// Waiting for the log to grow back would skip the records that take those offsets.
			s.task.logger.Error("Kafka lost source records that the job had read; their output stays, and the job goes on from the source's end",
				zap.String("topic", source.Name), zap.Int64("offsets", undone))
		}
		if missed > 0 && s.progress.Build == s.Previous.Build && s.Previous.Offsets(source) != nil {
			runner.skips.WithLabelValues(s.task.spec.Name).Add(float64(missed))
			s.task.logger.Error("Kafka deleted source records before the job had read them; going on from the oldest that remain",
				zap.String("topic", source.Name), zap.Int64("offsets", missed))
		}
	}
	s.unsettled = true
	if err := s.settle(ctx, nil); err != nil {
		return nil, err
	}
	return runner.offsets(ctx, s.Sources, everywhere(kafka.LastStable))
}

// step handles one poll, or one wake-up, in one transaction.
func (s *Session) step(ctx context.Context, in *input, worker Worker, due time.Time) error {
	if !s.wake.IsZero() && s.wake.Before(due) {
		due = s.wake
	}
	if !s.caughtUp && in.caughtUp() {
		due = time.Now()
	}
	records, err := in.poll(ctx, due)
	if err != nil {
		if changed := s.checkTopics(ctx); errors.Is(changed, ErrRestart) {
			return changed
		}
		return err
	}
	s.unsettled = s.unsettled || len(records) > 0
	records = slices.DeleteFunc(records, isMarker)
	now, wasCaughtUp := time.Now(), s.caughtUp
	s.horizon, s.caughtUp = in.horizon(now), in.caughtUp()
	woken := !s.wake.IsZero() && !now.Before(s.wake)
	if woken {
		s.wake = time.Time{}
	}
	var out []*kgo.Record
	if len(records) > 0 || woken || s.caughtUp != wasCaughtUp {
		if out, err = worker(ctx, records); err != nil {
			return err
		}
		s.stalled = false
	}
	if err := s.settle(ctx, out); err != nil {
		return err
	}
	s.task.runner.records.WithLabelValues(s.task.spec.Name).Add(float64(len(records)))
	if len(records) > 0 && !s.held {
		s.task.recovered()
	}
	return nil
}

func (s *Session) checkTopics(ctx context.Context) error {
	sources, output, err := s.task.runner.describe(ctx, s.task.latest())
	if err == nil && (!sameTopic(output, s.Output) || !slices.EqualFunc(sources, s.Sources, sameTopic)) {
		return ErrRestart
	}
	return err
}

// check notices changed topics, and moves idle partitions past tails that a
// consumer passes in silence, such as batches that compaction has emptied.
func (s *Session) check(ctx context.Context, in *input) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := s.checkTopics(ctx); err != nil {
		return err
	}
	ends, err := s.task.runner.offsets(ctx, s.Sources, everywhere(kafka.LastStable))
	if err != nil {
		return err
	}
	for _, l := range in.review(ends) {
		read := kafka.Fetch{Topic: s.Sources[l.source], Partition: l.partition, Offset: *l.next, Committed: true, Client: s.client}
		found, next, err := s.task.runner.cluster.Follow(ctx, &read)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			return err
		}
		if err == nil && next > *l.next && len(found.Records) == 0 {
			l.skipTo(next)
			s.unsettled = true
		}
	}
	return s.settle(ctx, nil)
}
