package job

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// Progress lives in a compacted topic, since a group's offsets would expire. An
// open transaction holds up the readers of its partition, so jobs are spread
// over several.
const (
	progressTopic      = "jobs"
	progressPartitions = 16
	// maxProgressEntries bounds the jobs, past and present, of one partition.
	maxProgressEntries = 65536
)

// Progress gives a job's committed progress, whose Format is 0 if it has none.
func (r *Runner) Progress(ctx context.Context, name string) (Progress, error) {
	if _, err := r.cluster.Describe(ctx, r.progress.topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return Progress{}, nil // no job has ever run
	}
	return r.progress.read(ctx, name, true)
}

// Latest is Progress without the wait for open transactions, so it may trail.
func (r *Runner) Latest(ctx context.Context, name string) (Progress, error) {
	return r.progress.read(ctx, name, false)
}

// LatestOfEach is Latest for several jobs, of which none need have run.
func (r *Runner) LatestOfEach(ctx context.Context, names []string) ([]Progress, error) {
	found := make([]Progress, len(names))
	if _, err := r.cluster.Describe(ctx, r.progress.topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return found, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxOpenRequests)
	for i, name := range names {
		group.Go(func() (err error) {
			found[i], err = r.Latest(ctx, name)
			return err
		})
	}
	return found, group.Wait()
}

// progressStore reads the progress topic on demand, from where it last stopped.
type progressStore struct {
	cluster    *kafka.Client
	topic      string
	partitions [progressPartitions]chan *progressPartition // each is a lock
}

type progressPartition struct {
	topic  kafka.Topic
	stale  bool
	next   int64
	latest map[string]string
}

func newProgressStore(c *kafka.Client) *progressStore {
	s := &progressStore{cluster: c, topic: c.Name(progressTopic)}
	for i := range s.partitions {
		s.partitions[i] = make(chan *progressPartition, 1)
		s.partitions[i] <- &progressPartition{stale: true}
	}
	return s
}

func partitionOf(job string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(job)) % progressPartitions)
}

func (s *progressStore) ensure(ctx context.Context) error {
	_, err := s.cluster.EnsureTopic(ctx, kafka.TopicSpec{
		Name: s.topic, Partitions: progressPartitions, Require: map[string]string{"cleanup.policy": "compact"},
		Prefer: map[string]string{"segment.bytes": "4194304", "min.compaction.lag.ms": "0"},
	})
	return err
}

func (s *progressStore) record(job string, progress Progress) *kgo.Record {
	return &kgo.Record{Topic: s.topic, Partition: partitionOf(job), Key: []byte(job), Value: []byte(encode(progress))}
}

// read gives the latest progress below the last stable offset. With final set,
// it waits for every transaction that is open, since another job's may hide the
// last commit of this one.
func (s *progressStore) read(ctx context.Context, job string, final bool) (Progress, error) {
	end := int64(-1)
	for {
		var value string
		var next int64
		var found kgo.FetchPartition
		err := kafka.WhileSettling(ctx, func() (err error) {
			// A former leader that is cut off from the cluster would report an old end.
			value, next, found, err = s.fetch(ctx, job, final && end < 0)
			return err
		})
		if err != nil {
			return Progress{}, err
		}
		if end < 0 {
			if end = found.LastStableOffset; final {
				end = found.HighWatermark
			}
		}
		switch {
		case next >= end && value == "":
			return Progress{}, nil
		case next >= end:
			return decodeProgress([]byte(value))
		case next >= found.LastStableOffset && !wake.Pause(ctx, 10*time.Millisecond):
			return Progress{}, fmt.Errorf("wait for an open transaction on topic %s: %w", s.topic, ctx.Err())
		}
	}
}

// fetch reads on once, and gives the job's latest value below next.
func (s *progressStore) fetch(ctx context.Context, job string, findLeader bool) (value string, next int64, found kgo.FetchPartition, err error) {
	index := partitionOf(job)
	var p *progressPartition
	select {
	case p = <-s.partitions[index]:
		defer func() { s.partitions[index] <- p }()
	case <-ctx.Done():
		return "", 0, found, ctx.Err()
	}
	if p.stale || findLeader {
		topic, err := s.cluster.Describe(ctx, s.topic)
		if err != nil {
			return "", 0, found, err
		}
		if len(topic.Leaders) != progressPartitions {
			return "", 0, found, fmt.Errorf("topic %s has %d partitions and needs %d", s.topic, len(topic.Leaders), progressPartitions)
		}
		if topic.ID != p.topic.ID || p.latest == nil {
			*p = progressPartition{latest: map[string]string{}}
		}
		p.topic = topic
	}
	found, p.next, err = kafka.Fetch{Topic: p.topic, Partition: index, Offset: p.next, Committed: true}.Do(ctx, s.cluster.Kafka())
	if errors.Is(err, kerr.OffsetOutOfRange) {
		*p = progressPartition{} // the log has lost its tail, and with it some of what was read
	}
	if p.stale = err != nil; p.stale {
		return "", 0, found, err
	}
	for _, record := range found.Records {
		if !record.Attrs.IsControl() {
			p.latest[string(record.Key)] = string(record.Value)
		}
	}
	if len(p.latest) > maxProgressEntries {
		*p = progressPartition{stale: true}
		return "", 0, found, fmt.Errorf("topic %s holds more than %d jobs in one partition", s.topic, maxProgressEntries)
	}
	return p.latest[job], p.next, found, nil
}
