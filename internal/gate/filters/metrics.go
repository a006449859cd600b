package filters

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/internal/setting"
)

// What became of a record.
const (
	resultShown = iota
	resultHidden
	resultWithheld
	results
)

type metrics struct {
	records                     *prometheus.CounterVec
	refusals, delays, sharedUse prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		records: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "penstock_filter_records_total", Help: "Records that were judged for readers, by the entry's topic pattern and the result.",
		}, []string{"rule", "result"}),
		refusals:  counter("penstock_filter_refusals_total", "Fetches of a partition that were refused because of a filter."),
		delays:    counter("penstock_filter_delays_total", "Fetches of a partition that were answered empty, since it could not be filtered just then."),
		sharedUse: counter("penstock_filter_cache_hits_total", "Runs of batches that had been judged for another reader."),
	}
}

// counters are one entry's series, so that a record looks up no label.
type counters [results]prometheus.Counter

func (m metrics) countersOf(rule setting.Pattern) (c counters) {
	for at, result := range [results]string{resultShown: "shown", resultHidden: "hidden", resultWithheld: "withheld"} {
		c[at] = m.records.WithLabelValues(string(rule), result)
	}
	return c
}

// add clears the counts.
func (c *counters) add(counts *[results]int) {
	for at, count := range counts {
		if count > 0 {
			c[at].Add(float64(count))
		}
	}
	clear(counts[:])
}
