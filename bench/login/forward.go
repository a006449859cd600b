//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"penstock/bench"
	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

const (
	partitions = 4
	fetchBytes = 16 << 10
	warmup     = 300 * time.Millisecond
)

// forwarding measures a load through a proxy in each mode. A second proxy under pass shows the noise.
func forwarding(load bench.Config) func(context.Context, *rig) ([]figure.Comparison, error) {
	return func(ctx context.Context, r *rig) ([]figure.Comparison, error) {
		var cleanups lab.Cleanups
		defer cleanups.Close()
		load.Topic, load.Connections, load.Acks, load.Timeout = lab.NewID(), partitions, -1, lab.Patience
		defer r.DeleteTopics(context.WithoutCancel(ctx), load.Topic)
		fill := load
		fill.Brokers, fill.CreateTopic, fill.Mode = []string{r.listeners["PLAINTEXT"]}, true, bench.Produce
		fill.Records, fill.RecordBytes, fill.Requests = 1, fetchBytes-1024, 4*partitions
		if _, err := bench.Run(ctx, fill); err != nil {
			return nil, fmt.Errorf("fill the topic: %w", err)
		}

		modes := []string{pass, pass, reissue, delegate, mapped, shared}
		proxies, costs := make([]*lab.Proxy, len(modes)), make([][]float64, len(modes))
		for i, mode := range modes {
			var err error
			if proxies[i], err = r.startProxy(ctx, &cleanups, mode); err != nil {
				return nil, err
			}
		}
		// The first round only warms the broker up.
		for round := range r.rounds + 1 {
			for _, i := range rand.Perm(len(modes)) {
				cost, err := r.costOfRequest(ctx, proxies[i], modes[i], load)
				if err != nil {
					return nil, fmt.Errorf("%s: %w\nThe proxy's last output:\n%s", modes[i], err, proxies[i].Output())
				}
				if round > 0 {
					costs[i] = append(costs[i], cost)
				}
			}
		}
		found := []figure.Comparison{{Name: ", noise", Unit: "µs", Against: pass, Measured: costs[1], Baseline: costs[0]}}
		for i := 2; i < len(modes); i++ {
			found = append(found, figure.Comparison{Name: ", " + modes[i], Unit: "µs", Against: pass, Measured: costs[i], Baseline: costs[0], AtMost: 1})
		}
		return found, nil
	}
}

// costOfRequest is the proxy's CPU in microseconds, once the load has logged in and is flowing.
func (r *rig) costOfRequest(ctx context.Context, proxy *lab.Proxy, mode string, load bench.Config) (cost float64, err error) {
	options, flowing := r.client(mode), make(chan struct{})
	load.Brokers, load.TLS, load.SASL = []string{proxy.Bootstrap}, options.TLS, options.SASL
	load.Duration = r.window + 2*lab.Patience // only a bound
	running, end := context.WithCancelCause(ctx)
	go func() {
		defer close(flowing)
		_, err := bench.Run(running, load)
		end(errors.Join(err, errors.New("the load ended early")))
	}()
	defer func() {
		err = errors.Join(err, context.Cause(running))
		end(nil)
		<-flowing
	}()

	requests := func() (float64, error) { return proxy.Total(running, "penstock_requests_total") }
	earlier, _ := requests() // A new proxy counts none.
	if err := lab.Poll(running, running.Err, func() error {
		if now, err := requests(); err != nil || now < earlier+100 {
			return errors.Join(err, errors.New("the load has not begun"))
		}
		return nil
	}); err != nil {
		return 0, err
	}
	if err := lab.Pause(running, warmup); err != nil {
		return 0, err
	}
	before, beforeErr := requests()
	used, err := lab.CPUDuring(proxy, func() error { return lab.Pause(running, r.window) })
	after, afterErr := requests()
	if err == nil && after == before {
		err = errors.New("no request was served in the window")
	}
	return float64(used.Microseconds()) / (after - before), errors.Join(err, beforeErr, afterErr)
}
