package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/internal/groups"
	"penstock/internal/groups/registry"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

// position gives the first offset in each partition of the source that is unsent.
func (c *Client) position(state stored.State) map[int32]int64 {
	unsent := state.Unsent
	if began, _ := lifecycle.Creations().Get(c.factory.Control.State(), c.Group); state.Format == 0 && began != nil {
		unsent = began.Offsets
	}
	offsets := map[int32]int64{}
	for partition, offset := range unsent {
		offsets[int32(partition)] = offset
	}
	return offsets
}

// Status says how far a state has got. With warn it also checks the source's retention.
func (c *Client) Status(ctx context.Context, state stored.State, warn bool) (registry.Status, error) {
	status := registry.Status{Backlog: &registry.Backlog{Unsent: state.Deferred, InFlight: int64(state.InFlight), Retrying: state.Retrying(), DeadLetters: state.Dead.Count}}
	if job := c.factory.Jobs.StatusOf(c.Job()); job.Owner == "" || job.Error != "" {
		status.Problem = c.noAnswer().Error()
	} else if state.SourceRead {
		status.Problem = fmt.Sprintf("members of the group still read %s; the queue goes on from their offsets once they subscribe to %s", c.Source, c.Queue)
	}
	for _, some := range state.Reread {
		status.Retrying += stored.Length(some.Spans)
	}
	if state.Oldest > 0 {
		status.OldestAge = float64(max(time.Now().UnixMilli()-state.Oldest, 0)) / 1000
	}
	source, err := groups.DescribeLog(ctx, c.factory.Cluster, c.Source)
	if groups.IsMissing(err) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	position := c.position(state)
	read := maps.Clone(position)
	for partition, offset := range state.Read {
		read[int32(partition)] = offset
	}
	for _, p := range source.Positions(read) {
		if p.Lag != nil {
			status.Unsent += *p.Lag
		}
	}
	for _, spans := range state.Sent {
		status.Unsent = max(status.Unsent-stored.Length(spans), 0)
	}
	if status.Partitions = source.Positions(position); !warn {
		return status, nil
	}
	for _, partition := range slices.Sorted(maps.Keys(state.Lost)) {
		status.Warnings = append(status.Warnings, groups.Warning{
			Risk: groups.Overtaken, Topic: c.Source, Partition: partition,
			Message: fmt.Sprintf("Kafka deleted %d offsets before the queue had sent them; a reset clears this notice", state.Lost[partition]),
		})
	}
	warnings, err := source.Warnings(ctx, c.factory.Cluster, position)
	status.Warnings = append(status.Warnings, warnings...)
	return status, err
}

// DescribeLog describes one of the queue's topics. It checks again an end that lies before
// what state knows to be there, since a deposed leader gives such ends.
func (c *Client) DescribeLog(ctx context.Context, topic string, state stored.State) (groups.Log, error) {
	log, err := groups.DescribeLog(ctx, c.factory.Cluster, topic)
	if err != nil || state.Topics[topic] != log.HexID() {
		return log, err
	}
	reached, short := make([]int64, len(log.Ends)), false
	for partition, end := range log.Ends {
		reached[partition] = c.reached(state, topic, int32(partition))
		short = short || end < reached[partition]
	}
	if short {
		log.Ends, err = c.factory.Cluster.Ends(ctx, log.Topic, reached)
	}
	return log, err
}

// reached is the least that a partition's end can be, going by a stored state.
func (c *Client) reached(state stored.State, topic string, partition int32) int64 {
	switch {
	case topic == c.Source && int(partition) < len(state.Read):
		return state.Read[partition]
	case topic == c.Queue:
		return state.Lanes[partition].From
	case topic == c.Dead:
		return max(state.Dead.End, state.Dead.Next+state.Dead.Count)
	case topic == c.Log && partition == stored.Requests:
		return state.Requests
	case topic == c.Log && partition == stored.HTTP:
		return state.HTTP.From
	case topic == c.Log:
		line := state.Waiting[partition]
		return max(line.End, line.Next+line.Count)
	}
	return 0
}

// CheckEmpty refuses a queue that holds records which its source would not give again.
func (c *Client) CheckEmpty(ctx context.Context) error {
	state, err := c.Current(ctx)
	if err == nil && int64(state.InFlight)+state.Retrying()+state.Dead.Count > 0 {
		return groups.Refuse(groups.Conflict, "the queue has %d records in flight, %d retrying and %d dead letters; ask to discard them if they are not needed",
			state.InFlight, state.Retrying(), state.Dead.Count)
	}
	return err
}
