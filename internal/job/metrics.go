package job

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	owned                    prometheus.Gauge
	records, failures, skips *prometheus.CounterVec
	// jobs has those that have series. It belongs to the goroutine of Run.
	jobs map[string]bool
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: "penstock_job_" + name, Help: help}, []string{"name"})
	}
	return metrics{
		owned:    factory.NewGauge(prometheus.GaugeOpts{Name: "penstock_jobs_owned", Help: "Jobs that this proxy owns."}),
		records:  counter("records_total", "Source records whose output was written."),
		failures: counter("failures_total", "Runs of a job that ended in an error."),
		skips:    counter("skipped_offsets_total", "Source offsets that Kafka had deleted before the job read them."),
		jobs:     map[string]bool{},
	}
}

// setJobs gives each configured job its series at 0, so that an alert sees their first rise.
// It deletes those of the other jobs, which have stopped, and names them.
func (m metrics) setJobs(specs map[string]Spec) (removed []string) {
	counters := []*prometheus.CounterVec{m.records, m.failures, m.skips}
	for job := range specs {
		if !m.jobs[job] {
			for _, counter := range counters {
				counter.WithLabelValues(job)
			}
			m.jobs[job] = true
		}
	}
	for job := range m.jobs {
		if _, kept := specs[job]; !kept {
			for _, counter := range counters {
				counter.DeleteLabelValues(job)
			}
			delete(m.jobs, job)
			removed = append(removed, job)
		}
	}
	return removed
}
