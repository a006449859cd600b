//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// errProfiled ends a row once its profile is written.
var errProfiled = errors.New("the profile is written")

// metric names a figure within a sample.
type metric string

const (
	elapsed metric = "elapsed"
	cpu     metric = "CPU"
)

// sample is one trial in one round.
type sample map[metric]float64

// trial is one thing to measure in each round.
type trial struct {
	run     func(context.Context) (sample, error)
	samples []sample
}

func (t *trial) spread(m metric) *figure.Spread {
	values := make([]float64, len(t.samples))
	for round, s := range t.samples {
		values[round] = s[m]
	}
	return new(figure.SpreadOf(values))
}

// warmUp runs each trial once, and keeps nothing.
func warmUp(ctx context.Context, trials ...*trial) error {
	for _, t := range trials {
		if _, err := t.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// compare lets the trials take turns at going first, so that a machine whose speed drifts treats them alike.
func (s *testbed) compare(ctx context.Context, p *proxy, rounds int, subject *trial, baselines ...*trial) error {
	if s.profile != "" {
		return cmp.Or(lab.ProfileUnder(ctx, p.Admin, s.profile, subject.run), errProfiled)
	}
	order := append([]*trial{subject}, baselines...)
	for range rounds {
		for _, t := range order {
			runtime.GC() // so that no trial pays for the one before
			measured, err := t.run(ctx)
			if err != nil {
				return err
			}
			t.samples = append(t.samples, measured)
		}
		slices.Reverse(order)
	}
	return nil
}
