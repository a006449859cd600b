// Package claim serves claim topics, with two interceptors around the admission's. The
// assigner leases a partition of the target and readdresses the request to it, so that the
// admission judges and stamps an ordinary write. The sender then takes that write out and
// relays it, since the client's connection leads to the claim topic's leader.
//
// An assigner and a sender belong to their connection's loop. Any goroutine may use the Manager.
package claim

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/wake"
	"penstock/policy/lease/internal/hold"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/waitlist"
)

const (
	sweepInterval = time.Second
	// A claim topic that was deleted behind the proxy's back is made again.
	checkInterval = 30 * time.Second
)

// Manager is one proxy's side of all claim topics.
type Manager struct {
	cluster      *kafka.Client
	log          *control.Log
	leases       *leasing.Manager
	report       *reporter
	places       waitlist.Places
	reconfigured wake.Signal
	// users counts the connections that have used a claim topic. They have to be
	// seen through even if the last rule goes.
	users atomic.Int64
}

// New does no I/O.
func New(cluster *kafka.Client, log *control.Log, leases *leasing.Manager, logger *zap.Logger, metrics prometheus.Registerer) *Manager {
	m := &Manager{cluster: cluster, log: log, leases: leases, reconfigured: wake.New()}
	m.report = newReporter(logger, metrics, m.places.Count)
	return m
}

// Reconfigured follows a change of the leases' rules.
func (m *Manager) Reconfigured() {
	m.cluster.Preserve("lease", slices.Collect(maps.Keys(m.leases.Rules().ByClaimTopic))...)
	m.reconfigured.Send()
}

// rule returns a claim topic's rule, or nil for any other topic.
func (m *Manager) rule(topic string) *rules.Rule { return m.leases.Rules().ByClaimTopic[topic] }

// Run creates the claim topics and clears their lines of producers that have gone, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var due time.Time
	for {
		if !time.Now().Before(due) {
			due = time.Now().Add(m.ensureTopics(ctx))
		}
		if self, ok := m.log.Self(); ok {
			if command := m.places.Sweep(m.log.State(), self, time.Now()); len(command.Delete) > 0 {
				_, _ = m.log.Apply(ctx, command) // the next round finds what is left
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-m.reconfigured:
			due = time.Time{}
		case <-time.After(sweepInterval):
		}
	}
}

// ensureTopics returns how soon it should be called again.
func (m *Manager) ensureTopics(ctx context.Context) time.Duration {
	next := checkInterval
	for topic := range m.leases.Rules().ByClaimTopic {
		attempt, cancel := context.WithTimeout(ctx, hold.QuestionTimeout)
		_, err := m.cluster.EnsureTopic(attempt, TopicSpec(topic))
		cancel()
		if err != nil && ctx.Err() == nil {
			next = sweepInterval
			m.report.unusable(topic, err)
		}
	}
	return next
}

// TopicSpec has the broker itself turn down records that get around the
// proxy. The size limit just fits a transaction marker, which a coordinator must
// always be able to write; compaction then refuses small records that have no key.
// No topic that is in use has that limit, so none is taken over by mistake.
func TopicSpec(name string) kafka.TopicSpec {
	return kafka.TopicSpec{
		Name: name, Partitions: 1,
		Require: map[string]string{"max.message.bytes": "78"}, Prefer: map[string]string{"cleanup.policy": "compact"},
	}
}
