package job

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/wire/records"
)

// midStepBytes is what a worker may read at a time beyond the budget, of which it holds a step's worth.
const midStepBytes = 256 << 10

// Scan visits a topic's committed records, and gives the offset to read next in
// each partition. The last record of each key that it visits is that key's value
// at those offsets, whatever compaction does meanwhile. Those of Output keep headers.Progress.
func (s *Session) Scan(ctx context.Context, topic kafka.Topic, visit func(*kgo.Record) error) (next []int64, err error) {
	return s.ScanFrom(ctx, topic, nil, visit)
}

// ScanFrom is Scan for a caller that has the records before some offsets, which may be nil.
func (s *Session) ScanFrom(ctx context.Context, topic kafka.Topic, from []int64, visit func(*kgo.Record) error) (next []int64, err error) {
	if s.scratch != nil && topic.Name == s.Output.Name {
		return slices.Clone(s.ends[0]), s.scratch.Scan(visit)
	}
	ends, err := s.task.runner.cluster.Offsets(ctx, topic, s.task.spec.end(topic.Name))
	if err != nil {
		return nil, err
	}
	next = make([]int64, len(ends))
	copy(next, from)
	return next, s.scan(ctx, topic, next, ends, topic.Name == s.Output.Name, visit)
}

// Tail visits what earlier runs wrote to one of the Outputs after the last
// checkpoint, each partition in order. Call it before any Write.
func (s *Session) Tail(ctx context.Context, topic kafka.Topic, visit func(*kgo.Record) error) error {
	ends := s.Ends(topic.Name)
	return s.scan(ctx, topic, s.tailStart(topic, ends), ends, true, visit)
}

func (s *Session) tailStart(topic kafka.Topic, ends []int64) []int64 {
	if s.Previous.Format < progressFormat {
		return slices.Clone(ends) // there was no run, or it wrote its progress with its output
	}
	starts := make([]int64, len(ends))
	copy(starts, offsetsIn(s.Previous.Outputs, topic))
	return starts
}

// scan moves next up to ends, or beyond.
func (s *Session) scan(ctx context.Context, topic kafka.Topic, next, ends []int64, keepProgress bool, visit func(*kgo.Record) error) error {
	if !kafka.EndsBefore(next, ends) {
		return nil
	}
	c := s.task.runner.cluster
	starts, err := c.Offsets(ctx, topic, kafka.LogStart)
	if err != nil {
		return err
	}
	subscription, open := s.subscribe(), 0
	defer subscription.Close()
	subscription.KeepProgress = keepProgress
	for partition, end := range ends {
		if next[partition] = max(next[partition], starts[partition]); next[partition] < end {
			subscription.Add(topic, int32(partition), next[partition])
			open++
		}
	}
	for open > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.changed:
			if err := s.Check(ctx); err != nil {
				return err
			}
		case <-subscription.Ready():
		}
		for _, piece := range subscription.Take(ctx, nil) {
			if piece.Err != nil {
				return readFailure(piece.Err)
			} else if piece.Trouble != nil {
				s.Report(readTrouble(piece))
			}
			for _, record := range slices.DeleteFunc(piece.Records, isMarker) {
				if err := visit(record); err != nil {
					return err
				}
			}
			// An end that was listed earlier could leave out a key whose later record has since replaced it.
			if next[piece.Partition] = piece.Next; piece.Next >= max(ends[piece.Partition], piece.LastStable) {
				subscription.Remove(piece.Cursor)
				open--
			}
		}
		subscription.Keep(0)
	}
	return nil
}

func (s *Session) subscribe() *kafka.Subscription {
	subscription := s.task.runner.cluster.Subscribe()
	if s.input != nil {
		subscription.Least = midStepBytes
	}
	return subscription
}

func readFailure(err error) error {
	if errors.Is(err, records.ErrTooLarge) {
		return Stopped(err)
	}
	return err
}

func readTrouble(piece kafka.Piece) error {
	return fmt.Errorf("read partition %d of topic %s: %w", piece.Partition, piece.Topic.Name, piece.Trouble)
}

func isMarker(record *kgo.Record) bool { return record.Attrs.IsControl() }
