package queue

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

	"penstock/internal/kafka"
	"penstock/internal/wake"
)

const minPoll, maxPoll = 2 * time.Millisecond, 100 * time.Millisecond

// commits learns the group's offsets for one run of a dispatcher. It is told of those that
// pass through this proxy, and asks for the rest. Only expect and tell are for other goroutines.
type commits struct {
	topic   kafka.Topic
	arrived wake.Signal
	// known has what the engine has learnt, and nearby the lanes whose last commit was told.
	known  map[int32]int64
	nearby map[int32]bool
	asked  time.Time
	// expected counts the commits that have gone to the broker. The requests have been read since checked of them did.
	expected atomic.Int64
	checked  int64

	mu   sync.Mutex
	told map[int32]int64
}

func newCommits(topic kafka.Topic) *commits {
	return &commits{topic: topic, arrived: wake.New(), known: map[int32]int64{}, nearby: map[int32]bool{}, told: map[int32]int64{}}
}

// expect says that a commit is on its way. What must be read before it counts is read while the broker stores it.
func (c *commits) expect() {
	c.expected.Add(1)
	c.arrived.Send()
}

// tell takes a commit that the broker has accepted.
func (c *commits) tell(list []commit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, one := range list {
		if (one.topic == c.topic.Name || one.topic == "" && one.id == c.topic.ID) && one.partition >= 0 && int(one.partition) < len(c.topic.Leaders) {
			c.told[one.partition] = one.offset
		}
	}
	c.arrived.Send()
}

// interval is the time between two questions about some lanes. It is short at
// first, and grows the longer their members take.
func (c *commits) interval(lanes []int32, stirred time.Time) time.Duration {
	if !slices.ContainsFunc(lanes, func(lane int32) bool { return !c.nearby[lane] }) {
		return maxPoll
	}
	return min(max(time.Since(stirred)/8, minPoll), maxPoll)
}

func (c *commits) due(lanes []int32, stirred time.Time) bool {
	return time.Since(c.asked) >= c.interval(lanes, stirred)
}

// events gives the offsets that differ from the known ones, of those that were told and of some lanes.
func (c *commits) events(ctx context.Context, cluster *kafka.Client, group string, lanes []int32) (map[int32]int64, error) {
	c.mu.Lock()
	found := maps.Clone(c.told)
	clear(c.told)
	c.mu.Unlock()
	for lane := range found {
		c.nearby[lane] = true
	}
	if len(lanes) > 0 {
		err := kafka.WhileSettling(ctx, func() error { return c.ask(ctx, cluster, group, lanes, found) })
		if c.asked = time.Now(); err != nil {
			return nil, fmt.Errorf("read the group's offsets: %w", err)
		}
	}
	maps.DeleteFunc(found, func(lane int32, offset int64) bool { return offset < 0 || offset == c.known[lane] })
	return found, nil
}

func (c *commits) ask(ctx context.Context, cluster *kafka.Client, group string, lanes []int32, into map[int32]int64) error {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group, asked.Topics = group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: c.topic.Name, TopicID: c.topic.ID, Partitions: lanes}}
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
				if told, found := into[p.Partition]; p.Offset >= 0 && p.Offset != c.known[p.Partition] && (!found || told != p.Offset) {
					c.nearby[p.Partition] = false
				}
				into[p.Partition] = p.Offset
			}
		}
	}
	return nil
}
