//go:build linux

package main

import (
	"errors"
	"slices"
	"strings"

	"penstock/bench/internal/figure"
)

// plotForwarding draws the loads of the tuned rows, through each proxy, as multiples of what plain HAProxy costs.
func plotForwarding(rows []row, all samples) (figure.Plot, error) {
	contenders := []contender{haproxy, tuned, penstock, full}
	plot := figure.Plot{Title: "CPU, or added latency, as a multiple of HAProxy's (lower is better)", Values: make([][]float64, len(contenders))}
	for _, c := range contenders {
		plot.Series = append(plot.Series, string(c))
	}
	for _, r := range rows {
		unmeasured := func(c contender) bool { return len(all[trial{r.work, c}]) == 0 }
		if r.baseline != tuned || r.subject != full || slices.ContainsFunc(contenders, unmeasured) {
			continue
		}
		plot.Rows = append(plot.Rows, strings.TrimPrefix(r.name, "tuned-"))
		for i, c := range contenders {
			plot.Values[i] = append(plot.Values[i], all.ratio(trial{r.work, c}, trial{r.work, haproxy}, r.metric).Median)
		}
	}
	if len(plot.Rows) == 0 {
		return plot, errors.New("-plot needs both rows of some load, such as small and tuned-small")
	}
	return plot, nil
}
