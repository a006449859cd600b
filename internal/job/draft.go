package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// adoptBytesPerSecond is the slowest writing for which a transaction's timeout is long enough.
const adoptBytesPerSecond = 256 << 10

var errOvertaken = errors.New("records of the source were deleted while it was being read")

// Scratch takes the place of a Draft's outputs.
type Scratch interface {
	Write(records []*kgo.Record) error
	// Scan visits what stands for the Spec's Output.
	Scan(visit func(*kgo.Record) error) error
}

// Draft is a run from the sources' beginning that writes nothing to Kafka. It needs no
// ownership, so any proxy may make one, beside the job's own run. It belongs to one goroutine.
type Draft struct {
	// Session is for the worker, which must leave checkpoints and tails alone.
	*Session
	// Starts has the first offsets of the Sources, from which it reads.
	Starts [][]int64
	// isNew is set if the Output does not exist.
	isNew bool
}

// NewDraft takes a Spec that need not be configured, and whose outputs need not exist. tell
// hears what holds the draft up. The caller closes it.
func (r *Runner) NewDraft(ctx context.Context, spec Spec, scratch Scratch, tell func(error)) (_ *Draft, err error) {
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	t := &task{runner: r, spec: spec, logger: r.logger, tell: tell}
	s := &Session{Ownership: &Ownership{task: t}, scratch: scratch, limits: map[string]int{}, Notes: map[string]string{}}
	if s.Sources, err = r.Sources(ctx, spec); err != nil {
		return nil, err
	}
	isNew := false
	for _, name := range append([]string{spec.Output}, spec.OtherOutputs...) {
		topic, err := r.cluster.Describe(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			isNew = isNew || name == spec.Output
			topic, s.limits[name], err = kafka.Topic{Name: name, Leaders: []int32{-1}}, kafka.MaxCopyBytes, nil
		} else if err == nil {
			s.limits[name], err = r.cluster.BatchLimit(ctx, name)
		}
		if err != nil {
			return nil, err
		}
		s.Outputs, s.ends = append(s.Outputs, topic), append(s.ends, make([]int64, len(topic.Leaders)))
	}
	s.Output = s.Outputs[0]
	s.startOver()
	starts, err := r.cluster.OffsetsOfEach(ctx, s.Sources, kafka.LogStart)
	for i := range starts {
		s.Resume(s.Sources[i], starts[i])
	}
	return &Draft{s, starts, isNew}, err
}

// Close ends the run.
func (d *Draft) Close() { d.runDeferred() }

// CatchUp gives the worker all that the sources hold now, and has not been given. It leaves out no record.
func (d *Draft) CatchUp(ctx context.Context, worker Worker) error {
	cluster := d.task.runner.cluster
	starts, startsErr := cluster.OffsetsOfEach(ctx, d.Sources, kafka.LogStart)
	ends, err := cluster.OffsetsOfEach(ctx, d.Sources, kafka.LastStable)
	if err = cmp.Or(startsErr, err); err != nil {
		return err
	}
	in := newInput(cluster, d.Sources, d.progress.Sources, starts, ends, d.task.spec.ByTime)
	defer in.subscription.Close()
	for d.input, d.caughtUp = in, false; !d.caughtUp; {
		var due time.Time
		if in.caughtUp() {
			due = time.Now()
		}
		polled, err := in.poll(ctx, due, nil)
		if err != nil {
			return readFailure(err)
		} else if polled.skipped != nil {
			return errOvertaken
		} else if trouble := in.trouble(); trouble != nil {
			d.Report(trouble)
		}
		d.horizon, d.caughtUp = in.horizon(time.Now()), in.caughtUp()
		out, err := worker(ctx, polled.records)
		if err = cmp.Or(err, d.Write(ctx, out)); err != nil {
			return err
		}
	}
	return nil
}

// ScanOutput is Scan for the real Output. It reads from next on, and moves that.
func (d *Draft) ScanOutput(ctx context.Context, next []int64, visit func(*kgo.Record) error) error {
	if d.isNew {
		return nil
	}
	ends, err := d.task.runner.cluster.Offsets(ctx, d.Output, kafka.HighWatermark)
	if err != nil {
		return err
	}
	return d.scan(ctx, d.Output, next, ends, true, visit)
}

// Produce gives write the records of one transaction.
type Produce func(write func([]*kgo.Record) error) error

// Adopt makes a draft the job's build. One transaction has the draft's progress and all that the first step
// gives, which is about so many bytes. So after any failure the job has all of one build, and nothing of the other.
// Each further step is a transaction after that. The run must end then: the error is ErrRestart if all went well.
func (s *Session) Adopt(ctx context.Context, d *Draft, bytes int64, steps ...Produce) error {
	if !slices.EqualFunc(d.Outputs, s.Outputs, kafka.Topic.Same) {
		return ErrRestart
	}
	// No checkpoint of the old build may follow.
	s.checkpoints.end()
	var transaction *kafka.Transactions
	err := s.WithCoordinatorSlot(ctx, func(ctx context.Context) (err error) {
		transaction, err = s.producer.Transactions(ctx, time.Duration(bytes/adoptBytesPerSecond)*time.Second)
		return err
	})
	for i := 0; i < len(steps) && err == nil; i++ {
		err = s.commit(ctx, transaction, d, steps[i])
	}
	return cmp.Or(err, ErrRestart)
}

func (s *Session) commit(ctx context.Context, transaction *kafka.Transactions, d *Draft, produce Produce) (err error) {
	write := func(records []*kgo.Record) error { return s.writeIn(ctx, transaction, records) }
	var record *kgo.Record
	if err = produce(write); err == nil {
		// Last, since an open transaction there holds back other jobs' progress.
		record = ProgressRecord(s.checkpoints.topic, s.task.spec.Name, s.progressOf(d))
		err = write([]*kgo.Record{record})
	}
	ending, end := WithGracePeriod(ctx)
	defer end()
	if err != nil {
		_ = withStepTimeout(ending, transaction.Abort) // or else the next owner does
		return err
	}
	if err := withStepTimeout(ending, transaction.Commit); err != nil {
		return err
	}
	return withStepTimeout(ctx, func(ctx context.Context) error {
		return s.task.runner.progress.awaitOffset(ctx, s.checkpoints.topic, record.Partition, record.Offset+1)
	})
}

func (s *Session) writeIn(ctx context.Context, transaction *kafka.Transactions, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	partitions := make([]kafka.OutputPartition, len(records))
	for i, record := range records {
		partitions[i] = kafka.OutputPartition{Topic: record.Topic, Partition: record.Partition}
	}
	refused, err := transaction.Add(ctx, partitions)
	if err == nil && len(refused) == 0 {
		refused, err = transaction.Write(ctx, s.task.runner.cluster.DirectLink(), records, s.BatchLimit, StepTimeout)
	}
	for at, cause := range refused {
		return fmt.Errorf("write to topic %s: %w", at.Topic, cause)
	}
	return err
}

// progressOf is a draft's, once its output has been written. It goes on remembering the sources that are gone.
func (s *Session) progressOf(d *Draft) Progress {
	progress := d.progress.clone()
	gone := slices.DeleteFunc(slices.Clone(s.Previous.Sources), func(p Position) bool {
		return slices.ContainsFunc(s.Sources, p.In) || slices.ContainsFunc(d.Sources, p.In)
	})
	progress.Sources, progress.Outputs, progress.Notes = positions(d.Sources, append(progress.Sources, gone...)), s.outputEnds(), d.Notes
	return progress
}
