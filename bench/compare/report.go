//go:build linux

package main

import (
	"cmp"
	"fmt"
	"strings"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// report is all that a run found. Its JSON form has every sample.
type report struct {
	Machine       lab.Machine   `json:"machine"`
	Rounds        int           `json:"rounds"`
	WarmupSeconds float64       `json:"warmup_seconds"`
	WindowSeconds float64       `json:"window_seconds"`
	Seed          uint64        `json:"seed"`
	Findings      []finding     `json:"findings"`
	Trials        []trialReport `json:"trials"`
}

type trialReport struct {
	Work        string    `json:"work"`
	Connections int       `json:"connections"`
	InFlight    int       `json:"in_flight"`
	Contender   contender `json:"contender"`
	Samples     []sample  `json:"samples"`

	cells []string // its line in the table of details, if it has one
}

func newReport(o options, on lab.Machine, all samples) report {
	r := report{Machine: on, Rounds: o.rounds, WarmupSeconds: o.warmup.Seconds(), WindowSeconds: o.window.Seconds(), Seed: o.seed}
	for _, row := range o.rows {
		r.Findings = append(r.Findings, all.judge(row))
	}
	for _, t := range trialsFor(o.rows) {
		r.Trials = append(r.Trials, trialReport{
			Work: t.work.title, Connections: t.work.connections, InFlight: t.work.inFlight,
			Contender: t.contender, Samples: all[t], cells: all.details(t),
		})
	}
	return r
}

func (all samples) details(t trial) []string {
	if t.work.idle || t.work.firstWrites {
		return nil
	}
	median := func(of func(sample) float64) string { return figure.Number(all.spread(t, metric{of: of}).Median) }
	busy := ""
	if t.contender != direct {
		busy = median(sample.proxyBusyPercent)
	}
	return []string{
		fmt.Sprintf("%s, %d × %d", t.work.title, t.work.connections, t.work.inFlight), string(t.contender),
		median(sample.requestsPerSecond), median(sample.mebibytesPerSecond), median(sample.medianMicros),
		busy, median(sample.loadBusyPercent), all[t][0].Protocol,
	}
}

func (r report) markdown() string {
	var page strings.Builder
	fmt.Fprintln(&page, r.Machine)
	fmt.Fprintf(&page, "Medians of %d rounds, with the lowest and highest in brackets. Warm-up %g s, window %g s, seed %d.\n",
		r.Rounds, r.WarmupSeconds, r.WindowSeconds, r.Seed)

	targets := [][]string{{"Row", "Work", "Penstock", "Against", "Ratio", "At most", "Target"}}
	for _, f := range r.Findings {
		targets = append(targets, f.cells())
	}
	figure.WriteTable(&page, targets)

	details := [][]string{{
		"Work, connections × in flight", "Through", "Requests/s", "MiB/s", "Median µs",
		"Proxy core %", "Load core %", "Protocol",
	}}
	for _, t := range r.Trials {
		if t.cells != nil {
			details = append(details, t.cells)
		}
	}
	if len(details) > 1 {
		figure.WriteTable(&page, details)
	}
	return page.String()
}

func (f finding) cells() []string {
	work, against, ratio := f.Work, "", ""
	limit := strings.TrimSpace(fmt.Sprintf("%g %s", f.Limit, f.Unit))
	work += map[contender]string{
		leased: ", with a lease", full: ", with every feature on",
		fullLeased: ", with every feature on and a lease", manyLeased: ", with 10,000 leases",
	}[f.Subject]
	if f.Reference != nil {
		names := map[contender]string{penstock: "no lease", leased: "10 leases", direct: "plain and direct"}
		name := cmp.Or(names[f.Baseline], string(f.Baseline))
		against, limit = name+" "+f.Reference.Format(f.Unit), fmt.Sprintf("%g×", f.Limit)
	}
	if f.Ratio > 0 {
		ratio = fmt.Sprintf("%.3f×", f.Ratio)
	}
	return []string{f.Row, work + ": " + f.Metric, f.Measured.Format(f.Unit), against, ratio, limit, string(f.Verdict)}
}
