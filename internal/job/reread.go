package job

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// maxOpenSpans bounds those that are read at once.
const maxOpenSpans = 32

// Span is the offsets of a source's partition from From up to, and not including, To.
type Span struct {
	Source    int
	Partition int32
	From, To  int64
}

// Reread visits the committed records of some spans that the job has passed, each span in order. It leaves out those that Kafka no longer has.
func (s *Session) Reread(ctx context.Context, spans []Span, visit func(*kgo.Record) error) error {
	if len(spans) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	ends, err := s.task.runner.cluster.OffsetsOfEach(ctx, s.Sources, kafka.HighWatermark)
	subscription, open := s.subscribe(), map[*kafka.Cursor]int64{}
	defer subscription.Close()
	for err == nil {
		for ; len(spans) > 0 && len(open) < maxOpenSpans; spans = spans[1:] {
			if span := spans[0]; span.From < min(span.To, ends[span.Source][span.Partition]) {
				open[subscription.Add(s.Sources[span.Source], span.Partition, span.From)] = min(span.To, ends[span.Source][span.Partition])
			}
		}
		if len(open) == 0 {
			return nil
		}
		var pieces []kafka.Piece
		pieces, err = subscription.Next(ctx)
		for _, piece := range pieces {
			for _, record := range piece.Records {
				if err == nil && record.Offset < open[piece.Cursor] && !isMarker(record) {
					err = visit(record)
				}
			}
			if err = cmp.Or(err, piece.Err); piece.Next >= open[piece.Cursor] {
				subscription.Remove(piece.Cursor)
				delete(open, piece.Cursor)
			}
		}
	}
	return readFailure(err)
}
