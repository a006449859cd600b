package history

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const fetchWait = 100 * time.Millisecond

// read visits a partition's records below end, transaction markers included.
func (s *Snapshot) read(ctx context.Context, partition int32, end int64, committed bool, visit func(*kgo.Record) error) error {
	for offset := s.starts[partition]; offset < end; {
		records, next, err := s.fetch(ctx, kafka.Fetch{Partition: partition, Offset: offset, Committed: committed, Wait: fetchWait})
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Offset >= end {
				break
			}
			if err := visit(record); err != nil {
				return err
			}
		}
		offset = next
	}
	return nil
}

// fetch returns once it has moved on. It follows a leader that moves.
func (s *Snapshot) fetch(parent context.Context, fetch kafka.Fetch) ([]*kgo.Record, int64, error) {
	ctx, cancel := context.WithTimeout(parent, requestWait)
	defer cancel()
	for {
		fetch.Topic = s.topic
		found, next, err := fetch.Do(ctx, s.client)
		switch {
		case err == nil && next > fetch.Offset:
			return found.Records, next, nil
		case errors.Is(err, kerr.OffsetOutOfRange), errors.Is(err, kerr.TopicAuthorizationFailed):
			return nil, 0, err
		case err == nil:
			err = errors.New("the broker gives no more of the topic's records")
		}
		if !wake.Pause(ctx, fetchWait) {
			if parent.Err() != nil {
				err = context.Cause(parent)
			}
			return nil, 0, err
		}
		if topic, err := s.cluster.Describe(ctx, s.topic.Name); err == nil && topic.ID != s.topic.ID {
			return nil, 0, errors.New("its topic was made again meanwhile")
		} else if err == nil && len(topic.Leaders) >= len(s.topic.Leaders) {
			s.topic = topic
		}
	}
}
