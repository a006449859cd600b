package sow

import (
	"github.com/prometheus/client_golang/prometheus"

	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/maintain/worker"
)

// metrics reads the tables' gauges when they are scraped, so that a table that
// is removed leaves no series behind.
type metrics struct {
	list                                func() []Status
	state, rows, bytes, limit           *prometheus.Desc
	rejected, outdated, ties, unmatched *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer, list func() []Status, budget *index.Budget) metrics {
	byTable := []string{"table"}
	m := metrics{
		list:  list,
		state: prometheus.NewDesc("penstock_sow_state", "1 for the state that a table is in.", []string{"table", "state"}, nil),
		rows:  prometheus.NewDesc("penstock_sow_rows", "Rows in a table's index.", byTable, nil),
		bytes: prometheus.NewDesc("penstock_sow_memory_bytes", "Memory that a table's rows take.", byTable, nil),
		limit: prometheus.NewDesc("penstock_sow_memory_limit_bytes", "The memory at which a table stops.", byTable, nil),
		rejected: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_rejected_records_total", Help: "Source records that this proxy sent to a table's errors topic.",
		}, byTable),
		outdated: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_outdated_records_total", Help: "Source records that this proxy ignored for a lower version or an earlier timestamp.",
		}, byTable),
		ties: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_ties_total", Help: "Source records that lost to one with the same key and timestamp in another partition.",
		}, byTable),
		unmatched: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_unmatched_tombstones_total", Help: "Deletes in a table's source that found no row.",
		}, byTable),
	}
	total := func(name, help string, bytes func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(bytes()) })
	}
	if registry != nil {
		registry.MustRegister(m, m.rejected, m.outdated, m.ties, m.unmatched,
			total("penstock_sow_total_memory_bytes", "Memory that all tables and their maintainers take.", budget.Used),
			total("penstock_sow_total_memory_limit_bytes", "The memory at which a table that grows stops.", budget.Limit))
	}
	return m
}

func (m metrics) of(table string) worker.Metrics {
	return worker.Metrics{
		Rejected: m.rejected.WithLabelValues(table), Outdated: m.outdated.WithLabelValues(table),
		Ties: m.ties.WithLabelValues(table), Unmatched: m.unmatched.WithLabelValues(table),
	}
}

func (m metrics) forget(table string) {
	for _, counters := range []*prometheus.CounterVec{m.rejected, m.outdated, m.ties, m.unmatched} {
		counters.DeleteLabelValues(table)
	}
}

func (m metrics) Describe(out chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{m.state, m.rows, m.bytes, m.limit} {
		out <- description
	}
}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	for _, status := range m.list() {
		for _, state := range []indexer.State{indexer.Loading, indexer.Ready, indexer.Blocked, indexer.Stopped, notHeld} {
			var value int64
			if string(state) == status.State {
				value = 1
			}
			gauge(m.state, value, status.Name, string(state))
		}
		gauge(m.rows, int64(status.Rows), status.Name)
		gauge(m.bytes, status.MemoryBytes, status.Name)
		gauge(m.limit, status.MaxMemoryBytes, status.Name)
	}
}
