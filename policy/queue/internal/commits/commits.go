// Package commits reads the offsets that a queue's group has committed. A Tracker belongs
// to its dispatcher's goroutine, but for Expect and Tell.
package commits

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

const minPoll, maxPoll = 2 * time.Millisecond, 100 * time.Millisecond

// OwnMetadata tells the offsets that a queue commits in its source from those of consumers and tools.
const OwnMetadata = "penstock queue"

// Commit is one partition of a commit. Newer versions name the topic by its id.
type Commit struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	Offset    int64
	Metadata  *string
}

// Tracker learns the group's offsets for one run of a dispatcher. It is told of those that
// pass through this proxy, and asks for the rest.
type Tracker struct {
	topic   kafka.Topic
	Arrived wake.Signal
	// Known has what the engine has learnt, and local the lanes whose last commit was told.
	Known map[int32]int64
	local map[int32]bool
	asked time.Time
	// Expected counts the commits that have gone to the broker.
	Expected atomic.Int64

	mu   sync.Mutex
	told map[int32]int64
}

// NewTracker is for the queue topic.
func NewTracker(topic kafka.Topic) *Tracker {
	return &Tracker{topic: topic, Arrived: wake.New(), Known: map[int32]int64{}, local: map[int32]bool{}, told: map[int32]int64{}}
}

// Expect says that a commit is on its way. What must be read before it counts is read while the broker stores it.
func (t *Tracker) Expect() {
	t.Expected.Add(1)
	t.Arrived.Send()
}

// Tell takes a commit that the broker has accepted.
func (t *Tracker) Tell(list []Commit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, one := range list {
		if (one.Topic == t.topic.Name || one.Topic == "" && one.TopicID == t.topic.ID) && one.Partition >= 0 && int(one.Partition) < len(t.topic.Leaders) {
			t.told[one.Partition] = one.Offset
		}
	}
	t.Arrived.Send()
}

// Interval is the time between two questions about some lanes. It is short at
// first, and grows the longer their members take.
func (t *Tracker) Interval(lanes []int32, lastActivity time.Time) time.Duration {
	if !slices.ContainsFunc(lanes, func(lane int32) bool { return !t.local[lane] }) {
		return maxPoll
	}
	return min(max(time.Since(lastActivity)/8, minPoll), maxPoll)
}

// Due reports whether that time has passed.
func (t *Tracker) Due(lanes []int32, lastActivity time.Time) bool {
	return time.Since(t.asked) >= t.Interval(lanes, lastActivity)
}

// Changed gives the offsets that differ from the known ones, of those that were told and of some lanes.
func (t *Tracker) Changed(ctx context.Context, cluster *kafka.Client, group string, lanes []int32) (map[int32]int64, error) {
	t.mu.Lock()
	found := maps.Clone(t.told)
	clear(t.told)
	t.mu.Unlock()
	for lane := range found {
		t.local[lane] = true
	}
	if len(lanes) > 0 {
		err := kafka.WhileSettling(ctx, func() error { return t.ask(ctx, cluster, group, lanes, found) })
		if t.asked = time.Now(); err != nil {
			return nil, fmt.Errorf("read the group's offsets: %w", err)
		}
	}
	maps.DeleteFunc(found, func(lane int32, offset int64) bool { return offset < 0 || offset == t.Known[lane] })
	return found, nil
}

func (t *Tracker) ask(ctx context.Context, cluster *kafka.Client, group string, lanes []int32, into map[int32]int64) error {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group, asked.Topics = group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.topic.Name, TopicID: t.topic.ID, Partitions: lanes}}
	reply, err := (&kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{asked}}).RequestWith(ctx, cluster.Kafka())
	if err != nil {
		return err
	}
	for _, group := range reply.Groups {
		if group.ErrorCode != 0 && group.ErrorCode != kerr.GroupIDNotFound.Code {
			return kerr.ErrorForCode(group.ErrorCode)
		}
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode != 0 {
					return kerr.ErrorForCode(p.ErrorCode)
				}
				if told, found := into[p.Partition]; p.Offset >= 0 && p.Offset != t.Known[p.Partition] && (!found || told != p.Offset) {
					t.local[p.Partition] = false
				}
				into[p.Partition] = p.Offset
			}
		}
	}
	return nil
}

// InSource gives the offsets that a queue's group has in the source.
func InSource(ctx context.Context, cluster *kafka.Client, group, source string) (map[int32]stored.SourceCommit, error) {
	found, err := groups.FetchCommits(ctx, cluster, group)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]stored.SourceCommit{}
	for partition, commit := range found[source] {
		offsets[partition] = stored.SourceCommit{Offset: commit.At, Own: commit.Metadata == OwnMetadata}
	}
	return offsets, nil
}
