package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
)

const (
	// Of records that have found no consumer within holdTime, all but keptBytes go
	// back to the read budget, which queues without workers would otherwise use up.
	holdTime  = time.Second
	keptBytes = 64 << 10
)

// sourceReader offers an engine the source's records.
type sourceReader struct {
	*kafka.Subscription
	d       *dispatcher
	cursors []*kafka.Cursor
	// resume, while there are no cursors, has where they are to begin.
	resume []int64
	// ends has the last stable offsets, as lately seen.
	ends []int64
	// weight is that of the last offer.
	weight    int
	offeredAt time.Time
	troubled  map[int32]bool
}

func (d *dispatcher) readSource(from, ends []int64) *sourceReader {
	return &sourceReader{Subscription: d.m.deps.Cluster.Subscribe(), d: d, resume: from, ends: ends, troubled: map[int32]bool{}}
}

// offer passes on records that have arrived, if the engine wants them, and reports whether there were any.
func (s *sourceReader) offer(ctx context.Context) (bool, error) {
	if !s.d.engine.NeedsRecords() {
		return false, nil
	}
	if topic := s.d.topics[s.d.Source]; s.cursors == nil {
		for partition := range int32(len(topic.Leaders)) {
			s.cursors = append(s.cursors, s.Add(topic, partition, s.resume[partition]))
		}
	}
	s.Keep(0)
	var fresh []*kgo.Record
	s.weight, s.offeredAt = 0, time.Now()
	for _, piece := range s.Take(ctx, nil) {
		switch s.noteTrouble(piece); {
		case piece.Err != nil:
			return false, fmt.Errorf("read the source: %w", piece.Err)
		case piece.Skipped > 0:
			return false, job.ErrRestart // the next run counts the loss
		}
		fresh, s.weight = append(fresh, piece.Records...), s.weight+piece.Weight
		s.ends[piece.Partition] = max(s.ends[piece.Partition], piece.LastStable)
	}
	s.d.engine.Offer(fresh)
	return len(fresh) > 0, nil
}

func (s *sourceReader) noteTrouble(piece kafka.Piece) {
	if piece.Trouble != nil {
		s.troubled[piece.Partition] = true
		s.d.session.Report(fmt.Errorf("read partition %d of topic %s: %w", piece.Partition, piece.Topic.Name, piece.Trouble))
	} else if s.troubled[piece.Partition] {
		if delete(s.troubled, piece.Partition); len(s.troubled) == 0 {
			s.d.session.Recovered()
		}
	}
}

// shorten gives back the memory of records that have waited too long.
func (s *sourceReader) shorten() {
	if s.d.engine.NeedsRecords() || s.cursors == nil || s.weight <= keptBytes || time.Since(s.offeredAt) < holdTime {
		return
	}
	for _, cursor := range s.cursors {
		s.Remove(cursor)
	}
	kept, resume := s.d.engine.Shorten(keptBytes)
	s.cursors, s.resume = nil, resume
	s.Keep(min(kept, s.weight))
}
