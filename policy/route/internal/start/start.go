// Package start keeps, in the control log, where each route starts in its source, and tells a
// route that is new from one whose progress has been deleted. A Store is safe for any goroutine.
package start

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/stream"
)

// point is where a route began in each partition that its source then had. It
// outlasts the route, so one that is put back in the config goes on from where it was.
type point struct {
	SourceID  string            `json:"source_id"`
	Positions []stream.Position `json:"places"`
}

func startPoints() control.Collection[point] {
	return control.Collection[point]{Prefix: "route/origin/", Format: 1}
}

// Store has the start points of all routes.
type Store struct {
	cluster   *kafka.Client
	control   *control.Log
	jobs      *job.Runner
	committer *commit.Committer
	// known has the start point of each stored name as last read, in case the control log is deleted.
	known sync.Map
}

// NewStore does no I/O.
func NewStore(cluster *kafka.Client, log *control.Log, jobs *job.Runner, committer *commit.Committer) *Store {
	return &Store{cluster: cluster, control: log, jobs: jobs, committer: committer}
}

// TouchedBy reports whether a change to the control log is about what a Store keeps there.
func TouchedBy(change control.Change) bool {
	return change.Touches(startPoints().Prefix) || change.Touches(progressRefs().Prefix)
}

// Establish makes a missing source and fixes the route's start point, unless that has been done.
func (s *Store) Establish(ctx context.Context, route *routing.Route) (kafka.Topic, error) {
	c, name := s.cluster, route.StoredName()
	source, err := c.Describe(ctx, route.Source)
	missing := errors.Is(err, kerr.UnknownTopicOrPartition)
	if missing && !c.Owns(route.Source) { // an owned one is for its own feature to make
		source, err = s.ensureSource(ctx, route)
	}
	if err != nil && !missing {
		return source, err
	}
	if found, unreadable := startPoints().Get(s.control.State(), name); found != nil || unreadable != nil {
		if found != nil {
			s.known.Store(name, found)
		}
		return source, errors.Join(err, unreadable)
	}
	made, lost := &point{}, false
	if known, found := s.known.Load(name); found {
		made = known.(*point)
	} else if !missing {
		if made, lost, err = s.choosePoint(ctx, route, source); err != nil {
			return source, err
		}
	}
	return source, errors.Join(err, s.control.Edit(ctx, func(_ control.ProxyID, state *control.State) (control.Command, error) {
		if found, err := startPoints().Get(state, name); found != nil || err != nil {
			return control.Command{}, err
		}
		command := startPoints().Set(state, name, made)
		if lost { // no progress topic has this id, so every partition finds that its progress is gone
			command.Put = append(command.Put, progressRefs().Set(state, name, &progressRef{SourceID: source.HexID()}).Put...)
		}
		return command, nil
	}))
}

// choosePoint is for a route that the control log does not know. Unless that is new, it has
// lost its start point with the log, and must not skip. lost says that its progress has gone too.
func (s *Store) choosePoint(ctx context.Context, route *routing.Route, source kafka.Topic) (_ *point, lost bool, _ error) {
	begun, err := s.countWithProgress(ctx, route, len(source.Leaders))
	if err == nil && begun == 0 {
		lost, err = s.hasSentinel(ctx, route)
	}
	if err != nil || begun > 0 || lost || route.Start == routing.Earliest {
		return &point{}, lost, err
	}
	made, err := s.latest(ctx, source)
	return made, false, err
}

// ensureSource does not make a source that the route has had, as the runner knows only of jobs that are configured.
func (s *Store) ensureSource(ctx context.Context, route *routing.Route) (kafka.Topic, error) {
	began, err := progressRefs().Get(s.control.State(), route.StoredName())
	begun := 0
	if began == nil && err == nil {
		begun, err = s.countWithProgress(ctx, route, 1)
	}
	switch {
	case err != nil:
		return kafka.Topic{}, err
	case began != nil || begun > 0:
		return kafka.Topic{}, &job.DeletedSourceError{Topic: route.Source}
	}
	return s.jobs.EnsureSource(ctx, route.Source)
}

// latest takes in the transactions that are still open, whole, and none that has ended.
func (s *Store) latest(ctx context.Context, source kafka.Topic) (*point, error) {
	stable, err := s.cluster.Offsets(ctx, source, kafka.LastStable)
	if err != nil {
		return nil, err
	}
	ends, err := s.cluster.Offsets(ctx, source, kafka.HighWatermark)
	made := &point{SourceID: source.HexID()}
	for partition, end := range ends {
		made.Positions = append(made.Positions, stream.Position{From: stable[partition], Next: end})
	}
	return made, err
}

// Position says where a partition is first read: its beginning, if it or its topic is newer than the route.
func (s *Store) Position(route *routing.Route, source kafka.Topic, partition int32) (stream.Position, error) {
	found, err := startPoints().Get(s.control.State(), route.StoredName())
	switch {
	case err != nil:
		return stream.Position{}, err
	case found == nil:
		return stream.Position{}, fmt.Errorf("it is not yet known where the route %s starts", route.Name)
	case found.SourceID != source.HexID() || int(partition) >= len(found.Positions):
		return stream.Position{}, nil
	}
	return found.Positions[partition], nil
}
