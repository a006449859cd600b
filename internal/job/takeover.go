package job

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// takeOver fences earlier owners, and only then learns where the job stands.
func (t *task) takeOver(life context.Context) (*Session, error) {
	spec := t.latest()
	s := &Session{Ownership: &Ownership{task: t}, life: life, changed: wake.New(), limits: map[string]int{}, Notes: map[string]string{}}
	s.checkpoints.session = s
	if err := s.WithCoordinatorSlot(life, s.takeEpoch); err != nil {
		return nil, err
	}
	if err := withStepTimeout(life, func(ctx context.Context) error { return s.openTopics(ctx, spec) }); err != nil {
		return nil, err
	}
	if err := s.fence(life); err != nil {
		return nil, err
	}
	err := withStepTimeout(life, func(ctx context.Context) (err error) {
		s.ends, err = t.runner.cluster.OffsetsOfEach(ctx, s.Outputs, kafka.HighWatermark)
		return err
	})
	if err != nil {
		return nil, err
	}
	maps.Copy(s.Notes, s.Previous.Notes)
	if s.Previous.continues(spec.Revision, s.Output) && !s.Lost {
		s.Continue()
	} else {
		s.Rebuild = s.Previous.Format != 0
		s.startOver()
	}
	return s, nil
}

// takeEpoch confirms first, so that a former owner does not fence the present one.
// openTopics confirms again, for a change in between.
func (s *Session) takeEpoch(ctx context.Context) (err error) {
	r := s.task.runner
	if s.checkpoints.topic, err = r.progress.ensure(ctx); err != nil {
		return err
	}
	if err := s.Confirm(ctx); err != nil {
		return err
	}
	s.producer, err = r.cluster.NewProducer(ctx, r.cluster.TransactionalID(s.task.spec.Name))
	return err
}

// openTopics also reads the previous progress.
func (s *Session) openTopics(ctx context.Context, spec Spec) error {
	if err := s.Confirm(ctx); err != nil {
		return err
	}
	err := kafka.WhileSettling(ctx, func() (err error) {
		s.Sources, s.Outputs, err = s.task.runner.describe(ctx, spec)
		return err
	})
	if err != nil {
		return err
	}
	s.Output = s.Outputs[0]
	for _, topic := range append(slices.Clip(s.Outputs), s.checkpoints.topic) {
		if s.limits[topic.Name], err = s.task.runner.cluster.BatchLimit(ctx, topic.Name); err != nil {
			return err
		}
		s.producer.Open(topic, s.limits[topic.Name])
	}
	return s.readPrevious(ctx)
}

// readPrevious first shows the epoch to the progress topic, by a tombstone for a key
// that has no value. No earlier owner's checkpoint can follow that.
func (s *Session) readPrevious(ctx context.Context) (err error) {
	store, name, topic := s.task.runner.progress, s.task.spec.Name, s.checkpoints.topic
	tombstone := &kgo.Record{Topic: topic.Name, Partition: ProgressPartition(name), Key: []byte(name + " claim")}
	if err := s.producer.Write(ctx, []*kgo.Record{tombstone}); err != nil {
		return err
	}
	if err := store.awaitOffset(ctx, topic, tombstone.Partition, tombstone.Offset+1); err != nil {
		return err
	}
	if s.Previous, err = store.get(name); err != nil || s.Previous.Format != 0 {
		return err
	}
	// The outputs are the log of all that followed a checkpoint, so an old one will do.
	if s.Previous, err = s.task.runner.Remembered(name); err != nil || s.Previous.Format != 0 {
		s.task.logger.Warn("a job's progress was deleted; it goes on from what this proxy remembers", zap.String("topic", topic.Name))
		s.Previous.Writing = true
		return err
	}
	var began begunEntry
	if entry, found := s.task.runner.control.State().Get(begunPrefix + name); found && json.Unmarshal([]byte(entry.Value), &began) == nil && began.OutputID == s.Output.HexID() {
		s.task.logger.Error("a job's progress was deleted, and no proxy remembers it", zap.String("topic", topic.Name))
		s.Lost, s.Previous = true, Progress{
			Format: progressFormat, Revision: began.Revision, Build: "lost", OutputID: began.OutputID, OutputPartitions: began.OutputPartitions, Writing: true,
		}
	}
	return nil
}

// fence costs a marker in each partition, so it is only for an owner that may have a write in flight.
func (s *Session) fence(life context.Context) error {
	if !s.Previous.Writing && s.producer.NeedsRenewal() {
		return withStepTimeout(life, s.producer.Renew)
	} else if !s.Previous.Writing {
		return nil
	}
	err := s.WithCoordinatorSlot(life, func(ctx context.Context) error { return s.producer.Fence(ctx, s.Outputs...) })
	if err != nil || s.Lost || s.Previous.Format < progressFormat {
		return err
	}
	// A run that fails before its first checkpoint is not to fence again each time.
	s.Previous.Writing = false
	return s.write(life, []*kgo.Record{ProgressRecord(s.checkpoints.topic, s.task.spec.Name, s.Previous)})
}
