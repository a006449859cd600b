package service

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const resultApplied, resultFailed = "applied", "failed"

func (s *Service) registerMetrics() {
	s.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		certificateExpiry{s, prometheus.NewDesc("penstock_certificate_expiry_timestamp_seconds",
			"When a certificate that the proxy presents expires.", []string{"setting"}, nil)},
	)
	metrics := promauto.With(s.registry)
	flag := func(name, help string, labels prometheus.Labels, holds func() bool) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 {
			if holds() {
				return 1
			}
			return 0
		})
	}
	flag("penstock_build_info", "Always 1, with the version.", prometheus.Labels{"version": s.version}, func() bool { return true })
	flag("penstock_ready", "1 while /readyz succeeds.", nil, func() bool { return s.Ready() == nil })
	flag("penstock_config_stale", "1 if the last reload failed, so that an older config is running.", nil, func() bool {
		last := s.lastReload.Load()
		return last != nil && last.Error != ""
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_read_memory_bytes", Help: "Memory of the records that tables, queues and routes have read and not yet worked off."},
		func() float64 { used, _ := s.cluster.ReadBudget(); return float64(used) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_read_memory_limit_bytes", Help: "The limit of penstock_read_memory_bytes."},
		func() float64 { _, limit := s.cluster.ReadBudget(); return float64(limit) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "penstock_under_replicated_topics", Help: "Owned topics with fewer replicas, or a lower minimum ISR, than a new one would get.",
	}, func() float64 { return float64(len(s.underReplicatedTopics())) })
	s.reloads = metrics.NewCounterVec(prometheus.CounterOpts{Name: "penstock_config_reloads_total", Help: "Reloads, by result."}, []string{"result"})
	s.reloads.WithLabelValues(resultApplied)
	s.reloads.WithLabelValues(resultFailed)
}

// certificateExpiry follows the running config through reloads.
type certificateExpiry struct {
	service *Service
	desc    *prometheus.Desc
}

func (c certificateExpiry) Describe(out chan<- *prometheus.Desc) { out <- c.desc }

func (c certificateExpiry) Collect(out chan<- prometheus.Metric) {
	for key, leaf := range c.service.config.Load().Certificates() {
		out <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, float64(leaf.NotAfter.Unix()), key)
	}
}
