//go:build linux

package main

import (
	"context"
	"fmt"

	"penstock/bench/internal/lab"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// accountFilter passes one account's orders. It has four shapes, so that no one trick serves every watcher.
func accountFilter(account int) string {
	switch account % 4 {
	case 0:
		return fmt.Sprintf("/account = %d", account)
	case 1:
		return fmt.Sprintf("/account >= %d AND /account < %d", account, account+1)
	case 2:
		return fmt.Sprintf("/qty > 0 AND /desk = 'desk-%03d-main'", account)
	default:
		return fmt.Sprintf("/desk LIKE 'desk-%03d-%%'", account)
	}
}

// watcherSet has a watcher for each account.
type watcherSet []*watcher

func (c watcherSet) close() {
	for _, w := range c {
		w.close()
	}
}

func (c watcherSet) observe(ctx context.Context, t *tally) error {
	var due [accounts]int
	for i := range t.arrived {
		due[t.data.orderOf(t.first+i).account]++
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, w := range c {
		group.Go(func() error { return w.await(ctx, t, due[w.account]) })
	}
	return group.Wait()
}

func (s *testbed) watchers(ctx context.Context) ([]finding, error) {
	t, err := s.loadInPlace(ctx, 1)
	if err != nil {
		return nil, err
	}
	writer, err := s.client(s.Bootstrap, promptWriter()...)
	if err != nil {
		return nil, err
	}
	one := &trial{run: func(ctx context.Context) (sample, error) {
		w, err := t.proxy.watchAll(ctx, t.topic)
		if err != nil {
			return nil, err
		}
		defer w.close()
		return s.writeCost(ctx, t, writer, w.observe)
	}}
	many := &trial{run: func(ctx context.Context) (sample, error) {
		var all watcherSet
		defer func() { all.close() }()
		for account := range accounts {
			w, err := t.proxy.watch(ctx, t.topic, accountFilter(account), account)
			if err != nil {
				return nil, err
			}
			all = append(all, w)
		}
		return s.writeCost(ctx, t, writer, all.observe)
	}}
	if err := warmUp(ctx, one); err != nil {
		return nil, err
	}
	if err := s.compare(ctx, t.proxy, s.rounds, many, one); err != nil {
		return nil, err
	}
	line := func(work, unit string, m metric) finding {
		return finding{work: work, unit: unit, measured: many.spread(m), against: "one watcher", reference: one.spread(m)}
	}
	found := []finding{
		line("CPU per write, with 1,000 watchers", "µs", cpu),
		line("A write to its watcher, p99", "ms", p99(watching)),
		line("The same, median", "ms", median(watching)),
	}
	found[0].growth = 1.5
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
