//go:build linux

package main

import "penstock/bench/internal/figure"

// sample is one trial in one round.
type sample struct {
	Protocol string `json:"protocol,omitempty"` // the API and its version, and TLS if there is any

	Seconds      float64 `json:"seconds"`
	Requests     int64   `json:"requests"`
	Bytes        int64   `json:"bytes"`
	CPUNanos     int64   `json:"proxy_cpu_ns"`
	LoadCPUNanos int64   `json:"load_cpu_ns"` // of the generator and the sink
	MedianMicros float64 `json:"median_latency_us"`
	Allocations  float64 `json:"allocations"`

	ResidentBytes float64 `json:"resident_bytes_per_connection,omitempty"`
	HeapBytes     float64 `json:"heap_bytes_per_connection,omitempty"`
}

func (s sample) cpuMicrosPerRequest() float64 { return float64(s.CPUNanos) / 1e3 / float64(s.Requests) }
func (s sample) cpuMillisPerGiB() float64 {
	return float64(s.CPUNanos) / 1e6 / (float64(s.Bytes) / (1 << 30))
}
func (s sample) allocationsPerRequest() float64 { return s.Allocations / float64(s.Requests) }
func (s sample) requestsPerSecond() float64     { return float64(s.Requests) / s.Seconds }
func (s sample) mebibytesPerSecond() float64    { return float64(s.Bytes) / (1 << 20) / s.Seconds }
func (s sample) proxyBusyPercent() float64      { return float64(s.CPUNanos) / 1e7 / s.Seconds }
func (s sample) loadBusyPercent() float64       { return float64(s.LoadCPUNanos) / 1e7 / s.Seconds }
func (s sample) medianMicros() float64          { return s.MedianMicros }
func (s sample) residentKiB() float64           { return s.ResidentBytes / 1024 }
func (s sample) heapKiB() float64               { return s.HeapBytes / 1024 }

// samples holds each trial's samples in the order of the rounds.
type samples map[trial][]sample

func (all samples) spread(t trial, m metric) figure.Spread { return figure.SpreadOf(all.values(t, m)) }

// ratio compares two trials round by round. A virtual machine changes its speed from one minute
// to the next, so their own medians may come from different speeds.
func (all samples) ratio(subject, baseline trial, m metric) figure.Spread {
	var ratios []float64
	measured := all.values(subject, m)
	for round, reference := range all.values(baseline, m) {
		if reference > 0 {
			ratios = append(ratios, measured[round]/reference)
		}
	}
	return figure.SpreadOf(ratios)
}

// values has a figure for each round.
func (all samples) values(t trial, m metric) []float64 {
	values := make([]float64, len(all[t]))
	for round, s := range all[t] {
		values[round] = m.of(s)
		if m.added {
			values[round] -= m.of(all[trial{t.work, direct}][round])
		}
	}
	return values
}

type verdict string

const (
	met    verdict = "met"
	missed verdict = "missed"
	// unclear is for a ratio with a side that is not above zero, which only noise can cause.
	unclear verdict = "unclear"
	// withinNoise is for many-leases, whose sides do the same work, when the median is above its limit and some round is not.
	withinNoise verdict = "within noise"
)

// finding is a row with its figures.
type finding struct {
	Row       string         `json:"row"`
	Work      string         `json:"work"`
	Metric    string         `json:"metric"`
	Unit      string         `json:"unit"`
	Subject   contender      `json:"subject"`
	Measured  figure.Spread  `json:"measured"`
	Baseline  contender      `json:"baseline,omitempty"`
	Reference *figure.Spread `json:"reference,omitempty"`
	Ratio     float64        `json:"ratio,omitempty"`
	Limit     float64        `json:"limit"`
	Verdict   verdict        `json:"verdict"`
}

func (all samples) judge(r row) finding {
	f := finding{
		Row: r.name, Work: r.work.title, Metric: r.metric.name, Unit: r.metric.unit,
		Subject: r.subject, Baseline: r.baseline, Limit: r.limit,
		Measured: all.spread(trial{r.work, r.subject}, r.metric), Verdict: missed,
	}
	judged, best := f.Measured.Median, f.Measured.Min
	if r.baseline != "" {
		f.Reference = new(all.spread(trial{r.work, r.baseline}, r.metric))
		if f.Reference.Median <= 0 || f.Measured.Median <= 0 {
			f.Verdict = unclear
			return f
		}
		ratio := all.ratio(trial{r.work, r.subject}, trial{r.work, r.baseline}, r.metric)
		f.Ratio, judged, best = ratio.Median, ratio.Median, ratio.Min
	}
	if judged <= r.limit {
		f.Verdict = met
	} else if r.subject == manyLeased && best <= r.limit {
		f.Verdict = withinNoise
	}
	return f
}
