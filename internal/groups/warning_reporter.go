package groups

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
)

// WarningReporter shows retention warnings in the log and the metrics.
type WarningReporter struct {
	logger     *zap.Logger
	partitions *prometheus.GaugeVec

	mu       sync.Mutex
	reported map[string]map[Warning]bool // by group, without their messages
}

// NewWarningReporter registers the metric.
func NewWarningReporter(logger *zap.Logger, metrics prometheus.Registerer) *WarningReporter {
	return &WarningReporter{logger: logger, reported: map[string]map[Warning]bool{}, partitions: promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
		Name: "penstock_group_retention_warnings",
		Help: "Partitions in which retention is about to take, or has taken, records that a binding or a queue has not read.",
	}, []string{"group", "risk"})}
}

// Report replaces a group's warnings. Each is logged once, for as long as it lasts.
func (r *WarningReporter) Report(group string, warnings []Warning) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reported, counts := map[Warning]bool{}, map[Risk]float64{AtRisk: 0, Overtaken: 0}
	for _, w := range warnings {
		message := "retention is about to take records that a group has not read"
		if w.Risk == Overtaken {
			message = "retention took records that a group had not read"
		}
		key := Warning{Risk: w.Risk, Topic: w.Topic, Partition: w.Partition}
		if reported[key] = true; !r.reported[group][key] {
			r.logger.Warn(message, zap.String("group", group), zap.String("topic", w.Topic), zap.Int32("partition", w.Partition), zap.String("detail", w.Message))
		}
		counts[w.Risk]++
	}
	r.reported[group] = reported
	for risk, count := range counts {
		r.partitions.WithLabelValues(group, string(risk)).Set(count)
	}
}

// Forget drops a group that is no longer watched.
func (r *WarningReporter) Forget(group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.reported, group)
	r.partitions.DeletePartialMatch(prometheus.Labels{"group": group})
}
