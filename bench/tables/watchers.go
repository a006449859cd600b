//go:build linux

package main

import (
	"context"
	"fmt"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/lab"
)

// audience is watchers that share the orders out by one field, so that each write concerns exactly one of them.
type audience struct {
	size int
	// filter is a format, which takes the watcher's number.
	filter    string
	watcherOf func(order) int
	open      []*watcher
}

func (a *audience) watch(ctx context.Context, t *inPlace) error {
	for number := range a.size {
		w, err := t.proxy.watch(ctx, t.topic, fmt.Sprintf(a.filter, number), func(o order) bool { return a.watcherOf(o) == number })
		if err != nil {
			return err
		}
		a.open = append(a.open, w)
	}
	// Those of the trial before must be gone.
	return lab.Poll(ctx, t.proxy.Alive, func() error {
		open, err := t.proxy.Metrics(ctx, "penstock_sow_watchers")
		if err == nil && int(open) != a.size {
			err = fmt.Errorf("the proxy has %g watchers, and not %d", open, a.size)
		}
		return err
	})
}

func (a *audience) close() {
	for _, w := range a.open {
		w.close()
	}
	a.open = nil
}

func (a *audience) observe(ctx context.Context, t *tally) error {
	due := map[int]int{}
	for i := range t.arrived {
		due[a.watcherOf(t.data.orderOf(t.first+i))]++
	}
	group, ctx := errgroup.WithContext(ctx)
	for number, count := range due {
		group.Go(func() error { return a.open[number].await(ctx, t, count) })
	}
	return group.Wait()
}

// checkFileLimit relies on Go, which has raised the soft limit as far as it may, here as in the proxy.
func checkFileLimit(needed uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Cur < needed {
		return fmt.Errorf("a process may open %d files, and needs %d; raise `ulimit -Hn`", limit.Cur, needed)
	}
	return nil
}

func (s *testbed) watchers(ctx context.Context) ([]finding, error) {
	if err := checkFileLimit(desks + 1000); err != nil {
		return nil, err
	}
	t, err := s.loadInPlace(ctx, "")
	if err != nil {
		return nil, err
	}
	writer, err := s.client(s.Bootstrap, promptWriter()...)
	if err != nil {
		return nil, err
	}
	watchedBy := func(a *audience) *trial {
		return &trial{run: func(ctx context.Context) (sample, error) {
			defer a.close()
			if err := a.watch(ctx, t); err != nil {
				return nil, err
			}
			return s.writeCost(ctx, t, writer, a.observe)
		}}
	}
	few := watchedBy(&audience{size: regions, filter: "/region = 'region-%d'", watcherOf: func(o order) int { return o.region }})
	many := watchedBy(&audience{size: desks, filter: "/desk = 'desk-%04d'", watcherOf: func(o order) int { return o.desk }})
	if err := s.compare(ctx, t.proxy, s.rounds, many, few); err != nil {
		return nil, err
	}
	line := func(work, unit string, m metric) finding {
		return finding{work: work, unit: unit, measured: many.spread(m), against: "10 watchers", reference: few.spread(m)}
	}
	found := []finding{
		line("CPU per write, with 10,000 watchers", "µs", cpu),
		line("A write to its watcher, p99", "ms", p99(watching)),
		line("The same, median", "ms", median(watching)),
	}
	found[0].target, found[0].growth = target{atMost: 2}, 1.5
	return found, nil
}

func (s *testbed) writeCost(ctx context.Context, t *inPlace, writer *kgo.Client, observe observer) (sample, error) {
	// The garbage of loading the table and of opening the watchers is not the writes' to collect.
	if _, err := t.proxy.Collected(ctx); err != nil {
		return nil, err
	}
	var tallies []*tally
	used, err := lab.CPUDuring(t.proxy, func() (err error) {
		tallies, err = t.paced(ctx, writer, s.window, watchedInterval, observe)
		return err
	})
	if err != nil {
		return nil, err
	}
	measured := sample{cpu: 1000 * milliseconds(used) / float64(len(tallies[0].arrived))}
	measured[median(watching)], measured[p99(watching)], err = tallies[0].latencies()
	return measured, err
}
