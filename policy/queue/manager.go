// Package queue delivers shared and key-shared subscriptions. Each has a real
// topic whose partitions are lanes, which an ordinary group reads, and a job, its
// dispatcher, that feeds one lane for each member from the source. A commit is an
// acknowledgement. Whatever else a consumer says, any proxy appends to the
// queue's log, where the dispatcher reads it.
//
// Beneath it, dispatch makes the decisions and stored defines the formats. A
// Manager is safe for any goroutine, and a handler belongs to its connection's loop.
//
// Its exports are for Penstock's own wiring, and may change in any release.
package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/gate/fetches"
	"penstock/internal/groups"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/engine"
	"penstock/policy/subscription"
)

const feature = "queue"

// Deps is what queues are built on. Logger and Metrics may be nil.
type Deps struct {
	Cluster       *kafka.Client
	Control       *control.Log
	Jobs          *job.Runner
	Groups        *groups.Manager
	Subscriptions *subscription.Manager
	Fetches       *fetches.Editor
	Logger        *zap.Logger
	Metrics       prometheus.Registerer
}

// Manager runs the queues that the subscriptions' rules define. It is a proxy.Interceptor.
type Manager struct {
	deps    Deps
	metrics *metrics
	sender  sender
	queues  atomic.Pointer[map[string]*queue] // by group; replaced, never changed
	changed wake.Signal
	// anyPlace is true while some queue, present or former, knows its group's place better than Kafka does.
	anyPlace atomic.Bool
	// recalled has the groups of the former queues that this proxy has recalled.
	recalled sync.Map
	// started is true once the proxy has been ready.
	started atomic.Bool
	// stopping ends when the proxy drains.
	stopping context.Context
	stop     context.CancelFunc
}

// queue is one subscription with one set of settings.
type queue struct {
	*link
	rule subscription.Rule
}

// New does no I/O. Call it before the subscriptions are configured.
func New(deps Deps) *Manager {
	deps.Logger = cmp.Or(deps.Logger, zap.NewNop())
	m := &Manager{deps: deps, metrics: newMetrics(deps.Metrics), changed: wake.New(), sender: sender{cluster: deps.Cluster}}
	m.stopping, m.stop = context.WithCancel(context.Background())
	m.queues.Store(&map[string]*queue{})
	deps.Subscriptions.Follow(m.configure)
	deps.Control.OnChange(m.followOrigins)
	return m
}

func topicsOf(c *kafka.Client, source, queueTopic string) engine.Topics {
	return engine.Topics{
		Source: source, Queue: queueTopic, Dead: subscription.Queue{QueueTopic: queueTopic}.DeadLetterTopic(),
		Log: c.Name("queue-log." + queueTopic), Keys: c.Name("queue-keys." + queueTopic),
	}
}

func (m *Manager) configure(rules subscription.Config) {
	before, queues := *m.queues.Load(), map[string]*queue{}
	var owned []string
	var jobs []job.Spec
	for _, rule := range rules {
		if !rule.Type.IsQueue() {
			continue
		}
		group, topics := string(rule.Group), topicsOf(m.deps.Cluster, rule.Source, rule.QueueTopic)
		q := &queue{rule: rule}
		if old := before[group]; old != nil && old.Topics == topics {
			q.link = old.link
		} else {
			q.link = newLink(m, group, topics)
		}
		m.metrics.count(group, nil)
		queues[group], owned, jobs = q, append(owned, rule.Writes()...), append(jobs, q.spec())
	}
	if len(before)+len(queues) == 0 {
		return
	}
	m.deps.Cluster.Own(feature, owned...)
	m.deps.Fetches.Register(feature, owned...)
	m.deps.Jobs.Configure(feature, jobs)
	m.queues.Store(&queues)
	for group := range queues {
		m.recalled.Delete(group)
	}
	m.changed.Send()
}

func (m *Manager) find(group string) *queue { return (*m.queues.Load())[group] }

func (m *Manager) need(group string) (*queue, error) {
	if q := m.find(group); q != nil {
		return q, nil
	}
	return nil, groups.Refuse(groups.Conflict, "the group %q is not a shared or key_shared subscription", group)
}

// Drain ends the batches that are being filled for consumers over HTTP.
func (m *Manager) Drain() { m.stop() }

// Run sets up each queue and watches over it until ctx ends. The job runner
// hands over the dispatchers.
func (m *Manager) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { m.keepPlaces(ctx) })
	ends := map[*link]context.CancelFunc{}
	for {
		wanted := slices.Collect(maps.Values(*m.queues.Load()))
		for l, end := range ends {
			if !slices.ContainsFunc(wanted, func(q *queue) bool { return q.link == l }) {
				end()
				delete(ends, l)
			}
		}
		for _, q := range wanted {
			if ends[q.link] == nil {
				alive, end := context.WithCancel(ctx)
				ends[q.link] = end
				running.Go(func() { m.watch(alive, q.link) })
			}
		}
		select {
		case <-m.changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Needs lists the rights that the proxy's own identity needs for the queues of a config.
func Needs(rules subscription.Config, c *kafka.Client) (needs []kafka.ACL) {
	for _, rule := range rules {
		if !rule.Type.IsQueue() {
			continue
		}
		topics := topicsOf(c, rule.Source, rule.QueueTopic)
		needs = slices.Concat(needs, kafka.OwnedTopicACLs(topics.Keys), kafka.GroupACLs(string(rule.Group), kmsg.ACLOperationRead),
			kafka.TopicACLs(topics.Source, kmsg.ACLOperationCreate, kmsg.ACLOperationRead, kmsg.ACLOperationDescribeConfigs))
		for _, trimmed := range []string{topics.Queue, topics.Dead, topics.Log} {
			needs = slices.Concat(needs, kafka.OwnedTopicACLs(trimmed), kafka.TopicACLs(trimmed, kmsg.ACLOperationDelete))
		}
	}
	return needs
}
