package rules

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/policy/rules/internal/inspect"
)

type metrics struct{ records, refusals *prometheus.CounterVec }

func newMetrics(registerer prometheus.Registerer) metrics {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"rule", label})
	}
	return metrics{
		records:  counter("penstock_inspect_records_total", "Records that were judged, by the entry's topic pattern and the result.", "result"),
		refusals: counter("penstock_inspect_refusals_total", "Batches that were refused, or would have been, by the entry's topic pattern.", "outcome"),
	}
}

// counters are one inspection's series, so that a request looks up no label.
type counters struct {
	records  [inspect.Results]prometheus.Counter
	refusals prometheus.Counter
}

func (m metrics) countersOf(inspections inspect.List) map[*inspect.Inspection]*counters {
	all := map[*inspect.Inspection]*counters{}
	for _, i := range inspections {
		outcome := "would_refuse"
		if i.Enforce {
			outcome = "refused"
		}
		all[i] = &counters{refusals: m.refusals.WithLabelValues(string(i.Topic), outcome)}
		for at, result := range [inspect.Results]string{inspect.Hits: "hit", inspect.Misses: "miss", inspect.Failures: "error", inspect.Exempt: "exempt"} {
			all[i].records[at] = m.records.WithLabelValues(string(i.Topic), result)
		}
	}
	return all
}

func (c *counters) count(o *inspect.Outcome) {
	for at, count := range o.Counts {
		if count > 0 {
			c.records[at].Add(float64(count))
		}
	}
	if o.Refusal.Code != 0 {
		c.refusals.Inc()
	}
}
