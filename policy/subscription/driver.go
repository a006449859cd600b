package subscription

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/gate/fetches"
	"penstock/internal/groups"
	"penstock/internal/groups/bindings"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
)

// driver serves the groups whose members read their topics themselves: plain, exclusive and failover.
type driver struct {
	m        *manager
	bindings *bindings.Store
	fetches  *fetches.Editor
}

// Inspect puts the members in order of seniority, where that is known, with those that the broker does not list.
func (d driver) Inspect(g *registry.Group) {
	if g.Kafka.NonConsumer && !g.Rule.IsQueue() {
		g.Type = ""
	}
	var ordered []groups.Member
	rest := slices.Clone(g.Members)
	known, _, _ := d.m.members.Read(g.Name)
	for _, member := range known {
		if at := slices.IndexFunc(rest, func(m groups.Member) bool { return m.ID == member.ID }); at >= 0 {
			ordered = append(ordered, rest[at])
			rest = slices.Delete(rest, at, at+1)
		} else if member.OverHTTP() {
			ordered = append(ordered, groups.Member{ID: member.ID, Client: member.Client, Assigned: map[string][]int32{}})
		}
	}
	slices.SortFunc(rest, func(a, b groups.Member) int { return cmp.Compare(a.ID, b.ID) })
	g.Members = slices.Concat(ordered, rest, d.m.overrides.Waiting(g.Name))
}

func (driver) Prepare(context.Context, *registry.Group, registry.Change) error { return nil }

// Delete leaves the group's entries to the next sweep.
func (driver) Delete(context.Context, string) error { return nil }

func (d driver) Leave(ctx context.Context, group, consumer string) (bool, error) {
	return d.m.pulls.Leave(ctx, group, consumer)
}

func (d driver) Status(ctx context.Context, g *registry.Group) (status registry.Status, err error) {
	readers := slices.DeleteFunc(slices.Clone(g.Kafka.Members), func(m groups.Member) bool { return !m.Immovable() })
	if g.Type == subscriptions.Failover && len(readers) > 1 {
		status.Problem = fmt.Sprintf("several members keep their partitions under the assignor %q; restart all but one, and they become standbys", g.Kafka.Assignor)
	}
	for _, topic := range g.Kafka.Topics() {
		log, err := groups.DescribeLog(ctx, d.m.cluster, topic)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			status.Problem = cmp.Or(status.Problem, "some offsets are not shown; grant the proxy's identity Describe on each topic that the group reads")
			continue
		} else if err != nil && !groups.IsMissing(err) {
			return status, err
		}
		offsets := map[int32]int64{}
		for partition, offset := range g.Kafka.Offsets[topic] {
			offsets[partition] = d.fetches.PassTail(topic, partition, offset)
		}
		for _, position := range log.Positions(offsets) {
			if lag, known := g.Kafka.Lags[topic][position.Partition]; known {
				position.Lag = &lag
			}
			for _, member := range g.Kafka.Members {
				// In a share group a partition is not one member's.
				if g.Kafka.Protocol != groups.Share && slices.Contains(member.Assigned[topic], position.Partition) {
					position.Member = member.ID
				}
			}
			status.Partitions = append(status.Partitions, position)
		}
	}
	status.Warnings, err = d.bindings.Warnings(ctx, g.Kafka)
	return status, err
}

func (d driver) Pause(ctx context.Context, group string) error { return d.m.pauser.Pause(ctx, group) }

func (d driver) Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) ([]groups.Move, error) {
	return d.m.pauser.Move(ctx, group, plan, dryRun)
}

func (d driver) Pull(ctx context.Context, g *registry.Group, request groups.Pull) ([]groups.Message, error) {
	if err := g.Kafka.RefuseNonConsumer(g.Name, "it cannot have a consumer over HTTP"); err != nil {
		return nil, err
	}
	if request.Topics == nil {
		request.Topics = g.Topics
	}
	return d.m.pulls.Pull(ctx, g.Name, g.Rule, request)
}

func (d driver) Acknowledge(ctx context.Context, g *registry.Group, ack groups.AckType, ids []string, _ string) ([]string, error) {
	if g.Rule == nil {
		return nil, groups.Refuse(groups.Conflict, "the group %q has no type, so nothing was consumed from it over HTTP", g.Name)
	}
	return d.m.pulls.Acknowledge(ctx, g.Name, ack, ids)
}
