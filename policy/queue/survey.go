package queue

import (
	"context"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// survey describes one of the queue's topics. It doubts an end that lies before
// what state knows to be there, since a deposed leader gives such ends.
func (l *link) survey(ctx context.Context, topic string, state stored.State) (groups.Log, error) {
	log, err := groups.Survey(ctx, l.m.deps.Cluster, topic)
	if err != nil || state.Topics[topic] != log.HexID() {
		return log, err
	}
	reached, short := make([]int64, len(log.Ends)), false
	for partition, end := range log.Ends {
		reached[partition] = l.reached(state, topic, int32(partition))
		short = short || end < reached[partition]
	}
	if short {
		log.Ends, err = l.m.deps.Cluster.Ends(ctx, log.Topic, reached)
	}
	return log, err
}

// reached is the least that a partition's end can be, going by a stored state.
func (l *link) reached(state stored.State, topic string, partition int32) int64 {
	switch {
	case topic == l.Source && int(partition) < len(state.Read):
		return state.Read[partition]
	case topic == l.Queue:
		return state.Lanes[partition].From
	case topic == l.Dead:
		return max(state.Dead.End, state.Dead.Next+state.Dead.Count)
	case topic == l.Log && partition == stored.Requests:
		return state.Requests
	case topic == l.Log && partition == stored.HTTP:
		return state.HTTP.From
	case topic == l.Log:
		line := state.Waiting[partition]
		return max(line.End, line.Next+line.Count)
	}
	return 0
}
