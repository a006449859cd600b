package route

import (
	"context"
	"fmt"
	"slices"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/destination"
	"penstock/policy/route/internal/routing"
)

// assignment gives a partition of a destination to one source partition of one route, under
// partitioning: exclusive. Unlike the partition's lease, it does not lapse while the route is quiet.
type assignment struct {
	Route     string `json:"route"`
	Partition int32  `json:"partition"`
}

func assignments() control.Collection[assignment] {
	return control.Collection[assignment]{Prefix: "route/seat/", Format: 1}
}

// assign finds a job's partition of a topic, or takes the first free one from its own partition's number on.
func (m *manager) assign(ctx context.Context, route *routing.Route, partition int32, topic kafka.Topic) (found int32, err error) {
	mine, count := assignment{route.StoredName(), partition}, int32(len(topic.Leaders))
	name := func(at int32) string { return fmt.Sprintf("%s/%d", topic.Name, at) }
	err = m.host.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		leased, err := m.leases.HeldPartitions(topic.Name)
		if err != nil {
			return control.Command{}, err
		}
		found = -1
		for step := range count {
			at := (partition + step) % count
			switch other, err := assignments().Get(state, name(at)); {
			case err != nil:
				return control.Command{}, err
			case other != nil && *other == mine:
				found = at
				return control.Command{}, nil
			case found < 0 && !leased[at] && (other == nil || !m.inUse(*other)):
				found = at
			}
		}
		if found < 0 {
			return control.Command{}, fmt.Errorf("%w in %s: each of its %d is leased, or kept for a source partition of a route; add partitions to it", destination.ErrNoFreePartition, topic.Name, count)
		}
		return assignments().Set(state, name(found), &mine), nil
	})
	return found, err
}

// inUse is false once no proxy has the assignment's route.
func (m *manager) inUse(s assignment) bool {
	return slices.ContainsFunc(m.current.Load().settings.compiled, func(route *routing.Route) bool { return route.StoredName() == s.Route }) ||
		m.host.Jobs.StatusOf(routing.JobName(s.Route, s.Partition)).Owner != ""
}
