package subscription

import (
	"cmp"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/report"
)

// The values of the outcome label.
const (
	admitted    = "admitted"
	refused     = "refused"
	wouldRefuse = "would_refuse"
	deferred    = "deferred"
	undecided   = "undecided"
)

// metrics counts joins, and logs their outcomes.
type metrics struct {
	logger *report.Logger
	joins  *prometheus.CounterVec
	// counters has the series of joins that the rules in force have. It is replaced, never changed.
	counters atomic.Pointer[map[series]prometheus.Counter]
	held     prometheus.Gauge
}

type series struct{ rule, outcome string }

func newMetrics(registerer prometheus.Registerer, logger *report.Logger, members func() float64) *metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_subscription_members",
		Help: "Members of governed groups that are connected to this proxy.",
	}, members)
	m := &metrics{
		logger: logger,
		joins: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_subscription_joins_total",
			Help: "Joins to governed groups, by the rule's group pattern and what became of them.",
		}, []string{"rule", "outcome"}),
		held: factory.NewGauge(prometheus.GaugeOpts{
			Name: "penstock_subscription_joins_waiting",
			Help: "Joins that await a decision.",
		}),
	}
	m.counters.Store(&map[series]prometheus.Counter{})
	return m
}

// configure starts each series at zero, so that an alert sees its first rise, and
// deletes those of rules that have gone.
func (m *metrics) configure(config subscriptions.Config) {
	counters := map[series]prometheus.Counter{}
	for _, rule := range config {
		if rule.IsQueue() {
			continue
		}
		for _, outcome := range []string{admitted, refused, wouldRefuse, deferred, undecided} {
			counters[series{string(rule.Group), outcome}] = m.joins.WithLabelValues(string(rule.Group), outcome)
		}
	}
	for old := range *m.counters.Swap(&counters) {
		if counters[old] == nil {
			m.joins.DeleteLabelValues(old.rule, old.outcome)
		}
	}
}

// join counts a finished attempt, and logs it unless it repeats the last one
// that was logged for its connection.
func (m *metrics) join(a *attempt, logged *string) {
	if a.admitted() && a.asksForID {
		return // The same join comes again, with its id.
	}
	fields := []zap.Field{zap.String("group", a.group), zap.Object("consumer", report.Member(a.joiner.Member))}
	blocker := zap.Object("member", report.Member(a.decision.Blocker))
	outcome, level, message := admitted, zap.InfoLevel, "admitted a consumer to a group"
	switch {
	case a.err != nil:
		outcome, level, message = undecided, zap.WarnLevel, "cannot decide on a join to a group"
		fields = append(fields, zap.Error(a.err))
	case a.decision.Outcome == membership.Wait:
		outcome, message = deferred, "a consumer is waiting for the broker to drop a silent member"
		fields = append(fields, blocker)
	case a.decision.Outcome == membership.Mismatch:
		outcome, level, message = refused, zap.WarnLevel, "refused a consumer whose group protocol is not that of its failover group"
		fields = append(fields, blocker)
	case a.decision.Outcome == membership.Refuse && a.rule.Enforced():
		outcome, level, message = refused, zap.WarnLevel, "refused a second member of an exclusive group"
		fields = append(fields, blocker)
	case a.decision.Outcome == membership.Refuse:
		outcome, level, message = wouldRefuse, zap.WarnLevel, "would refuse a second member of an exclusive group"
		fields = append(fields, blocker)
	}
	// The rule may have gone while the join was decided.
	if counter := (*m.counters.Load())[series{string(a.rule.Group), outcome}]; counter != nil {
		counter.Inc()
	}
	if line := outcome + " " + cmp.Or(a.decision.Blocker.ID, a.joiner.ID); line != *logged && m.logger.Write(level, message, fields...) {
		*logged = line
	}
}
