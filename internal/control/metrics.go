package control

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	commands                                      *prometheus.CounterVec
	latency                                       prometheus.Histogram
	expiries, snapshots, loads, refusals, foreign prometheus.Counter
}

func newMetrics(l *Log) metrics {
	const prefix = "penstock_control_"
	factory := promauto.With(l.config.Metrics)
	gauge := func(name, help string, value func() int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 { return float64(value()) })
	}
	flag := func(name, help string, value func() bool) {
		gauge(name, help, func() int64 {
			if value() {
				return 1
			}
			return 0
		})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	flag("ready", "1 if the proxy can decide its policies, or has none.", func() bool { return l.Ready() == nil })
	flag("policies_differ", "1 if a live proxy has other policies than this one.", func() bool { return l.rollout.Load().differ })
	gauge("proxies", "Live members of the control log.", func() int64 { return int64(len(l.rollout.Load().live)) })
	gauge("entries", "Keys in the control log's state.", func() int64 { return int64(l.State().Len()) })
	gauge("offset", "How far the control log has been read.", func() int64 { return l.State().Next() })
	flag("misconfigured", "1 if the control topic has settings that would lose its records, and the proxy cannot set them back.", func() bool { return l.settingsProblem() != nil })
	m := metrics{
		commands: factory.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "commands_total", Help: "Commands of this proxy, by result.",
		}, []string{"result"}),
		latency: factory.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "command_duration_seconds", Help: "Time from submitting a command to reading it back.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		expiries:  counter("expiries_total", "Silent proxies that this one expired."),
		snapshots: counter("snapshots_total", "Snapshots that this proxy wrote."),
		loads:     counter("loads_total", "Times that the control log was loaded from its start."),
		refusals:  counter("rollout_refusals_total", "Refusals because a live proxy has a policy that this one lacks."),
		foreign:   counter("foreign_records_total", "Records in the control topic that were ignored as no part of this log."),
	}
	for _, result := range []string{"won", "lost", "unavailable", "unknown"} {
		m.commands.WithLabelValues(result)
	}
	return m
}

func (m metrics) countCommand(result Result, err error, took time.Duration) {
	label := "lost"
	switch {
	case errors.Is(err, errUnknownOutcome):
		label = "unknown"
	case err != nil:
		label = "unavailable"
	case result.Won:
		label = "won"
	}
	m.commands.WithLabelValues(label).Inc()
	if err == nil {
		m.latency.Observe(took.Seconds())
	}
}
