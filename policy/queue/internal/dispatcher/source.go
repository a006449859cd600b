package dispatcher

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
)

const (
	// KeptBytes is what is kept of records that have found no consumer within holdTime. The
	// rest goes back to the read budget, which queues without workers would otherwise use up.
	KeptBytes = 64 << 10
	holdTime  = time.Second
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
	failing   map[int32]bool
}

func (d *dispatcher) readSource(from, ends []int64) *sourceReader {
	return &sourceReader{Subscription: d.Cluster.Subscribe(), d: d, resume: from, ends: ends, failing: map[int32]bool{}}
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
	var arrived []*kgo.Record
	s.weight, s.offeredAt = 0, time.Now()
	for _, piece := range s.Take(ctx, nil) {
		switch s.reportFailure(piece); {
		case piece.Err != nil:
			return false, fmt.Errorf("read the source: %w", piece.Err)
		case piece.Skipped > 0:
			return false, job.ErrRestart // the next run counts the loss
		}
		arrived, s.weight = append(arrived, piece.Records...), s.weight+piece.Weight
		s.ends[piece.Partition] = max(s.ends[piece.Partition], piece.LastStable)
	}
	s.d.engine.Offer(arrived)
	return len(arrived) > 0, nil
}

func (s *sourceReader) reportFailure(piece kafka.Piece) {
	if piece.Trouble != nil {
		s.failing[piece.Partition] = true
		s.d.session.Report(fmt.Errorf("read partition %d of topic %s: %w", piece.Partition, piece.Topic.Name, piece.Trouble))
	} else if s.failing[piece.Partition] {
		if delete(s.failing, piece.Partition); len(s.failing) == 0 {
			s.d.session.Recovered()
		}
	}
}

// shorten gives back the memory of records that have waited too long.
func (s *sourceReader) shorten() {
	if s.d.engine.NeedsRecords() || s.cursors == nil || s.weight <= KeptBytes || time.Since(s.offeredAt) < holdTime {
		return
	}
	for _, cursor := range s.cursors {
		s.Remove(cursor)
	}
	kept, resume := s.d.engine.Shorten(KeptBytes)
	s.cursors, s.resume = nil, resume
	s.Keep(min(kept, s.weight))
}
