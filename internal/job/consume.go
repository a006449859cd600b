package job

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"penstock/internal/kafka"
)

// recoveredAfter is how long an idle run must last before the last failure is no longer shown.
const recoveredAfter = 2 * time.Second

// consume runs the worker until an error.
func (s *Session) consume(ctx context.Context, worker Worker) error {
	starts, ends, err := s.begin(ctx)
	if err != nil {
		return err
	}
	s.input = newInput(s.task.runner.cluster, s.Sources, s.progress.Sources, starts, ends, s.task.spec.ByTime)
	defer s.input.subscription.Close()
	for began := time.Now(); err == nil; {
		due := s.wake
		if recovered := began.Add(recoveredAfter); s.task.lastTrouble() != (trouble{}) && s.input.trouble() == nil {
			if !time.Now().Before(recovered) {
				s.Recovered()
			} else if due.IsZero() || recovered.Before(due) {
				due = recovered
			}
		}
		err = s.step(ctx, worker, due)
	}
	return err
}

// begin moves the progress into what the sources still have, and stores it. It
// gives their first and last stable offsets.
func (s *Session) begin(ctx context.Context) (starts, stable [][]int64, err error) {
	runner := s.task.runner
	if starts, err = runner.cluster.OffsetsOfEach(ctx, s.Sources, kafka.LogStart); err != nil {
		return nil, nil, err
	}
	ends, err := runner.cluster.OffsetsOfEach(ctx, s.Sources, kafka.HighWatermark)
	if err != nil {
		return nil, nil, err
	}
	for i, source := range s.Sources {
		offsets := s.progress.Sources[i].Offsets
		if kafka.EndsBefore(ends[i], offsets) {
			if ends[i], err = runner.cluster.Ends(ctx, source, offsets); err != nil {
				return nil, nil, err
			}
		}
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
		if s.progress.Build == s.Previous.Build && s.Previous.Offsets(source) != nil {
			s.countSkipped(source.Name, missed)
		}
	}
	if err := s.Checkpoint(ctx); err != nil {
		return nil, nil, err
	}
	stable, err = runner.cluster.OffsetsOfEach(ctx, s.Sources, kafka.LastStable)
	return starts, stable, err
}

func (s *Session) countSkipped(topic string, offsets int64) {
	if offsets > 0 {
		s.task.runner.metrics.skips.WithLabelValues(s.task.spec.Name).Add(float64(offsets))
		s.task.logger.Error("Kafka deleted source records before the job had read them; going on from the oldest that remain",
			zap.String("topic", topic), zap.Int64("offsets", offsets))
	}
}

// step handles one poll, or one wake-up.
func (s *Session) step(ctx context.Context, worker Worker, due time.Time) error {
	in := s.input
	if !s.caughtUp && in.caughtUp() || s.woken.Load() {
		due = time.Now()
	}
	polled, err := in.poll(ctx, due, s.changed)
	if err != nil || polled.check {
		if changed := s.Check(ctx); err == nil && changed != nil || errors.Is(changed, ErrRestart) {
			return changed
		} else if err != nil {
			return readFailure(err)
		}
	}
	for topic, offsets := range polled.skipped {
		s.countSkipped(topic, offsets)
	}
	now, wasCaughtUp := time.Now(), s.caughtUp
	s.moved, s.horizon, s.caughtUp = s.moved || polled.moved, in.horizon(now), in.caughtUp()
	woken := !s.wake.IsZero() && !now.Before(s.wake)
	if woken {
		s.wake = time.Time{}
	}
	if s.woken.Swap(false) || len(polled.records) > 0 || woken || polled.trimmed || s.caughtUp != wasCaughtUp {
		out, err := worker(ctx, polled.records)
		if err == nil {
			err = s.Write(ctx, out)
		}
		if s.stalled = false; err != nil {
			return err
		}
	}
	if !s.held && s.needsCheckpoint() {
		s.CheckpointSoon()
	}
	s.task.records.Add(float64(len(polled.records)))
	if trouble := in.trouble(); trouble != nil {
		s.Report(trouble)
	} else if len(polled.records) > 0 && !s.held {
		s.Recovered()
	}
	return nil
}
