package route

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/ruleset"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/delivery"
	"penstock/policy/route/internal/routing"
	"penstock/proxy"
)

// principalPrefix and its name are the principal that policies see for a route.
const principalPrefix = "Route:"

// linkIdleTimeout outlasts a broker's own limit. An open connection holds the route's leases.
const linkIdleTimeout = 15 * time.Minute

// routeState is what the jobs of one route share, and what the last reconcile found of its source.
type routeState struct {
	route *routing.Route
	// settings changes when the jobs must be opened again.
	settings string
	aws      *aws.Client
	metrics  *delivery.Metrics
	links    *commit.Links
	memory   *delivery.Share
	// prepare makes the errors topic, once for all the jobs that start together.
	prepare func(context.Context) (kafka.Topic, error)
	// source has nothing but a name while it is missing. sourceID and partitions are then as last known.
	source     kafka.Topic
	sourceID   string
	partitions int
	// unsettled is true while some partition has yet to write back progress that was deleted.
	unsettled bool
	err       error
}

// nextState keeps what the last reconcile found, in case this one fails.
func (m *manager) nextState(route *routing.Route, fingerprint string) *routeState {
	state, old := &routeState{route: route}, m.stateOf(route.Name)
	if old != nil && old.route == route {
		return new(*old)
	}
	if old != nil && old.route.Source == route.Source {
		state.sourceID, state.partitions = old.sourceID, old.partitions
	}
	if old != nil {
		state.links, state.memory, state.prepare = old.links, old.memory, old.prepare
	} else {
		state.links, state.memory = m.newLinks(route.Name), m.memory.NewShare()
		spec := kafka.ErrorsTopicSpec(route.ErrorsTopic())
		state.prepare = kafka.Shared(m.host.Cluster, func(ctx context.Context) (kafka.Topic, error) { return m.host.Cluster.EnsureTopic(ctx, spec) })
	}
	if old != nil && old.route.AWS == route.AWS {
		state.aws = old.aws
	} else {
		state.aws = aws.NewClient(route.AWS)
	}
	state.settings, state.metrics = fmt.Sprintf("%s %p", fingerprint, state.aws), m.metrics.For(route)
	return state
}

func (m *manager) newLinks(route string) *commit.Links {
	return &commit.Links{New: func(suffix string) (*kafka.Link, error) {
		return m.host.Cluster.NewLink(
			kgo.SeedBrokers(proxy.LocalBootstrap), kgo.ClientID("penstock-route-"+route+suffix), kgo.ConnIdleTimeout(linkIdleTimeout),
			kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) {
				return m.host.Dial(address, principalPrefix+route)
			}),
		)
	}}
}

func (m *manager) spec(state *routeState, partition int32) job.Spec {
	route := state.route
	j := &delivery.Job{
		Name: routing.JobName(route.StoredName(), partition), Partition: partition,
		Route: func() (*routing.Route, error) { return m.retainUnchanged(route) },
		Assign: func(ctx context.Context, topic kafka.Topic) (int32, error) {
			return m.assign(ctx, route, partition, topic)
		},
		NoteCopy: m.host.Copies.Remember,

		Cluster: m.host.Cluster, Jobs: m.host.Jobs, Registry: m.host.Registry, Starts: m.starts, Topics: m.topics, Committer: m.committer,
		Links: state.links, Memory: state.memory, AWS: state.aws, Metrics: state.metrics,
		Logger: m.logger.WithLazy(zap.String("route", route.Name), zap.Int32("partition", partition)),
	}
	return job.Spec{
		Name: j.Name, Settings: state.settings + " " + state.sourceID, Output: route.ErrorsTopic(),
		Prepare: func(ctx context.Context) error {
			_, err := state.prepare(ctx)
			return err
		},
		Run: func(ctx context.Context, ownership *job.Ownership) error {
			m.countRunning(1)
			defer m.countRunning(-1)
			if partition == 0 {
				var sentinel sync.WaitGroup
				defer sentinel.Wait()
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				sentinel.Go(func() { m.starts.KeepSentinel(ctx, route) })
			}
			return j.Run(ctx, ownership)
		},
	}
}

// retainUnchanged gives a job its route as it is in force, unless a reload has changed what
// the job was opened with. The next reconcile replaces such a job. The caller closes the catalog.
func (m *manager) retainUnchanged(opened *routing.Route) (*routing.Route, error) {
	current, err := ruleset.RetainCurrent(&m.current, func(s *snapshot) *ruleset.Catalog { return s.settings.catalog })
	if err != nil {
		return nil, err
	}
	now, err := current.settings.find(opened.Name)
	switch {
	case err != nil:
	case now.Source != opened.Source:
		err = fmt.Errorf("the route's source is now %s", now.Source)
	case now.AWS != opened.AWS:
		err = errors.New("the route's aws section has changed")
	default:
		return now, nil
	}
	_ = current.settings.catalog.Close() // it has not been used
	return nil, err
}
