package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"penstock/internal/control"
	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/lease"
	"penstock/policy/route/internal/commit"
	"penstock/policy/route/internal/courier"
	"penstock/policy/route/internal/table"
)

const (
	feature = "route"
	// surveyInterval is how soon a survey that left something undone is repeated.
	surveyInterval = 2 * time.Second
	surveyTimeout  = 10 * time.Second
	surveyWidth    = 32
	// maxJobs bounds the source partitions of all routes, which a proxy lists in one control record.
	maxJobs = 1024
)

// Dialer opens an in-process connection to the proxy.
type Dialer func(address, principal string) (net.Conn, error)

// Deps is what routes are built on. Logger and Metrics may be nil.
type Deps struct {
	Cluster  *kafka.Client
	Control  *control.Log
	Jobs     *job.Runner
	Registry *format.Registry
	Leases   func() ([]lease.Lease, error)
	Dial     Dialer
	// NoteCopy is called before a calculated destination gets records of a source.
	NoteCopy func(ctx context.Context, destination kafka.Topic, source string) error
	Logger   *zap.Logger
	Metrics  prometheus.Registerer
}

// Manager offers the job runner a job for each source partition of each route.
type Manager struct {
	deps      Deps
	topics    *courier.Topics
	committer *commit.Committer
	memory    *courier.Memory
	metrics   *courier.Metrics
	plan      atomic.Pointer[Plan]
	changed   wake.Signal
	// started is true once the first plan has been surveyed.
	started atomic.Bool
	// knownOrigins has the origin of each stored name as last read, in case the control log is deleted.
	knownOrigins sync.Map

	mu sync.Mutex
	// fleets has the routes that have been surveyed, by name.
	fleets   map[string]*fleet
	stopping bool
	driving  int
}

// New does no I/O.
func New(deps Deps) *Manager {
	deps.Logger = cmp.Or(deps.Logger, zap.NewNop())
	m := &Manager{deps: deps, topics: courier.NewTopics(deps.Cluster, deps.Jobs.EnsureSource), metrics: courier.NewMetrics(deps.Metrics), changed: wake.New()}
	m.committer, m.memory = commit.New(deps.Cluster, deps.Control, deps.Jobs, m.topics.BatchBytes), courier.NewMemory(deps.Cluster)
	m.plan.Store(&Plan{})
	return m
}

// Configure puts a plan in force. Call it before the last plan's book is closed.
// When revision changes, the jobs are opened again, which ends their retries.
func (m *Manager) Configure(plan Plan, revision string) {
	plan.revision = revision
	var owned []string
	for _, route := range plan.routes {
		owned = append(owned, route.ErrorsTopic())
		m.metrics.For(route)
	}
	m.deps.Cluster.Own(feature, owned...)
	m.plan.Store(&plan)
	m.changed.Send()
}

// borrow gives a route as it is in force. The caller closes its book.
func (m *Manager) borrow(name string) (*table.Route, error) {
	for plan := m.plan.Load(); ; {
		route, err := plan.find(name)
		if err != nil || route.Book.Borrow() {
			return route, err
		}
		last := plan
		if plan = m.plan.Load(); plan == last {
			return nil, errors.New("this proxy is stopping")
		}
	}
}

// Ready keeps clients away until routes that start at the latest offsets have found those.
func (m *Manager) Ready() error {
	if routes := m.plan.Load().routes; len(routes) > 0 && !m.started.Load() {
		return fmt.Errorf("the route %s is being set up", routes[0].Name)
	}
	return nil
}

// Run keeps the jobs in step with the plan and with the sources until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	defer m.offer(nil)
	defer m.deps.Control.OnChange(func(change control.Change) {
		if change.Touches(origins().Prefix) || change.Touches(beginnings().Prefix) {
			m.changed.Send()
		}
	})()
	for ctx.Err() == nil {
		fleets, progressTopic := m.survey(ctx, m.plan.Load())
		m.offer(fleets)
		m.started.Store(true)
		m.awaitChange(ctx, fleets, progressTopic)
	}
	return nil
}

func (m *Manager) awaitChange(ctx context.Context, fleets map[string]*fleet, progressTopic kafka.Topic) {
	var again <-chan time.Time
	watch := kafka.Watch{Changed: m.changed}
	for _, f := range fleets {
		if f.trouble != nil || f.unsettled {
			again = time.After(surveyInterval)
		}
		watch.Topics = append(watch.Topics, f.source)
	}
	if len(fleets) > 0 {
		watch.Topics = append(watch.Topics, progressTopic)
		defer m.deps.Cluster.Watch(watch)()
	}
	select {
	case <-ctx.Done():
	case <-m.changed:
	case <-again:
	}
}

// survey fixes where every route starts before any has a job, since one may write to another's source.
func (m *Manager) survey(ctx context.Context, plan *Plan) (_ map[string]*fleet, progressTopic kafka.Topic) {
	if len(plan.routes) == 0 {
		return nil, progressTopic
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	progressTopic, progressErr := m.committer.ProgressTopic(ctx)
	progressTopic.Name = job.TopicSpec(m.deps.Cluster).Name
	settled := make([]bool, len(plan.routes))
	// Side by side, so that one whose source is in trouble does not use up the others' time.
	sources, failures := make([]kafka.Topic, len(plan.routes)), make([]error, len(plan.routes))
	var establishing errgroup.Group
	establishing.SetLimit(surveyWidth)
	for i, route := range plan.routes {
		establishing.Go(func() error {
			sources[i], failures[i] = m.establish(ctx, route)
			if failures[i] = cmp.Or(failures[i], progressErr); failures[i] == nil {
				settled[i], failures[i] = m.noteBeginning(ctx, route, sources[i], progressTopic)
			}
			return nil
		})
	}
	_ = establishing.Wait() // the failures are kept apart
	fleets, room := map[string]*fleet{}, maxJobs
	for i, route := range plan.routes {
		f, source, err := m.renewFleet(route, plan.revision), sources[i], failures[i]
		f.source, f.unsettled = source, !settled[i]
		if f.source.Name = route.Source; err == nil {
			f.sourceID, f.partitions = source.HexID(), len(source.Leaders)
		}
		if f.partitions > room {
			f.partitions, err = 0, fmt.Errorf("with the %d partitions of %s, the routes' sources have more than %d together", f.partitions, route.Source, maxJobs)
		}
		if err != nil && f.trouble == nil && !errors.Is(ctx.Err(), context.Canceled) {
			m.deps.Logger.Warn("a route cannot be set up", zap.String("route", route.Name), zap.Error(err))
		}
		f.trouble, fleets[route.Name], room = err, f, room-f.partitions
	}
	return fleets, progressTopic
}

func (m *Manager) offer(fleets map[string]*fleet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var specs []job.Spec
	for _, f := range fleets {
		for partition := 0; partition < f.partitions && !m.stopping; partition++ {
			specs = append(specs, m.spec(f, int32(partition)))
		}
	}
	if len(m.fleets)+len(fleets) > 0 {
		m.deps.Jobs.Configure(feature, specs)
	}
	for name, old := range m.fleets {
		if f := fleets[name]; f == nil || f.aws != old.aws {
			old.aws.Close()
		}
	}
	m.fleets = fleets
}

func (m *Manager) fleet(name string) *fleet {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fleets[name]
}

// countDriving adds to the number of jobs that are running here, and gives it.
func (m *Manager) countDriving(more int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.driving += more
	return m.driving
}

// Shutdown ends this proxy's jobs. Call it before the proxy drains, which would
// leave their transactions open.
func (m *Manager) Shutdown(ctx context.Context) error {
	m.mu.Lock()
	m.stopping = true
	m.deps.Jobs.Configure(feature, nil)
	m.mu.Unlock()
	for m.countDriving(0) > 0 {
		if !wake.Pause(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}
