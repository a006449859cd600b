package route

import (
	"context"
	"fmt"
	"slices"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/courier"
	"penstock/policy/route/internal/table"
)

// seat gives a partition of a destination to one source partition of one route.
// Its lease lapses while the route is quiet, and the seat does not.
type seat struct {
	Route     string `json:"route"`
	Partition int32  `json:"partition"`
}

func seats() control.Shelf[seat] { return control.Shelf[seat]{Prefix: "route/seat/", Format: 1} }

// seat finds a job's seat in a topic, or takes the first free one from its own partition's number on.
func (m *Manager) seat(ctx context.Context, route *table.Route, partition int32, topic kafka.Topic) (found int32, err error) {
	mine, count := seat{storedName(route), partition}, int32(len(topic.Leaders))
	name := func(at int32) string { return fmt.Sprintf("%s/%d", topic.Name, at) }
	err = m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		leased, err := m.leased(topic.Name)
		if err != nil {
			return control.Command{}, err
		}
		found = -1
		for step := range count {
			at := (partition + step) % count
			switch other, err := seats().Get(state, name(at)); {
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
			return control.Command{}, fmt.Errorf("%w in %s: each of its %d is leased, or kept for a source partition of a route; add partitions to it", courier.ErrNoSeat, topic.Name, count)
		}
		return seats().Set(state, name(found), &mine), nil
	})
	return found, err
}

func (m *Manager) leased(topic string) (map[int32]bool, error) {
	leases, err := m.deps.Leases()
	leased := map[int32]bool{}
	for _, l := range leases {
		if l.Topic == topic && l.Holder != "" {
			leased[l.Partition] = true
		}
	}
	return leased, err
}

// inUse is false once no proxy has the seat's route.
func (m *Manager) inUse(s seat) bool {
	return slices.ContainsFunc(m.plan.Load().routes, func(route *table.Route) bool { return storedName(route) == s.Route }) ||
		m.deps.Jobs.StatusOf(jobName(s.Route, s.Partition)).Owner != ""
}
