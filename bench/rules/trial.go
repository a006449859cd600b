//go:build linux

package main

import (
	"context"
	"slices"
	"time"

	"penstock/bench/internal/lab"
)

// usage is the CPU time that some records took.
type usage struct {
	cpu     time.Duration
	records int
}

// trial takes one turn.
type trial = func(context.Context) (usage, error)

// compare gives each trial's nanoseconds of CPU for a record, by round. Each has so many turns in a round.
func compare(ctx context.Context, rounds, turns int, trials ...trial) ([][]float64, error) {
	samples, err := lab.TakeTurns(ctx, rounds*turns, trials...)
	figures := make([][]float64, len(samples))
	for at, all := range samples {
		for round := range slices.Chunk(all, turns) {
			var sum usage
			for _, used := range round {
				sum = usage{sum.cpu + used.cpu, sum.records + used.records}
			}
			figures[at] = append(figures[at], float64(sum.cpu)/float64(sum.records))
		}
	}
	return figures, err
}
