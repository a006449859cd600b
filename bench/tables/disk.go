//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"penstock/bench/internal/lab"
)

const (
	// leastCap keeps a small run from doing nothing but collect garbage.
	leastCap = 192 * mebibyte
	// programBytes is left for the program's own pages, which are resident and which GOMEMLIMIT does not count.
	programBytes = 48 * mebibyte
)

// disk loads a table of four times the process's memory cap, reads it every way, and starts the proxy again.
func (s *testbed) disk(ctx context.Context) (found []finding, _ error) {
	f, err := s.sharedTopic(ctx)
	if err != nil {
		return nil, err
	}
	memoryCap, began := max(s.data.bytes()/4, leastCap), time.Now()
	t, err := s.index(ctx, f, "storage: disk, index: [/account]", fmt.Sprintf("GOMEMLIMIT=%.0f", memoryCap-programBytes))
	if err != nil {
		return nil, err
	}
	loaded := time.Since(began)
	found = append(found, finding{work: "A load from Kafka", unit: "s", measured: once(loaded.Seconds())})

	lookUp, err := t.quickly(t.byAccount()).run(ctx)
	if err != nil {
		return found, err
	}
	found = append(found, finding{work: "CPU for an account's 10 orders", unit: "ms", measured: once(lookUp[cpu])})
	fed, err := s.readState(ctx, t.proxy.bootstrap, f, s.data.keys)
	if err != nil {
		return found, err
	}
	peak, _, err := t.proxy.peakAndCounted(ctx)
	if err != nil {
		return found, err
	}
	found = append(found, finding{work: "A new consumer reaches current state", unit: "ms", measured: once(fed)}, finding{
		work: fmt.Sprintf("Peak resident memory, with keys and values of %.1f× the cap", s.data.bytes()/memoryCap), unit: "MiB",
		measured: once(peak), against: "the cap", reference: once(memoryCap / mebibyte), target: target{atMost: 1},
	})

	restarted, err := s.restart(ctx, t)
	if err != nil {
		return found, err
	}
	return append(found, finding{
		work: "From a restart until the table is ready", unit: "s", measured: once(restarted.Seconds()),
		against: "a load", reference: once(loaded.Seconds()), target: target{atLeast: 10, speedUp: true},
	}), nil
}

// restart shuts the proxy down, makes a few writes, and times a new process until it has them. It then checks some answers.
func (s *testbed) restart(ctx context.Context, t *inPlace) (time.Duration, error) {
	const missedWrites = 1000
	stopping, cancel := context.WithTimeout(ctx, 2*lab.Patience)
	defer cancel()
	t.proxy.Terminate(stopping)
	t.proxy.Stop()
	if err := t.write(ctx, t.bulk, missedWrites); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := s.launch(ctx, t.proxy); err != nil {
		return 0, err
	}
	if err := t.proxy.awaitRows(ctx, t.topic, s.data.keys); err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, warmUp(ctx, t.quickly(t.byAccount()))
}
