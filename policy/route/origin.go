package route

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/stream"
	"penstock/policy/route/internal/table"
)

// origin is where a route began in each partition that its source then had. It
// outlasts the route, so one that is put back in the config goes on from where it was.
type origin struct {
	SourceID string         `json:"source_id"`
	Places   []stream.Place `json:"places"`
}

func origins() control.Shelf[origin] {
	return control.Shelf[origin]{Prefix: "route/origin/", Format: 1}
}

// establish makes a missing source and fixes the route's origin, unless that has been done.
func (m *Manager) establish(ctx context.Context, route *table.Route) (kafka.Topic, error) {
	c, name := m.deps.Cluster, storedName(route)
	source, err := c.Describe(ctx, route.Source)
	missing := errors.Is(err, kerr.UnknownTopicOrPartition)
	if missing && !c.Owns(route.Source) { // an owned one is for its own feature to make
		source, err = m.ensureSource(ctx, route)
	}
	if err != nil && !missing {
		return source, err
	}
	if found, unreadable := origins().Get(m.deps.Control.State(), name); found != nil || unreadable != nil {
		if found != nil {
			m.knownOrigins.Store(name, found)
		}
		return source, errors.Join(err, unreadable)
	}
	made, lost := &origin{}, false
	if known, found := m.knownOrigins.Load(name); found {
		made = known.(*origin)
	} else if !missing {
		if made, lost, err = m.chooseOrigin(ctx, route, source); err != nil {
			return source, err
		}
	}
	return source, errors.Join(err, m.deps.Control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		if found, err := origins().Get(state, name); found != nil || err != nil {
			return control.Command{}, err
		}
		command := origins().Set(state, name, made)
		if lost { // no progress topic has this id, so every partition finds that its progress is gone
			command.Put = append(command.Put, beginnings().Set(state, name, &beginning{SourceID: source.HexID()}).Put...)
		}
		return command, nil
	}))
}

// chooseOrigin is for a route that the control log does not know. Unless that is new, it has
// lost its origin with the log, and must not skip. lost says that its progress has gone too.
func (m *Manager) chooseOrigin(ctx context.Context, route *table.Route, source kafka.Topic) (_ *origin, lost bool, _ error) {
	begun, err := m.countBegun(ctx, route, len(source.Leaders))
	if err == nil && begun == 0 {
		lost, err = m.hasTrace(ctx, route)
	}
	if err != nil || begun > 0 || lost || route.Start == table.Earliest {
		return &origin{}, lost, err
	}
	made, err := m.latest(ctx, source)
	return made, false, err
}

// ensureSource does not make a source that the route has had, as the runner knows only of jobs that are configured.
func (m *Manager) ensureSource(ctx context.Context, route *table.Route) (kafka.Topic, error) {
	began, err := beginnings().Get(m.deps.Control.State(), storedName(route))
	begun := 0
	if began == nil && err == nil {
		begun, err = m.countBegun(ctx, route, 1)
	}
	switch {
	case err != nil:
		return kafka.Topic{}, err
	case began != nil || begun > 0:
		return kafka.Topic{}, &job.DeletedSourceError{Topic: route.Source}
	}
	return m.deps.Jobs.EnsureSource(ctx, route.Source)
}

// latest takes in the transactions that are still open, whole, and none that has ended.
func (m *Manager) latest(ctx context.Context, source kafka.Topic) (*origin, error) {
	stable, err := m.deps.Cluster.Offsets(ctx, source, kafka.LastStable)
	if err != nil {
		return nil, err
	}
	ends, err := m.deps.Cluster.Offsets(ctx, source, kafka.HighWatermark)
	made := &origin{SourceID: source.HexID()}
	for partition, end := range ends {
		made.Places = append(made.Places, stream.Place{From: stable[partition], Next: end})
	}
	return made, err
}

// start is the beginning for a partition or a topic that is newer than the route.
func (m *Manager) start(route *table.Route, source kafka.Topic, partition int32) (stream.Place, error) {
	found, err := origins().Get(m.deps.Control.State(), storedName(route))
	switch {
	case err != nil:
		return stream.Place{}, err
	case found == nil:
		return stream.Place{}, fmt.Errorf("it is not yet known where the route %s starts", route.Name)
	case found.SourceID != source.HexID() || int(partition) >= len(found.Places):
		return stream.Place{}, nil
	}
	return found.Places[partition], nil
}
