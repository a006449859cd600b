package job

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// ScanFrom is Scan for a caller that has the records before some offsets, which may be nil.
func (s *Session) ScanFrom(ctx context.Context, topic kafka.Topic, from []int64, visit func(*kgo.Record) error) (next []int64, err error) {
	ends, err := s.task.runner.cluster.Offsets(ctx, topic, s.task.spec.end(topic.Name))
	if err != nil {
		return nil, err
	}
	next = make([]int64, len(ends))
	copy(next, from)
	return next, s.scan(ctx, topic, next, ends, topic.Name == s.Output.Name, visit)
}

// Reached gives the offsets of a source before which the worker has been given every record.
func (s *Session) Reached(source kafka.Topic) []int64 { return slices.Clone(s.progress.Offsets(source)) }

// Written gives where one of the Outputs ends, with all that this run has written.
func (s *Session) Written(topic string) []int64 {
	ends := slices.Clone(s.Ends(topic))
	s.producer.RaiseEnds(topic, ends)
	return ends
}
