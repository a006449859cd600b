package tableset

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/sow/internal/maintain/worker"
)

// counters has the metrics that maintainers count, by table.
type counters struct{ rejected, outdated, ties, unmatched *prometheus.CounterVec }

func newCounters(registry prometheus.Registerer) counters {
	byTable := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"table"})
	}
	return counters{
		rejected:  byTable("penstock_sow_rejected_records_total", "Source records that this proxy sent to a table's errors topic."),
		outdated:  byTable("penstock_sow_outdated_records_total", "Source records that this proxy ignored for a lower version or an earlier timestamp."),
		ties:      byTable("penstock_sow_ties_total", "Source records that lost to one with the same key and timestamp in another partition."),
		unmatched: byTable("penstock_sow_unmatched_tombstones_total", "Deletes in a table's source that found no row."),
	}
}

func (c counters) of(table string) worker.Metrics {
	return worker.Metrics{
		Rejected: c.rejected.WithLabelValues(table), Outdated: c.outdated.WithLabelValues(table),
		Ties: c.ties.WithLabelValues(table), Unmatched: c.unmatched.WithLabelValues(table),
	}
}

func (c counters) forget(table string) {
	for _, counter := range []*prometheus.CounterVec{c.rejected, c.outdated, c.ties, c.unmatched} {
		counter.DeleteLabelValues(table)
	}
}
