package queue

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

// syncBriefly is sync for a member, whose heartbeats wait behind its question. On KIP-848,
// librdkafka drops its connection if one of them waits for a whole interval.
func (l *link) syncBriefly(lanes []int32, rejoined []string) (stored.State, error) {
	if l.m.deps.Jobs.StatusOf(jobName(l.Topics)).Owner == "" {
		return stored.State{}, l.silence()
	}
	wait := syncWait
	if millis := l.heartbeatMillis.Load(); millis > 0 {
		wait = time.Duration(millis) * time.Millisecond / 2
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	return l.sync(ctx, lanes, rejoined...)
}

// skip gives the ends of the lanes in commits, for a member to begin at while the dispatcher
// does not answer. The log says so first, and the dispatcher will take back what lies before them.
func (l *link) skip(ctx context.Context, client string, commits map[int32]int64) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, syncWait)
	defer cancel()
	lanes := slices.Collect(maps.Keys(commits))
	roster, err := groups.Members(ctx, l.m.deps.Cluster.Kafka(), l.group)
	if err != nil {
		return nil, err
	}
	// A tool's question must not take records from a member. Few clients say in it which member they are.
	if !slices.ContainsFunc(roster.Members, func(m groups.Member) bool {
		return m.Client == client && (!roster.Stable() || slices.ContainsFunc(m.Assigned[l.Queue], func(lane int32) bool { return slices.Contains(lanes, lane) }))
	}) {
		return nil, errNoMember
	}
	topic, err := l.m.deps.Cluster.Describe(ctx, l.Queue)
	if err != nil {
		return nil, err
	}
	ends, err := l.m.deps.Cluster.Offsets(ctx, topic.Only(lanes...), kafka.HighWatermark)
	if err != nil {
		return nil, err
	}
	starts := map[int32]int64{}
	for _, lane := range lanes {
		if int(lane) < len(ends) {
			starts[lane] = ends[lane]
		}
	}
	_, err = l.send(ctx, stored.Request{Verb: stored.Skip, Positions: starts, Commits: commits})
	return starts, err
}
