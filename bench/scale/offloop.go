//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"time"

	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// offLoop times /healthz while each event loop wakes often enough to keep its processor.
func (s *testbed) offLoop(ctx context.Context) ([]figure.Comparison, error) {
	const window, warmUp = 3 * time.Second, time.Second
	topics, err := s.create(ctx, "light", 1, 3)
	if err != nil {
		return nil, err
	}
	p, err := s.StartProxy(ctx, &s.Cleanups, s.id, s.Bootstrap, "")
	if err != nil {
		return nil, err
	}
	// The baseline has the same load on the machine, but around the proxy.
	var medians [2]float64
	for i, bootstrap := range []string{s.Bootstrap, p.Bootstrap} {
		var load errgroup.Group
		load.Go(func() error {
			output, err := exec.CommandContext(ctx, s.Penstock, "bench", "--brokers", bootstrap, "--topic", topics[0], "--quiet",
				"--rate", "500", "--connections", "3", "--duration", (window + warmUp).String()).CombinedOutput()
			if err != nil {
				return fmt.Errorf("the light traffic: %w\n%s", err, output)
			}
			return nil
		})
		if err = lab.Pause(ctx, warmUp); err == nil {
			medians[i], err = healthDelay(ctx, p, window)
		}
		if err = errors.Join(err, load.Wait()); err != nil {
			return nil, err
		}
	}
	found := line("", "ms", medians[1], "traffic around the proxy", medians[0], 0)
	found.AtMost = 2
	return []figure.Comparison{found}, nil
}

// healthDelay gives the median in milliseconds. Random pauses keep the calls out of step with the runtime's timers.
func healthDelay(ctx context.Context, p *lab.Proxy, window time.Duration) (float64, error) {
	var delays []float64
	for end := time.Now().Add(window); time.Now().Before(end); time.Sleep(rand.N(20 * time.Millisecond)) {
		began := time.Now()
		if _, err := p.Get(ctx, "/healthz"); err != nil {
			return 0, err
		}
		delays = append(delays, time.Since(began).Seconds()*1000)
	}
	return figure.SpreadOf(delays).Median, nil
}
