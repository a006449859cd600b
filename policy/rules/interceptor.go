package rules

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/feature"
	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/leased"
	"penstock/internal/ruleset"
	"penstock/policy/rules/internal/inspect"
	"penstock/proxy"
)

// interceptor applies the inspections inside Produce requests.
type interceptor struct {
	cluster *kafka.Client
	logger  *zap.Logger
	checker *inspect.Checker
	metrics metrics
	gate    gate.WriteGate
	current atomic.Pointer[snapshot]
	// parked counts the requests that wait for a worker's answer.
	parked atomic.Int64
}

var _ proxy.Selective = (*interceptor)(nil)

// snapshot is one config, with what the other features' settings mean for it. It never changes.
type snapshot struct {
	settings *settings
	// claimTargets has, for a claim topic, the topic that its records are written to.
	claimTargets map[string]string
	router       ruleset.Router
	counters     map[*inspect.Inspection]*counters
}

// inspectionOf gives the topic that a write is inspected for, and its inspection or nil.
// A claim topic has its target's, or else its own. It does not allocate.
func (s *snapshot) inspectionOf(topic string) (string, *inspect.Inspection) {
	if target, claims := s.claimTargets[topic]; claims {
		if i := s.settings.inspections.For(target); i != nil {
			return target, i
		}
	}
	return topic, s.settings.inspections.For(topic)
}

func (s *snapshot) HasTopic(topic string) bool {
	_, i := s.inspectionOf(topic)
	return i != nil
}

func newInterceptor(host *feature.Host) *interceptor {
	in := &interceptor{cluster: host.Cluster, logger: host.Logger.Named("rules"), checker: inspect.NewChecker(host.Registry), metrics: newMetrics(host.Metrics)}
	in.gate.Judge = func(string) gate.Refusal { return gate.Refusal{} }
	in.current.Store(&snapshot{settings: &settings{}})
	return in
}

// configure leaves the requests that workers have to finish under the old config.
func (in *interceptor) configure(config *feature.Config) {
	s := feature.Find[*settings](config.Settings)
	in.current.Store(&snapshot{
		settings: s, counters: in.metrics.countersOf(s.inspections),
		claimTargets: feature.Find[leased.Rules](config.Settings).ClaimTargets(), router: feature.Find[ruleset.Router](config.Settings),
	})
}

func (in *interceptor) release(s *snapshot) {
	if err := s.settings.catalog.Close(); err != nil {
		in.logger.Warn("a plug-in did not close cleanly", zap.Error(err))
	}
}

// Wants asks for Produce while any topic is inspected. A parked request must come
// back even if none is any longer, or its outcomes would be taken for a later one's.
func (in *interceptor) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce && (len(in.current.Load().settings.inspections) > 0 || in.gate.Holding() || in.parked.Load() > 0) {
		return proxy.Early
	}
	return proxy.Ignore
}

func (in *interceptor) ProduceTopics([]byte) proxy.TopicSet { return in.current.Load() }

func (in *interceptor) Open(conn *proxy.Conn) proxy.Handler {
	access := gate.AccessOf(in.cluster, conn)
	return &handler{interceptor: in, conn: conn, access: access, filter: in.gate.Open(access)}
}
