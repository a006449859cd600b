package queue

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/internal/groups/registry"
	"penstock/policy/queue/internal/engine"
)

type metrics struct {
	backlog, inFlight, retrying, deadLetters, oldestAge *prometheus.GaugeVec
	outcomes                                            *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	gauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"group"})
	}
	return &metrics{
		backlog:     gauge("penstock_queue_backlog", "Source offsets that a queue has not sent yet."),
		inFlight:    gauge("penstock_queue_in_flight", "Records that consumers hold."),
		retrying:    gauge("penstock_queue_retrying", "Records that wait to be delivered again."),
		deadLetters: gauge("penstock_queue_dead_letters", "Dead letters that have not been taken out."),
		oldestAge:   gauge("penstock_queue_oldest_age_seconds", "Age of the oldest unfinished record, by its timestamp."),
		outcomes: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_queue_deliveries_total", Help: "Deliveries that have ended under this proxy's dispatchers, by outcome.",
		}, []string{"group", "outcome"}),
	}
}

func (m *metrics) gauges(f registry.Backlog) map[*prometheus.GaugeVec]float64 {
	return map[*prometheus.GaugeVec]float64{
		m.backlog: float64(f.Unsent), m.inFlight: float64(f.InFlight), m.retrying: float64(f.Retrying),
		m.deadLetters: float64(f.DeadLetters), m.oldestAge: f.OldestAge,
	}
}

func (m *metrics) show(group string, backlog registry.Backlog) {
	for gauge, value := range m.gauges(backlog) {
		gauge.WithLabelValues(group).Set(value)
	}
}

func (m *metrics) hide(group string) {
	for gauge := range m.gauges(registry.Backlog{}) {
		gauge.DeleteLabelValues(group)
	}
}

func (m *metrics) forget(group string) {
	m.hide(group)
	m.outcomes.DeletePartialMatch(prometheus.Labels{"group": group})
}

func (m *metrics) count(group string, outcomes map[engine.Outcome]int) {
	for _, outcome := range []engine.Outcome{engine.Acked, engine.Retried, engine.Moved, engine.DeadLettered} {
		m.outcomes.WithLabelValues(group, string(outcome)).Add(float64(outcomes[outcome]))
	}
}
