package destination

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/policy/route/internal/routing"
	"penstock/wire/records"
)

// ErrNoFreePartition is what Partitioner.Assign wraps when every partition is another's.
var ErrNoFreePartition = errors.New("no partition is free")

// A Partitioner serves one run of a source partition's job.
type Partitioner struct {
	Topics          *Topics
	SourcePartition int32
	// Assign gives the partition of a topic that is this job's alone.
	Assign func(ctx context.Context, topic kafka.Topic) (int32, error)
	// OnLookup is called each time that a topic is found to exist, before records go to it.
	OnLookup func(ctx context.Context, topic kafka.Topic, calculated bool) error

	known map[string]*topicState
}

type topicState struct {
	info        topicInfo
	invalidated time.Time
	// byKey hashes as the Java client does.
	byKey      kgo.TopicPartitioner
	roundRobin int
	// assigned is the partition for exclusive writes, or -1. assignErr is why none was had at assignedAt.
	assigned   int32
	assignErr  error
	assignedAt time.Time
}

// A Failure says why a record cannot be written. Its Err is nil if it can.
type Failure struct {
	Err error
	// SinkDown means that the record is not at fault.
	SinkDown bool
}

// Invalidate has a topic looked up again, after a write to it has failed.
func (p *Partitioner) Invalidate(topic string) {
	if t := p.known[topic]; t != nil {
		t.invalidated, t.assignErr = time.Now(), nil
	}
}

// Partition sets a record's partition. It checks what it can, since a broker refuses
// a whole batch and names no record. now is when the planning of these records began.
func (p *Partitioner) Partition(ctx context.Context, record *kgo.Record, to *routing.Kafka, now time.Time) (Failure, error) {
	if p.Topics.cluster.Owns(record.Topic) {
		return Failure{Err: fmt.Errorf("the topic %s belongs to Penstock, and no route may write to it", record.Topic)}, nil
	}
	t, err := p.lookUp(ctx, record.Topic, to.Calculated, now)
	if err != nil {
		return Failure{}, err
	}
	switch count := len(t.info.Leaders); {
	case t.info.missing != nil:
		return Failure{Err: t.info.missing, SinkDown: !to.Calculated}, nil
	case to.Partitioning == routing.RoundRobin:
		record.Partition, t.roundRobin = int32(t.roundRobin%count), (t.roundRobin+1)%count
	case to.Partitioning == routing.ByKey && record.Key == nil:
		record.Partition = p.SourcePartition % int32(count) // which keeps them in order
	case to.Partitioning == routing.ByKey:
		record.Partition = int32(t.byKey.Partition(record, count))
	case to.Partitioning == routing.Exclusive:
		if err := p.assign(ctx, t, now); err != nil {
			return Failure{}, err
		} else if record.Partition = t.assigned; t.assigned < 0 {
			return Failure{Err: t.assignErr, SinkDown: true}, nil
		}
	}
	if err = t.info.check(record); err != nil && t.info.at.Before(now) {
		p.Invalidate(record.Topic) // it may have been changed for this very record
		return p.Partition(ctx, record, to, now)
	}
	return Failure{Err: err}, nil
}

func (p *Partitioner) lookUp(ctx context.Context, topic string, calculated bool, now time.Time) (*topicState, error) {
	t := p.known[topic]
	if t != nil && t.info.valid(now, t.invalidated) {
		return t, nil
	}
	if topic = strings.Clone(topic); t == nil {
		if p.known == nil || len(p.known) >= maxTopics {
			p.known = map[string]*topicState{}
		}
		t = &topicState{byKey: kgo.StickyKeyPartitioner(nil).ForTopic(topic), roundRobin: int(p.SourcePartition), assigned: -1}
		p.known[topic] = t
	}
	info, err := p.Topics.lookUp(ctx, topic, !calculated, now, t.invalidated)
	if err == nil && info.missing == nil {
		err = p.OnLookup(ctx, info.Topic, calculated)
	}
	if err != nil {
		return nil, err
	}
	if info.ID != t.info.ID {
		t.assigned = -1
	}
	t.info = info
	return t, nil
}

func (p *Partitioner) assign(ctx context.Context, t *topicState, now time.Time) error {
	if t.assigned >= 0 || t.assignErr != nil && now.Sub(t.assignedAt) < infoLifetime {
		return nil
	}
	partition, err := p.Assign(ctx, t.info.Topic)
	if errors.Is(err, ErrNoFreePartition) {
		t.assignErr, t.assignedAt = err, time.Now()
		return nil
	} else if err == nil {
		t.assigned = partition
	}
	return err
}

func (info *topicInfo) check(record *kgo.Record) error {
	// The least that a batch and a header add. What is closer to the limit, the broker judges.
	const batchOverhead, headerOverhead = 68, 2
	size := batchOverhead + records.Size(record, headerOverhead)
	switch {
	case int(record.Partition) >= len(info.Leaders):
		return fmt.Errorf("the topic %s has no partition %d; its last is %d", info.Name, record.Partition, len(info.Leaders)-1)
	case size > int(info.maxBytes):
		return fmt.Errorf("the record takes %d bytes, and the topic %s takes at most %d", size, info.Name, info.maxBytes)
	case info.compacted && record.Key == nil:
		return fmt.Errorf("the record has no key, and the topic %s is compacted", info.Name)
	}
	return nil
}
