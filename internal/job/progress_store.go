package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/internal/kafka"
	"penstock/internal/wake"
)

// Progress lives in a compacted topic, since a group's offsets would expire.
const (
	progressTopic      = "jobs"
	progressPartitions = 16
	// maxProgressEntries bounds the jobs, past and present.
	maxProgressEntries = 1 << 20
	// logHeader names the topic that a record was written to, by its id. A mirror's copy is so told from our own.
	logHeader = "penstock-log"
)

// progressStore follows the progress topic, from when it is first read.
type progressStore struct {
	cluster *kafka.Client
	name    string
	// ensure creates the topic if it is missing.
	ensure  func(context.Context) (kafka.Topic, error)
	start   sync.Once
	changed wake.Signal
	// revised is sent when some job's revision may have changed.
	revised wake.Signal

	mu     sync.Mutex
	topic  kafka.Topic
	next   [progressPartitions]int64
	latest map[string]string
	// beforeDeletion has what was known when the topic was deleted.
	beforeDeletion map[string]string
	// local is ahead of latest, for the jobs that run here.
	local   map[string]Progress
	trouble error
	// advanced has, for each partition that someone waits for, a channel that its next change closes.
	advanced [progressPartitions]chan struct{}
}

func newProgressStore(c *kafka.Client) *progressStore {
	s := &progressStore{
		cluster: c, name: c.Name(progressTopic), changed: wake.New(), revised: wake.New(),
		latest: map[string]string{}, beforeDeletion: map[string]string{}, local: map[string]Progress{},
	}
	s.ensure = kafka.Shared(c, func(ctx context.Context) (kafka.Topic, error) { return c.EnsureTopic(ctx, TopicSpec(c)) })
	return s
}

// TopicSpec is that of the topic that holds every job's progress.
func TopicSpec(c *kafka.Client) kafka.TopicSpec {
	return kafka.TopicSpec{
		Name: c.Name(progressTopic), Partitions: progressPartitions, Require: map[string]string{"cleanup.policy": "compact"},
		Prefer: map[string]string{"segment.bytes": "4194304", "min.compaction.lag.ms": "0"},
	}
}

// ProgressPartition is the partition of a job's ProgressRecord.
func ProgressPartition(job string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(job)) % progressPartitions)
}

// ProgressRecord is the record that stores a job's progress in the topic that Runner.ProgressTopic gave.
func ProgressRecord(topic kafka.Topic, job string, progress Progress) *kgo.Record {
	progress.Format = progressFormat
	return &kgo.Record{
		Topic: topic.Name, Partition: ProgressPartition(job), Key: []byte(job), Value: []byte(encode(progress)),
		Headers: []kgo.RecordHeader{{Key: logHeader, Value: []byte(topic.HexID())}},
	}
}

func (s *progressStore) follow(ctx context.Context) {
	for ctx.Err() == nil {
		topic, err := s.cluster.Describe(ctx, s.name)
		if err != nil {
			topic = kafka.Topic{Name: s.name}
		}
		stop := s.cluster.Watch(kafka.Watch{Topics: []kafka.Topic{topic}, Changed: s.changed})
		if err == nil {
			err = s.followTopic(ctx, topic)
		}
		s.mu.Lock()
		s.trouble = err
		s.mu.Unlock()
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			s.changed.Wait(ctx, time.Hour)
		} else if err != nil {
			wake.Pause(ctx, retryDelay)
		}
		stop()
	}
}

// followTopic returns nil when the topic may have changed.
func (s *progressStore) followTopic(ctx context.Context, topic kafka.Topic) error {
	if err := checkPartitions(topic); err != nil {
		return err
	}
	subscription := s.cluster.Subscribe()
	defer subscription.Close()
	s.mu.Lock()
	if topic.ID != s.topic.ID {
		maps.Copy(s.beforeDeletion, s.latest)
		s.forget()
	}
	s.topic = topic
	for partition, next := range s.next {
		subscription.Add(topic, int32(partition), next)
	}
	s.mu.Unlock()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.changed:
			return nil
		case <-subscription.Ready():
		}
		for _, piece := range subscription.Take(ctx, nil) {
			if err := s.apply(piece); err != nil {
				return err
			}
		}
		subscription.Keep(0)
	}
}

func checkPartitions(topic kafka.Topic) error {
	if len(topic.Leaders) != progressPartitions {
		return fmt.Errorf("topic %s has %d partitions and needs %d", topic.Name, len(topic.Leaders), progressPartitions)
	}
	return nil
}

func (s *progressStore) forget() { s.latest, s.next = map[string]string{}, [progressPartitions]int64{} }

func (s *progressStore) apply(piece kafka.Piece) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.latest) > maxProgressEntries {
		piece.Err = fmt.Errorf("topic %s holds more than %d jobs", s.name, maxProgressEntries)
	}
	if piece.Err != nil {
		s.forget() // the log may have lost some of what was read
		return piece.Err
	}
	own := s.topic.HexID()
	for _, record := range piece.Records {
		log, named := headers.Last(record.Headers, logHeader)
		if !record.Attrs.IsControl() && record.Value != nil && (!named || string(log) == own) {
			value := string(record.Value)
			if revisionPart(value) != revisionPart(s.latest[string(record.Key)]) {
				s.revised.Send()
			}
			s.latest[string(record.Key)] = value
		}
	}
	s.next[piece.Partition], s.trouble = piece.Next, piece.Trouble
	s.notify(piece.Partition)
	return nil
}

// revisionPart is the beginning of stored progress, up to its build.
func revisionPart(value string) string {
	part, _, _ := strings.Cut(value, `,"build":`)
	return part
}

func (s *progressStore) notify(partition int32) {
	if s.advanced[partition] != nil {
		close(s.advanced[partition])
		s.advanced[partition] = nil
	}
}

// await returns once done, which runs under the lock, is true at some change of a partition.
func (s *progressStore) await(ctx context.Context, partition int32, done func() bool) error {
	s.start.Do(func() { s.cluster.Go(s.follow) })
	for {
		s.mu.Lock()
		if done() {
			s.mu.Unlock()
			return nil
		}
		if s.advanced[partition] == nil {
			s.advanced[partition] = make(chan struct{})
		}
		advanced := s.advanced[partition]
		s.mu.Unlock()
		select {
		case <-advanced:
		case <-ctx.Done():
			s.mu.Lock()
			defer s.mu.Unlock()
			return fmt.Errorf("read topic %s: %w", s.name, cmp.Or(s.trouble, ctx.Err()))
		}
	}
}

// awaitOffset returns once a partition has been read up to end.
func (s *progressStore) awaitOffset(ctx context.Context, topic kafka.Topic, partition int32, end int64) error {
	return s.await(ctx, partition, func() bool {
		if s.topic.ID != topic.ID {
			s.changed.Send()
		}
		return s.topic.ID == topic.ID && s.next[partition] >= end
	})
}

// catchUp reads to an offset in the jobs' partitions, and reports false if there is no topic.
func (s *progressStore) catchUp(ctx context.Context, at kafka.OffsetSpec, jobs ...string) (exists bool, _ error) {
	topic, err := s.cluster.Describe(ctx, s.name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return false, nil
	} else if err = cmp.Or(err, checkPartitions(topic)); err != nil {
		return false, err
	}
	if len(jobs) == 1 {
		topic = topic.Only(ProgressPartition(jobs[0]))
	}
	ends, err := s.cluster.Offsets(ctx, topic, at)
	for _, job := range jobs {
		if err == nil {
			err = s.awaitOffset(ctx, topic, ProgressPartition(job), ends[ProgressPartition(job)])
		}
	}
	return true, err
}

// read gives the jobs' progress as of an offset, or later.
func (s *progressStore) read(ctx context.Context, at kafka.OffsetSpec, jobs ...string) ([]Progress, error) {
	found := make([]Progress, len(jobs))
	exists, err := s.catchUp(ctx, at, jobs...)
	for i, job := range jobs {
		if exists && err == nil {
			found[i], err = s.get(job)
		}
	}
	return found, err
}

func (s *progressStore) get(job string) (Progress, error) {
	s.mu.Lock()
	value := s.latest[job]
	s.mu.Unlock()
	return decodeProgress(value)
}

// setLocal takes progress that its caller will not change, or the zero value when the run ends.
func (s *progressStore) setLocal(job string, progress Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.local[job].Revision != progress.Revision {
		s.revised.Send()
	}
	if s.local[job] = progress; progress.Format == 0 {
		delete(s.local, job)
	}
	s.notify(ProgressPartition(job))
}

func (s *progressStore) isLocal(job string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.local[job].Format != 0
}

// remember keeps progress that could not be stored, in case its topic is gone.
func (s *progressStore) remember(job string, progress Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beforeDeletion[job] = encode(progress)
}

func (s *progressStore) hasRead(jobs []string, topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	quoted := encode(topic)
	return slices.ContainsFunc(jobs, func(job string) bool {
		value := cmp.Or(s.latest[job], s.beforeDeletion[job])
		if !strings.Contains(value, quoted) {
			return false
		}
		progress, _ := decodeProgress(value) // progress that cannot be read stops its own job
		return slices.ContainsFunc(progress.Sources, func(p Position) bool { return p.Topic == topic })
	})
}
