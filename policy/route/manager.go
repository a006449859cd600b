package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/wake"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/delivery"
	"penstock/policy/route/internal/destination"
	"penstock/policy/route/internal/routing"
	"penstock/policy/route/internal/start"
)

const (
	// ownerName is the feature's name to the job runner, and as the owner of topics.
	ownerName = "route"
	// reconcileInterval is how soon a reconcile that left something undone is repeated.
	reconcileInterval = 2 * time.Second
	reconcileTimeout  = 10 * time.Second
	reconcileWidth    = 32
	// maxJobs bounds the source partitions of all routes, which a proxy lists in one control record.
	maxJobs = 1024
)

// manager offers the job runner a job for each source partition of each route.
type manager struct {
	host      *feature.Host
	logger    *zap.Logger
	leases    leased.Holders
	topics    *destination.Topics
	committer *commit.Committer
	starts    *start.Store
	memory    *delivery.Memory
	metrics   *delivery.Metrics
	current   atomic.Pointer[snapshot]
	changed   wake.Signal
	// started is true once the first config has been reconciled.
	started atomic.Bool

	mu sync.Mutex
	// states has the routes that have been reconciled, by name.
	states   map[string]*routeState
	stopping bool
	running  int
}

// snapshot is one config. When its fingerprint changes, the jobs are opened again, which ends their retries.
type snapshot struct {
	settings    *settings
	fingerprint string
}

func newManager(host *feature.Host) *manager {
	m := &manager{
		host: host, logger: host.Logger.Named("route"), leases: feature.Find[leased.Holders](host.Shared), changed: wake.New(),
		topics: destination.NewTopics(host.Cluster, host.Jobs.EnsureSource), memory: delivery.NewMemory(host.Cluster), metrics: delivery.NewMetrics(host.Metrics),
	}
	m.committer = commit.New(host.Cluster, host.Control, host.Jobs, m.topics.BatchBytes)
	m.starts = start.NewStore(host.Cluster, host.Control, host.Jobs, m.committer)
	m.current.Store(&snapshot{settings: &settings{}})
	return m
}

func (m *manager) configure(config *feature.Config) {
	s := feature.Find[*settings](config.Settings)
	var owned []string
	for _, route := range s.compiled {
		owned = append(owned, route.ErrorsTopic())
		m.metrics.For(route)
	}
	m.host.Cluster.Own(ownerName, owned...)
	m.current.Store(&snapshot{s, config.Fingerprint})
	m.changed.Send()
}

func (m *manager) reads(topic string) bool {
	return slices.ContainsFunc(m.current.Load().settings.compiled, func(route *routing.Route) bool { return route.Source == topic })
}

// ready keeps clients away until routes that start at the latest offsets have found those.
func (m *manager) ready() error {
	if routes := m.current.Load().settings.compiled; len(routes) > 0 && !m.started.Load() {
		return fmt.Errorf("the route %s is being set up", routes[0].Name)
	}
	return nil
}

// run keeps the jobs in step with the config and with the sources until ctx ends.
func (m *manager) run(ctx context.Context) error {
	defer m.offer(nil)
	defer m.host.Control.OnChange(func(change control.Change) {
		if start.TouchedBy(change) {
			m.changed.Send()
		}
	})()
	for ctx.Err() == nil {
		states, progressTopic := m.reconcile(ctx, m.current.Load())
		m.offer(states)
		m.started.Store(true)
		m.awaitChange(ctx, states, progressTopic)
	}
	return nil
}

func (m *manager) awaitChange(ctx context.Context, states map[string]*routeState, progressTopic kafka.Topic) {
	var again <-chan time.Time
	watch := kafka.Watch{Changed: m.changed}
	for _, state := range states {
		if state.err != nil || state.unsettled {
			again = time.After(reconcileInterval)
		}
		watch.Topics = append(watch.Topics, state.source)
	}
	if len(states) > 0 {
		watch.Topics = append(watch.Topics, progressTopic)
		defer m.host.Cluster.Watch(watch)()
	}
	select {
	case <-ctx.Done():
	case <-m.changed:
	case <-again:
	}
}

// reconcile fixes where every route starts before any has a job, since one may write to another's source.
func (m *manager) reconcile(ctx context.Context, current *snapshot) (_ map[string]*routeState, progressTopic kafka.Topic) {
	routes := current.settings.compiled
	if len(routes) == 0 {
		return nil, progressTopic
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	progressTopic, progressErr := m.committer.ProgressTopic(ctx)
	progressTopic.Name = job.TopicSpec(m.host.Cluster).Name
	settled := make([]bool, len(routes))
	// Side by side, so that one whose source does not answer does not use up the others' time.
	sources, failures := make([]kafka.Topic, len(routes)), make([]error, len(routes))
	var establishing errgroup.Group
	establishing.SetLimit(reconcileWidth)
	for i, route := range routes {
		establishing.Go(func() error {
			sources[i], failures[i] = m.starts.Establish(ctx, route)
			if failures[i] = cmp.Or(failures[i], progressErr); failures[i] == nil {
				settled[i], failures[i] = m.starts.NoteProgressTopic(ctx, route, sources[i], progressTopic)
			}
			return nil
		})
	}
	_ = establishing.Wait() // the failures are kept apart
	states, room := map[string]*routeState{}, maxJobs
	for i, route := range routes {
		state, source, err := m.nextState(route, current.fingerprint), sources[i], failures[i]
		state.source, state.unsettled = source, !settled[i]
		if state.source.Name = route.Source; err == nil {
			state.sourceID, state.partitions = source.HexID(), len(source.Leaders)
		}
		if state.partitions > room {
			state.partitions, err = 0, fmt.Errorf("with the %d partitions of %s, the routes' sources have more than %d together", state.partitions, route.Source, maxJobs)
		}
		if err != nil && state.err == nil && !errors.Is(ctx.Err(), context.Canceled) {
			m.logger.Warn("a route cannot be set up", zap.String("route", route.Name), zap.Error(err))
		}
		state.err, states[route.Name], room = err, state, room-state.partitions
	}
	return states, progressTopic
}

func (m *manager) offer(states map[string]*routeState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var specs []job.Spec
	for _, state := range states {
		for partition := 0; partition < state.partitions && !m.stopping; partition++ {
			specs = append(specs, m.spec(state, int32(partition)))
		}
	}
	if len(m.states)+len(states) > 0 {
		m.host.Jobs.Configure(ownerName, specs)
	}
	for name, old := range m.states {
		if state := states[name]; state == nil || state.aws != old.aws {
			old.aws.Close()
		}
	}
	m.states = states
}

func (m *manager) stateOf(name string) *routeState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.states[name]
}

// countRunning adds to the number of jobs that are running here, and gives it.
func (m *manager) countRunning(more int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running += more
	return m.running
}

// shutdown ends this proxy's jobs before the proxy drains, which would
// leave their transactions open.
func (m *manager) shutdown(ctx context.Context) error {
	m.mu.Lock()
	m.stopping = true
	m.host.Jobs.Configure(ownerName, nil)
	m.mu.Unlock()
	for m.countRunning(0) > 0 {
		if !wake.Pause(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}
