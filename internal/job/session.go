package job

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const (
	// stopGrace lets a write finish when its job is told to stop.
	stopGrace = 2 * time.Second
	// renewInterval keeps the transactional id from expiring.
	renewInterval = 6 * time.Hour
)

// Session is one run of a job, from fencing its predecessor to its first error.
// It is for the job's Open and Worker, or its Drive, alone.
//
// Writes are plain, so a failure may leave any part of one: each partition has a
// beginning of its records. A checkpoint comes after them, and says where the
// outputs ended. The next run reads the Tail beyond that, and repeats nothing that it finds.
type Session struct {
	*Ownership
	// Sources is as Runner.Sources gives it. Outputs has Output, and then the Spec's
	// others. When one of them changes, the run ends.
	Sources, Outputs []kafka.Topic
	Output           kafka.Topic
	// Rebuild means that the job starts from the beginning although it has run
	// before, so Output may hold records that no longer belong there.
	Rebuild bool
	// Previous is the stored progress. Its Format is 0 if there is none.
	Previous Progress
	// Lost means that the job has written to Output, and its progress was deleted. Previous
	// then has no offsets or notes, Rebuild is set, and every Tail is the whole topic.
	Lost bool
	// Notes begin as those of Previous, and are stored whenever the progress is.
	Notes map[string]string

	life        context.Context
	producer    *kafka.Producer
	limits      map[string]int
	checkpoints checkpoints
	changed     wake.Signal
	renewed     time.Time
	renewal     *time.Timer
	// ends has where the Outputs ended when the run began.
	ends [][]int64
	// progress counts all that the worker has been given. complete is the last
	// progress whose output is known to be whole.
	progress, complete Progress
	// replayed, while it is set, says whether the last run's tail has no more to say.
	replayed func() bool
	deferred []func()
	// scratch is set in a Draft, which has no producer and no checkpoints.
	scratch Scratch

	// The rest is for a Worker. moved means that the offsets of progress and complete differ.
	moved, held, caughtUp bool
	wake, horizon         time.Time
	input                 *input
	woken                 atomic.Bool
}

// startOver makes the run a new build, from the sources' beginning.
// A Write before Open returns then marks the output as belonging to no build,
// so a crash in between leads to a Rebuild.
func (s *Session) startOver() {
	s.setProgress(rand.Text()[:12], nil)
	s.complete = Progress{OutputID: s.progress.OutputID, OutputPartitions: s.progress.OutputPartitions, Notes: s.Previous.Notes}
}

// Continue is for Open, before any Write. It takes the output and the offsets of
// Previous for those of the present revision, although Rebuild is set.
func (s *Session) Continue() {
	s.setProgress(s.Previous.Build, s.Previous.Sources)
	s.complete = s.progress.clone()
	for i, topic := range s.Outputs {
		s.complete.Outputs = append(s.complete.Outputs, Position{Topic: topic.Name, ID: topic.HexID(), Offsets: s.tailStart(topic, s.ends[i])})
	}
}

func (s *Session) setProgress(build string, earlier []Position) {
	s.progress = Progress{
		Revision: s.task.spec.Revision, Build: build,
		OutputID: s.Output.HexID(), OutputPartitions: len(s.Output.Leaders), Sources: positions(s.Sources, earlier),
		Notes: s.Previous.Notes,
	}
}

// Defer has f called when the run ends, also after a failed Open, and before the next run starts.
func (s *Session) Defer(f func()) { s.deferred = append(s.deferred, f) }

func (s *Session) runDeferred() {
	for _, f := range slices.Backward(s.deferred) {
		f()
	}
}

// Build is that of the progress. It differs from Previous.Build in a run that
// starts from the beginning.
func (s *Session) Build() string { return s.progress.Build }

// Ends gives where one of the Outputs ended when the run began, a fence's markers included.
func (s *Session) Ends(topic string) []int64 {
	return s.ends[slices.IndexFunc(s.Outputs, func(t kafka.Topic) bool { return t.Name == topic })]
}

// Written gives where one of the Outputs ends, with all that this run has written.
func (s *Session) Written(topic string) []int64 {
	ends := slices.Clone(s.Ends(topic))
	s.producer.RaiseEnds(topic, ends)
	return ends
}

func (s *Session) outputEnds() (ends []Position) {
	for _, topic := range s.Outputs {
		ends = append(ends, Position{Topic: topic.Name, ID: topic.HexID(), Offsets: s.Written(topic.Name)})
	}
	return ends
}

// BatchLimit is the largest batch that one of the Outputs takes.
func (s *Session) BatchLimit(topic string) int { return s.limits[topic] }

// Write is kafka.Producer.Write to the Outputs. It stores no progress. After it fails, the run must end.
func (s *Session) Write(ctx context.Context, records []*kgo.Record) error {
	if s.scratch != nil {
		return s.scratch.Write(records)
	}
	// The next owner must learn that it has to fence.
	if s.checkpoints.stored.Load() == nil {
		s.checkpoints.note(s.complete, false)
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	return s.write(ctx, records)
}

func (s *Session) write(job context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	ctx, end := WithGracePeriod(job)
	defer end()
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	return s.producer.Write(ctx, records)
}

// CheckpointSoon has the Notes stored within a tenth of a second, with the ends of all
// that has been written. Runner.Follow shows them on this proxy at once. It does not wait.
func (s *Session) CheckpointSoon() { s.markComplete(true) }

// Checkpoint is CheckpointSoon that returns once they are stored.
func (s *Session) Checkpoint(ctx context.Context) error {
	s.markComplete(false)
	return s.flush(ctx)
}

func (s *Session) markComplete(soon bool) {
	tail := s.complete.Outputs
	s.progress.Notes = s.Notes
	s.complete, s.moved = s.progress.clone(), false
	if s.replayed != nil && !s.replayed() {
		s.complete.Outputs = tail
	} else {
		s.replayed, s.complete.Outputs = nil, s.outputEnds()
	}
	s.checkpoints.note(s.complete, soon)
}

func (s *Session) flush(ctx context.Context) error {
	err := s.checkpoints.flush(ctx, false)
	if err == nil && s.complete.Build != "" {
		s.task.noteBegun(begunEntry{Format: format, Revision: s.complete.Revision, OutputID: s.complete.OutputID, OutputPartitions: s.complete.OutputPartitions})
	}
	return err
}

func (s *Session) needsCheckpoint() bool { return s.moved || !maps.Equal(s.Notes, s.complete.Notes) }

// Changed is sent when the job should call Check. An idle job need do nothing else.
func (s *Session) Changed() <-chan struct{} { return s.changed }

// Check gives ErrRestart if a topic has changed, or the error of a checkpoint that failed.
func (s *Session) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	if err := s.producer.Err(); err != nil {
		return err
	}
	if now, err := s.task.runner.progress.ensure(ctx); err != nil {
		return err
	} else if !now.Same(s.checkpoints.topic) {
		return ErrRestart
	}
	sources, outputs, err := s.task.runner.describe(ctx, s.task.latest())
	if err == nil && (!slices.EqualFunc(outputs, s.Outputs, kafka.Topic.Same) || !slices.EqualFunc(sources, s.Sources, kafka.Topic.Same)) {
		return ErrRestart
	}
	if err == nil && time.Since(s.renewed) >= renewInterval {
		s.renewed, err = time.Now(), s.producer.Renew(ctx)
		s.renewal.Reset(renewInterval)
	}
	return err
}

// watch has Changed sent, until stop.
func (s *Session) watch() (stop func()) {
	w := kafka.Watch{Topics: slices.Concat(s.Sources, s.Outputs, []kafka.Topic{s.checkpoints.topic}), Changed: s.changed}
	if spec := s.task.spec; slices.ContainsFunc(spec.Sources, Source.isGlob) {
		w.Match = func(name string) bool {
			return slices.ContainsFunc(spec.Sources, func(source Source) bool { return s.task.runner.matches(spec, source, name) })
		}
	}
	unwatch := s.task.runner.cluster.Watch(w)
	s.renewed, s.renewal = time.Now(), time.AfterFunc(renewInterval, s.changed.Send)
	return func() {
		s.renewal.Stop()
		unwatch()
	}
}
