package fetch

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// How a consumer's start at the beginning of a partition turned out.
const (
	outcomeCompleted   = "completed"
	outcomeAbandoned   = "abandoned"
	outcomeExpired     = "expired"
	outcomeNotReady    = "not_ready"
	outcomeTooManyPins = "too_many_pins"
)

// How a filter's rows were found.
const accessIndex, accessScan = "index", "scan"

type metrics struct {
	filteredRows *prometheus.CounterVec
	snapshots    *prometheus.CounterVec
	bytes        prometheus.Counter
	cacheHits    prometheus.Counter
	waitTimeouts prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, s *Server) metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string, value *atomic.Int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value.Load()) })
	}
	gauge("penstock_sow_pins", "Partition snapshots that consumers are reading.", &s.pins)
	gauge("penstock_sow_held_keys", "Keys that are remembered for filtered consumers.", &s.heldKeys)
	gauge("penstock_sow_unsure_readers", "Filtered consumers of a partition that may get tombstones for rows which they do not hold.", &s.unsure)
	return metrics{
		filteredRows: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_filtered_rows_total", Help: "Stored rows that were judged for filtered consumers, by how they were found.",
		}, []string{"access"}),
		snapshots: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_snapshots_total", Help: "Starts at the beginning of a table's partition, by outcome.",
		}, []string{"outcome"}),
		bytes:        counter("penstock_sow_snapshot_bytes_total", "Bytes of snapshots sent to consumers."),
		cacheHits:    counter("penstock_sow_chunk_cache_hits_total", "Snapshot chunks that were already encoded."),
		waitTimeouts: counter("penstock_sow_snapshot_wait_timeouts_total", "First fetches that stopped waiting for a table to catch up."),
	}
}

func (m metrics) count(outcome string) { m.snapshots.WithLabelValues(outcome).Inc() }
