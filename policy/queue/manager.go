package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"penstock/feature"
	"penstock/internal/control"
	"penstock/internal/groups"
	"penstock/internal/groups/catalog"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/job"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/client"
	"penstock/policy/queue/internal/dispatcher"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/position"
	"penstock/policy/queue/internal/stored"
)

const owner = "queue"

// manager runs the queues that the rules in force define. It is a proxy.Interceptor.
type manager struct {
	host      *feature.Host
	logger    *zap.Logger
	shared    *registry.Registry
	metrics   *metrics
	clients   *client.Factory
	lifecycle *lifecycle.Service
	positions *position.Service

	queues  atomic.Pointer[map[string]*queue] // by group; replaced, never changed
	changed wake.Signal
	// anyPending is true while some queue, present or former, knows its group's position better than Kafka does.
	anyPending atomic.Bool
	// started is true once the proxy has been ready.
	started atomic.Bool
	// draining ends when drain is called.
	draining context.Context
	drain    context.CancelFunc
}

// queue is one subscription with one set of settings. Its client outlasts a change of those.
type queue struct {
	stored.Topics
	group  string
	rule   subscriptions.Rule
	client *client.Client
}

// newManager must come before the catalog is configured.
func newManager(host *feature.Host, shared *registry.Registry) *manager {
	m := &manager{
		host: host, logger: host.Logger.Named("queue"), shared: shared, metrics: newMetrics(host.Metrics), changed: wake.New(),
		clients:   &client.Factory{Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs},
		lifecycle: &lifecycle.Service{Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs, Bindings: shared.Bindings},
	}
	m.positions = &position.Service{
		Cluster: host.Cluster, Control: host.Control, Jobs: host.Jobs, Logger: m.logger, Lifecycle: m.lifecycle, Clients: m.clients,
		Find: func(group string) *client.Client {
			c, _ := m.clientOf(group)
			return c
		},
	}
	m.draining, m.drain = context.WithCancel(context.Background())
	m.queues.Store(&map[string]*queue{})
	m.shared.Catalog.ValidateQueue = validateQueue
	m.shared.Catalog.Follow(func(now *catalog.Snapshot) { m.configure(now.Rules.Queues()) })
	host.Control.OnChange(func(change control.Change) {
		if change.Touches(lifecycle.Creations().Prefix) {
			m.anyPending.Store(slices.ContainsFunc(lifecycle.Creations().Names(change.State), func(group string) bool { return lifecycle.Pending(change.State, group) != nil }))
		}
	})
	return m
}

func (m *manager) configure(rules subscriptions.Config) {
	m.host.Copies.Register("queues", copiesOf(rules, m.host.Cluster)) // before anything is written to them
	m.host.Filters.SetQueues(queueTopics(rules))
	before, queues := *m.queues.Load(), map[string]*queue{}
	if len(before)+len(rules) == 0 {
		return
	}
	var owned []string
	var jobs []job.Spec
	for _, rule := range rules {
		group := string(rule.Group)
		c := m.clients.New(group, rule.Source, rule.QueueTopic)
		if old := before[group]; old != nil && old.Topics == c.Topics {
			c = old.client
		}
		q := &queue{Topics: c.Topics, group: group, rule: rule, client: c}
		m.metrics.count(group, nil)
		queues[group], owned, jobs = q, append(owned, outputs(rule)...), append(jobs, m.jobOf(q))
	}
	m.host.Cluster.Own(owner, owned...)
	m.host.Fetches.Register(owner, owned...)
	m.host.Jobs.Configure(owner, jobs)
	m.queues.Store(&queues)
	for group := range queues {
		m.positions.Recalled.Delete(group)
	}
	m.changed.Send()
}

func (m *manager) jobOf(q *queue) job.Spec {
	settings, _ := q.rule.MarshalJSON() // it holds only text and numbers
	return job.Spec{
		Name: q.Job(), Settings: string(settings), Sources: []job.Source{{Topic: setting.Pattern(q.Source)}}, Output: q.Queue,
		OtherOutputs: []string{q.Dead, q.Log, q.Keys},
		Prepare:      func(ctx context.Context) error { return m.lifecycle.Create(ctx, q.rule) },
		Drive: func(ctx context.Context, session *job.Session) error {
			defer func() {
				if m.find(q.group) == nil {
					m.metrics.forget(q.group) // the last count may have come after the watch ended
				}
			}()
			return dispatcher.Run(ctx, session, dispatcher.Config{
				Cluster: m.host.Cluster, Control: m.host.Control, Logger: m.logger, Client: q.client, Rule: q.rule,
				Count: func(outcomes map[engine.Outcome]int) { m.metrics.count(q.group, outcomes) },
			})
		},
	}
}

func (m *manager) find(group string) *queue { return (*m.queues.Load())[group] }

func (m *manager) clientOf(group string) (*client.Client, error) {
	if q := m.find(group); q != nil {
		return q.client, nil
	}
	return nil, groups.Refuse(groups.Conflict, "the group %q is not a shared or key_shared subscription", group)
}

// run sets up each queue and watches over it until ctx ends. The job runner
// hands over the dispatchers.
func (m *manager) run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { m.positions.Run(ctx) })
	ends := map[*client.Client]context.CancelFunc{}
	for {
		wanted := slices.Collect(maps.Values(*m.queues.Load()))
		for l, end := range ends {
			if !slices.ContainsFunc(wanted, func(q *queue) bool { return q.client == l }) {
				end()
				delete(ends, l)
			}
		}
		for _, q := range wanted {
			if ends[q.client] == nil {
				alive, end := context.WithCancel(ctx)
				ends[q.client] = end
				running.Go(func() { m.watch(alive, q.client) })
			}
		}
		select {
		case <-m.changed:
		case <-ctx.Done():
			return nil
		}
	}
}
