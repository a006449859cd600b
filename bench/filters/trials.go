//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/orders"
	"penstock/bench/internal/process"
	"penstock/internal/expr"
)

const manyReaders = 10

// sample is one pass over the topic.
type sample struct{ milliseconds, kibibytes, cpuPerRecord float64 }

type trial = func(context.Context) (sample, error)

// charged makes a trial of a pass, which is charged with a process's CPU.
func (s *testbed) charged(of interface{ CPU() (time.Duration, error) }, pass func(context.Context) (received int64, _ error)) trial {
	return func(ctx context.Context) (sample, error) {
		runtime.GC() // so that no trial pays for the one before
		var received int64
		start := time.Now()
		cpu, err := lab.CPUDuring(of, func() (err error) {
			received, err = pass(ctx)
			return err
		})
		return sample{1000 * time.Since(start).Seconds(), float64(received) / 1024, float64(cpu) / float64(s.records)}, err
	}
}

// compare warms up, and profiles the first trial if that is wanted.
func (s *testbed) compare(ctx context.Context, proxy *lab.Proxy, trials ...trial) (samples [][]sample, err error) {
	if _, err = lab.TakeTurns(ctx, 1, trials...); err == nil {
		err = lab.ProfileUnder(ctx, proxy.Admin, s.profile, trials[0])
	}
	if err == nil {
		samples, err = lab.TakeTurns(ctx, s.rounds, trials...)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nThe proxy's last output:\n%s", err, proxy.Output())
	}
	return samples, nil
}

func figures(samples []sample, of func(sample) float64) (values []float64) {
	for _, one := range samples {
		values = append(values, of(one))
	}
	return values
}

func elapsed(s sample) float64  { return s.milliseconds }
func received(s sample) float64 { return s.kibibytes }
func cpu(s sample) float64      { return s.cpuPerRecord }

func filtered(ctx context.Context, s *testbed) ([]figure.Comparison, error) {
	with, without, proxyErr := s.startProxies(ctx, fmt.Sprintf("{topic: %s, client_filter: true}", s.id))
	loop, loopErr := orders.NewBareLoop()
	if err := errors.Join(proxyErr, loopErr); err != nil {
		return nil, err
	}
	self := process.ID(os.Getpid())
	samples, err := s.compare(ctx, with,
		s.charged(with, func(ctx context.Context) (int64, error) { return s.keepFiltered(ctx, with.Bootstrap, s.nextFilter()) }),
		s.charged(self, func(ctx context.Context) (int64, error) { return s.keep(ctx, s.Bootstrap, filter{1}, s.records) }),
		s.charged(self, func(context.Context) (int64, error) { return 0, s.bare(loop, filter{1}) }),
		s.forwarding(without), s.sharing(with, manyReaders), s.sharing(with, 1))
	if err != nil {
		return nil, err
	}
	one, direct, bare, plain, together, inTurn := samples[0], samples[1], samples[2], samples[3], samples[4], samples[5]
	added := figures(one, cpu)
	for round := range added {
		added[round] -= cpu(plain[round])
	}
	return []figure.Comparison{
		{Name: ", time", Unit: "ms", Measured: figures(one, elapsed), Against: "encoding/json", Baseline: figures(direct, elapsed), AtMost: 0.333},
		{Name: ", bytes", Unit: "KiB", Measured: figures(one, received), Against: "the whole topic", Baseline: figures(direct, received), AtMost: 0.02},
		{Name: ", CPU", Unit: "ns", Measured: figures(one, cpu), Against: "bare loop", Baseline: figures(bare, cpu), AtMost: 1.5},
		{Name: ", CPU added", Unit: "ns", Measured: added, Against: "bare loop", Baseline: figures(bare, cpu)},
		{Name: ", ten together", Unit: "ns", Measured: figures(together, cpu), Against: "one reader", Baseline: figures(one, cpu), AtMost: 3},
		{Name: ", ten in turn", Unit: "ns", Measured: figures(inTurn, cpu), Against: "one reader", Baseline: figures(one, cpu), AtMost: 3},
	}, nil
}

func bystander(settings ...kgo.Opt) func(context.Context, *testbed) ([]figure.Comparison, error) {
	return func(ctx context.Context, s *testbed) ([]figure.Comparison, error) {
		with, without, err := s.startProxies(ctx, fmt.Sprintf("{topic: %s-other, filter: %s}", s.id, filter{1}))
		if err != nil {
			return nil, err
		}
		samples, err := s.compare(ctx, with, s.forwarding(with, settings...), s.forwarding(without, settings...))
		if err != nil {
			return nil, err
		}
		return []figure.Comparison{{Unit: "ns", Measured: figures(samples[0], cpu), Against: "no filters", Baseline: figures(samples[1], cpu), AtMost: 1}}, nil
	}
}

func (s *testbed) forwarding(proxy *lab.Proxy, settings ...kgo.Opt) trial {
	return s.charged(proxy, func(ctx context.Context) (int64, error) {
		return s.consume(ctx, proxy.Bootstrap, s.records, func([]byte) {}, settings...)
	})
}

// sharing has many readers with one filter, so many at a time.
func (s *testbed) sharing(proxy *lab.Proxy, atOnce int) trial {
	return s.charged(proxy, func(ctx context.Context) (int64, error) {
		readers, ctx := errgroup.WithContext(ctx)
		readers.SetLimit(atOnce)
		f := s.nextFilter()
		for range manyReaders {
			readers.Go(func() error {
				_, err := s.keepFiltered(ctx, proxy.Bootstrap, f)
				return err
			})
		}
		return 0, readers.Wait()
	})
}

func (s *testbed) bare(loop *orders.BareLoop, f filter) error {
	condition, err := expr.Compile(f.String())
	var record expr.Record
	matches := func(value []byte) bool {
		record.Reset(value)
		return condition.Match(&record)
	}
	kept := 0
	for i := 0; i < s.records/batchRecords && err == nil; i++ {
		var count int
		count, err = loop.Count(&s.batches[i%len(s.batches)], matches)
		kept += count
	}
	if want := s.byQuantity[f.quantity].records; err == nil && kept != want {
		err = fmt.Errorf("the bare loop kept %d records, and not %d", kept, want)
	}
	return err
}
