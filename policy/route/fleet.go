package route

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/courier"
	"penstock/policy/route/internal/stream"
	"penstock/policy/route/internal/table"
	"penstock/proxy"
)

// keptIdle outlasts a broker's own limit. An open connection holds the route's leases.
const keptIdle = 15 * time.Minute

// fleet is the jobs of one route, as one survey found them.
type fleet struct {
	route *table.Route
	// settings changes when the jobs must be opened again.
	settings string
	aws      *aws.Client
	metrics  *courier.Metrics
	links    *commit.Links
	memory   *courier.Share
	// prepare makes the errors topic, once for all the jobs that start together.
	prepare func(context.Context) (kafka.Topic, error)
	// source has nothing but a name while it is missing. sourceID and partitions are then as last known.
	source     kafka.Topic
	sourceID   string
	partitions int
	// unsettled is true while some partition has yet to write back progress that was deleted.
	unsettled bool
	trouble   error
}

// renewFleet keeps what the last survey knew, in case this one fails.
func (m *Manager) renewFleet(route *table.Route, revision string) *fleet {
	f, old := &fleet{route: route}, m.fleet(route.Name)
	if old != nil && old.route == route {
		return new(*old)
	}
	if old != nil && old.route.Source == route.Source {
		f.sourceID, f.partitions = old.sourceID, old.partitions
	}
	if old != nil {
		f.links, f.memory, f.prepare = old.links, old.memory, old.prepare
	} else {
		f.links, f.memory, f.prepare = m.newLinks(route.Name), m.memory.NewShare(), m.ensureErrorsTopic(route.ErrorsTopic())
	}
	if old != nil && old.route.AWS == route.AWS {
		f.aws = old.aws
	} else {
		f.aws = aws.NewClient(route.AWS)
	}
	f.settings, f.metrics = fmt.Sprintf("%s %p", revision, f.aws), m.metrics.For(route)
	return f
}

func (m *Manager) newLinks(route string) *commit.Links {
	return &commit.Links{New: func(suffix string) (*kafka.Link, error) {
		return m.deps.Cluster.NewLink(
			kgo.SeedBrokers(proxy.LocalBootstrap), kgo.ClientID("penstock-route-"+route+suffix), kgo.ConnIdleTimeout(keptIdle),
			kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) {
				return m.deps.Dial(address, gate.RoutePrincipal+route)
			}),
		)
	}}
}

func (m *Manager) ensureErrorsTopic(name string) func(context.Context) (kafka.Topic, error) {
	return kafka.Shared(m.deps.Cluster, func(ctx context.Context) (kafka.Topic, error) {
		return m.deps.Cluster.EnsureTopic(ctx, kafka.TopicSpec{
			Name: name, Partitions: 1, Require: map[string]string{"cleanup.policy": "delete"}, Prefer: kafka.CopySettings(),
		})
	})
}

// storedName stands for a route with its source, so that each pair has progress of its own.
func storedName(route *table.Route) string {
	return fmt.Sprintf("%s:%08x", route.Name, crc32.ChecksumIEEE([]byte(route.Source)))
}

func jobName(storedName string, partition int32) string {
	return fmt.Sprintf("%s:%s:%d", feature, storedName, partition)
}

func jobNames(route *table.Route, partitions int) []string {
	names := make([]string, partitions)
	for partition := range names {
		names[partition] = jobName(storedName(route), int32(partition))
	}
	return names
}

func (m *Manager) spec(f *fleet, partition int32) job.Spec {
	route := f.route
	c := &courier.Courier{
		Committer: m.committer, Links: f.links, Memory: f.memory,
		Job: jobName(storedName(route), partition), Jobs: m.deps.Jobs,
		Partition: partition, Cluster: m.deps.Cluster, Registry: m.deps.Registry, Topics: m.topics, AWS: f.aws, Metrics: f.metrics,
		Logger: m.deps.Logger.WithLazy(zap.String("route", route.Name), zap.Int32("partition", partition)),
		Start:  func(source kafka.Topic) (stream.Place, error) { return m.start(route, source, partition) },
		Begun:  func(ctx context.Context, source kafka.Topic) (bool, error) { return m.begunBefore(ctx, route, source) },
		Seat: func(ctx context.Context, topic kafka.Topic) (int32, error) {
			return m.seat(ctx, route, partition, topic)
		},
		NoteCopy: func(ctx context.Context, destination kafka.Topic) error {
			return m.deps.NoteCopy(ctx, destination, route.Source)
		},
		Route: func() (*table.Route, error) { return m.borrowLike(route) },
	}
	return job.Spec{
		Name: jobName(storedName(route), partition), Settings: f.settings + " " + f.sourceID, Output: route.ErrorsTopic(),
		Prepare: func(ctx context.Context) error {
			_, err := f.prepare(ctx)
			return err
		},
		Run: func(ctx context.Context, session *job.Ownership) error {
			m.countDriving(1)
			defer m.countDriving(-1)
			if partition == 0 {
				var tracing sync.WaitGroup
				defer tracing.Wait()
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				tracing.Go(func() { m.keepTrace(ctx, route) })
			}
			return c.Drive(ctx, session)
		},
	}
}

// borrowLike gives a job its route as it is in force, unless a reload has changed
// what the job was opened with. The next survey replaces such a job.
func (m *Manager) borrowLike(opened *table.Route) (*table.Route, error) {
	now, err := m.borrow(opened.Name)
	switch {
	case err != nil:
		return nil, err
	case now.Source != opened.Source:
		err = fmt.Errorf("the route's source is now %s", now.Source)
	case now.AWS != opened.AWS:
		err = errors.New("the route's aws section has changed")
	default:
		return now, nil
	}
	_ = now.Book.Close() // it has not been used
	return nil, err
}
