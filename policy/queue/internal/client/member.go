package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/queue/internal/stored"
)

var errNoMember = errors.New("the queue's dispatcher does not answer, and no member with this client id has these lanes")

// SyncBriefly is Sync for a member, whose heartbeats wait behind its question. On KIP-848,
// librdkafka drops its connection if one of them waits for a whole interval.
func (c *Client) SyncBriefly(lanes []int32, rejoined []string) (stored.State, error) {
	if c.factory.Jobs.StatusOf(c.Job()).Owner == "" {
		return stored.State{}, c.noAnswer()
	}
	wait := syncWait
	if millis := c.HeartbeatMillis.Load(); millis > 0 {
		wait = time.Duration(millis) * time.Millisecond / 2
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	return c.Sync(ctx, lanes, rejoined...)
}

// Skip gives the ends of the lanes in commits, for a member to begin at while the dispatcher
// does not answer. The log says so first, and the dispatcher will take back what lies before them.
func (c *Client) Skip(ctx context.Context, client string, commits map[int32]int64) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	lanes := slices.Collect(maps.Keys(commits))
	described, err := groups.DescribeConsumers(ctx, c.factory.Cluster.Kafka(), c.Group)
	if err != nil {
		return nil, err
	}
	// A tool's question must not take records from a member. Few clients say in it which member they are.
	if !slices.ContainsFunc(described.Members, func(m groups.Member) bool {
		return m.Client == client && (!described.Stable() || slices.ContainsFunc(m.Assigned[c.Queue], func(lane int32) bool { return slices.Contains(lanes, lane) }))
	}) {
		return nil, errNoMember
	}
	topic, err := c.factory.Cluster.Describe(ctx, c.Queue)
	if err != nil {
		return nil, err
	}
	ends, err := c.factory.Cluster.Offsets(ctx, topic.Only(lanes...), kafka.HighWatermark)
	if err != nil {
		return nil, err
	}
	starts := map[int32]int64{}
	for _, lane := range lanes {
		if int(lane) < len(ends) {
			starts[lane] = ends[lane]
		}
	}
	_, err = c.Send(ctx, stored.Request{Verb: stored.Skip, Positions: starts, Commits: commits})
	return starts, err
}
