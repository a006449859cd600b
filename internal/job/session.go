package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const (
	// stopGrace lets a transaction finish when its job is told to stop.
	stopGrace  = 2 * time.Second
	stallPause = 250 * time.Millisecond
)

// Session is one run of a job, from fencing its predecessor to its first error.
// It is for the job's Open and Worker alone.
type Session struct {
	// Sources is as Runner.Sources gives it. When that changes, the run ends.
	Sources []kafka.Topic
	Output  kafka.Topic
	// Rebuild means that the job starts from the beginning although it has run
	// before, so Output may hold rows that no longer belong there.
	Rebuild bool
	// Previous is the stored progress. Its Format is 0 if there is none.
	Previous Progress
	// Notes begin as those of Previous, and are stored whenever the progress is.
	Notes map[string]string

	task        *task
	client      *kgo.Client
	closeClient func()
	// progress counts all that the worker has been given. settled is the last
	// progress whose output is known to be whole.
	progress, settled Progress
	// unsettled means that the offsets of the two differ.
	unsettled bool
	wake      time.Time
	held      bool
	horizon   time.Time
	caughtUp  bool
	stalled   bool
	// flushRecords, if set, is the most that Deliver writes at a time.
	flushRecords int
}

// startOver makes the run a new build, from the sources' beginning.
// A Write before Open returns then marks the output as belonging to no build,
// so a crash in between leads to a Rebuild.
func (s *Session) startOver() {
	s.place(rand.Text()[:12], nil)
	s.settled = Progress{Format: format, OutputID: s.progress.OutputID, Notes: s.Previous.Notes}
}

// Continue is for Open, before any Write. It takes the output and the offsets of
// Previous for those of the present revision, although Rebuild is set.
func (s *Session) Continue() {
	s.place(s.Previous.Build, s.Previous.Sources)
	s.settled = s.progress.clone()
}

func (s *Session) place(build string, earlier []Position) {
	s.progress = Progress{
		Format: format, Revision: s.task.spec.Revision, Build: build,
		OutputID: s.Output.HexID(), OutputPartitions: len(s.Output.Leaders), Sources: positions(s.Sources, earlier),
		Notes: s.Previous.Notes,
	}
}

// Build is that of the progress. It differs from Previous.Build in a run that
// starts from the beginning.
func (s *Session) Build() string { return s.progress.Build }

// Resume is for Open. It sets the next offset to read in each partition of a source.
func (s *Session) Resume(source kafka.Topic, next []int64) { copy(s.progress.Offsets(source), next) }

// WakeAt has the worker called at that time or soon after, with or without
// records. It replaces the last such wish, and the zero time withdraws it.
func (s *Session) WakeAt(at time.Time) { s.wake = at }

// Hold says whether the worker keeps back output for records that it was given.
// While it does, the stored progress stands still, so Await waits, and what the
// worker does write meanwhile may be written again after a failure.
func (s *Session) Hold(held bool) { s.held = held }

// Horizon is the time up to which the worker has been given every source's
// records, going by their timestamps. It is the present once the job has caught
// up, and the zero time in Open.
func (s *Session) Horizon() time.Time { return s.horizon }

// CaughtUp reports whether, in this run, the worker has been given all that the
// sources held when the run began. The worker is called when that comes true.
func (s *Session) CaughtUp() bool { return s.caughtUp }

// Stall shows on every proxy why the job cannot go on, and pauses. Unlike an
// error, it costs the worker none of its state. It fails only if ctx ends.
func (s *Session) Stall(ctx context.Context, cause error) error {
	if !s.stalled && ctx.Err() == nil {
		s.stalled = true
		s.task.logger.Warn("a job is waiting", zap.Error(cause))
		s.task.report(cause, false)
	}
	wake.Pause(ctx, stallPause)
	return ctx.Err()
}

// Write commits records ahead of the progress, any number of times, from Open or
// from the worker. After a failure they stay, and their input comes again.
func (s *Session) Write(ctx context.Context, records []*kgo.Record) error {
	return s.commit(ctx, records, s.settled)
}

// WriteThrough is for a worker that holds nothing back, and whose output is too
// large for one transaction. It commits the output for the first records of its
// input, which are given, together with their progress.
func (s *Session) WriteThrough(ctx context.Context, done, records []*kgo.Record) error {
	s.settled = s.settled.clone()
	s.settled.Notes = maps.Clone(s.Notes)
	offsets := map[string][]int64{}
	for _, source := range s.Sources {
		offsets[source.Name] = s.settled.Offsets(source)
	}
	for _, record := range done {
		offsets[record.Topic][record.Partition] = record.Offset + 1
	}
	return s.Write(ctx, records)
}

// settle commits records, with the progress unless the worker holds it back.
// When there is nothing new it costs no transaction.
func (s *Session) settle(ctx context.Context, records []*kgo.Record) error {
	if !s.held && (s.unsettled || !maps.Equal(s.Notes, s.settled.Notes)) {
		s.progress.Notes = s.Notes
		s.settled, s.unsettled = s.progress.clone(), false
	} else if len(records) == 0 {
		return nil
	}
	return s.Write(ctx, records)
}

func (s *Session) commit(job context.Context, records []*kgo.Record, progress Progress) error {
	ctx, end := s.transact(job)
	defer end()
	if err := s.beginTransaction(); err != nil {
		return err
	}
	return s.conclude(ctx, records, progress)
}

// transact gives the context of one transaction.
func (s *Session) transact(job context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(job), transactionTimeout)
	forgetStop := context.AfterFunc(job, func() { time.AfterFunc(stopGrace, cancel) })
	// A record that may have reached a broker ignores its context.
	forgetClose := context.AfterFunc(ctx, s.closeClient)
	return ctx, func() {
		forgetClose()
		forgetStop()
		cancel()
	}
}

func (s *Session) beginTransaction() error {
	if err := s.client.BeginTransaction(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	return nil
}

// conclude writes the last records of a transaction and the progress, and commits.
func (s *Session) conclude(ctx context.Context, records []*kgo.Record, progress Progress) error {
	records = append(slices.Clip(records), s.task.runner.progress.record(s.task.spec.Name, progress))
	refused, err := s.produce(ctx, ctx, records)
	if err != nil {
		return err
	}
	if len(refused) > 0 {
		first := records[slices.IndexFunc(records, func(record *kgo.Record) bool { return refused[record] != nil })]
		return s.abort(ctx, fmt.Errorf("write to topic %s: %w", first.Topic, refused[first]))
	}
	if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("commit a transaction: %w", err)
	}
	return nil
}
