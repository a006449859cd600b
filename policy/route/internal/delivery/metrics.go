package delivery

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/policy/route/internal/routing"
)

// Metrics are those of all routes, or after For of one.
type Metrics struct {
	routed, unrouted, failures, skips *prometheus.CounterVec
	lag                               *prometheus.GaugeVec
	skipped                           prometheus.Counter
}

// NewMetrics takes a registerer that may be nil.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"route"}, labels...))
	}
	return &Metrics{
		routed:   counter("penstock_route_records_total", "Records that this proxy routed, by the rule that took them.", "rule"),
		unrouted: counter("penstock_route_unrouted_records_total", "Records that reached no destination, by their fate.", "fate"),
		failures: counter("penstock_route_failures_total", "Failures of a record or of a sink, retried or not.", "kind"),
		skips:    counter("penstock_route_skipped_offsets_total", "Source offsets that Kafka had deleted before the route sent them."),
		lag: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "penstock_route_lag", Help: "Offsets that are yet to be routed, in the source partitions that this proxy has.",
		}, []string{"route", "partition"}),
	}
}

// For starts a route's series at zero.
func (m *Metrics) For(route *routing.Route) *Metrics {
	labels := prometheus.Labels{"route": route.Name}
	own := &Metrics{
		routed: m.routed.MustCurryWith(labels), unrouted: m.unrouted.MustCurryWith(labels), failures: m.failures.MustCurryWith(labels),
		lag: m.lag.MustCurryWith(labels), skipped: m.skips.With(labels),
	}
	own.count(Counts{}, Progress{}.withRulesOf(route).Counts)
	own.failures.WithLabelValues(recordFailure)
	own.failures.WithLabelValues(sinkFailure)
	return own
}

const recordFailure, sinkFailure = "record", "sink"

func (m *Metrics) count(before, after Counts) {
	for rule, count := range after.Routed {
		m.routed.WithLabelValues(rule).Add(float64(count - before.Routed[rule]))
	}
	m.unrouted.WithLabelValues("unmatched").Add(float64(after.Unmatched - before.Unmatched))
	m.unrouted.WithLabelValues("discarded").Add(float64(after.Discarded - before.Discarded))
	m.unrouted.WithLabelValues("ignored").Add(float64(after.Ignored - before.Ignored))
	m.unrouted.WithLabelValues("rolled_back").Add(float64(after.RolledBack - before.RolledBack))
}

func (m *Metrics) setLag(partition int32, lag int64) {
	m.lag.WithLabelValues(fmt.Sprint(partition)).Set(float64(lag))
}

func (m *Metrics) forgetLag(partition int32) { m.lag.DeleteLabelValues(fmt.Sprint(partition)) }
