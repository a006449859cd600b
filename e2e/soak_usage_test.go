//go:build kafka && long && soak

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/harness"
)

// soakGauge is something that a leak would use up, and the most that it may grow by from a run's first third to its last.
type soakGauge struct {
	name, metric string
	unit, growth float64
}

func soakGauges() []soakGauge {
	return []soakGauge{
		{"goroutines", "go_goroutines", 1, 1.25},
		{"descriptors", "process_open_fds", 1, 1.25},
		// The collector's goal follows the live heap, whatever the garbage at the moment.
		{"heap goal, MiB", "go_memstats_next_gc_bytes", 1 << 20, 1.5},
		{"resident, MiB", "process_resident_memory_bytes", 1 << 20, 1.5},
	}
}

// usageLog has a sample after each round, by gauge.
type usageLog map[soakGauge]usageSeries

// usageSeries is judged by its sum over the proxies, since jobs and connections move between them.
type usageSeries struct{ sum, elder []float64 }

// sample gives a line for the test's log.
func (u usageLog) sample(proxies []*harness.Proxy) string {
	var figures []string
	for _, g := range soakGauges() {
		series, sum := u[g], 0.0
		for i, p := range proxies {
			value := p.Metric(g.metric) / g.unit
			if sum += value; i == elder {
				series.elder = append(series.elder, value)
			}
		}
		series.sum = append(series.sum, sum)
		u[g], figures = series, append(figures, fmt.Sprintf("%s: %.0f", g.name, sum))
	}
	return strings.Join(figures, "; ")
}

func (u usageLog) expectFlat(t *testing.T) {
	if len(u) < len(soakGauges()) {
		t.Error("no round ended, so there is no sample")
		return
	}
	t.Log("medians of the run's thirds:")
	for _, g := range soakGauges() {
		sum := mediansOfThirds(u[g].sum)
		t.Logf("%15s: all proxies %4.0f, the one that is never killed %4.0f", g.name, sum, mediansOfThirds(u[g].elder))
		if sum[0] == 0 || sum[2] > g.growth*sum[0] {
			t.Errorf("%s did not end within %v times their start: %.0f", g.name, g.growth, u[g].sum)
		}
	}
}

func mediansOfThirds(samples []float64) (medians [3]float64) {
	size := (len(samples) + 2) / 3
	for i := range medians {
		third := slices.Sorted(slices.Values(samples[i*(len(samples)-size)/2:][:size]))
		medians[i] = third[size/2]
	}
	return medians
}
