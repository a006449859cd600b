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

type metrics struct {
	snapshots    *prometheus.CounterVec
	bytes        prometheus.Counter
	cacheHits    prometheus.Counter
	waitTimeouts prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, pins *atomic.Int64) metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_sow_pins", Help: "Partition snapshots that consumers are reading.",
	}, func() float64 { return float64(pins.Load()) })
	return metrics{
		snapshots: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_sow_snapshots_total", Help: "Starts at the beginning of a table's partition, by outcome.",
		}, []string{"outcome"}),
		bytes:        counter("penstock_sow_snapshot_bytes_total", "Bytes of snapshots sent to consumers."),
		cacheHits:    counter("penstock_sow_chunk_cache_hits_total", "Snapshot chunks that were already encoded."),
		waitTimeouts: counter("penstock_sow_snapshot_wait_timeouts_total", "First fetches that stopped waiting for a table to catch up."),
	}
}

func (m metrics) count(outcome string) { m.snapshots.WithLabelValues(outcome).Inc() }
