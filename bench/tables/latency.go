//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
)

// chainedViews is how many views stand one on another.
const chainedViews = 2

// A paced trial has these for each of its observers, which are numbered from 0.
func median(observer int) metric { return metric(fmt.Sprint("median ", observer)) }
func p99(observer int) metric    { return metric(fmt.Sprint("p99 ", observer)) }

// The observers of a table come in this order.
const consumer, watching = 0, 1

func (s *testbed) latency(ctx context.Context) ([]finding, error) {
	r, err := s.startPipelines(ctx, fullReplicas)
	if err != nil {
		return nil, err
	}
	r.penstock.auditor.client.Close()
	writer, err := s.client(r.proxy.bootstrap, promptWriter()...)
	if err != nil {
		return nil, err
	}
	direct, err := s.client(s.Bootstrap, promptWriter()...)
	if err != nil {
		return nil, err
	}
	topic, err := s.createSource(ctx, "plain", fullReplicas)
	if err != nil {
		return nil, err
	}
	reader, err := s.follow(ctx, s.Bootstrap, topic)
	if err != nil {
		return nil, err
	}
	plainFeed := &feed{data: s.data, topic: topic, keyed: true}
	plain, streams := s.pacedTrial(plainFeed, direct, reader.observe), (*trial)(nil)
	baselines := []*trial{plain}
	if r.streams != nil { // There is none while profiling.
		streams = s.pacedTrial(r.streams.feed, direct, r.streams.auditor.observe)
		baselines = append(baselines, streams)
	}
	table, err := s.tableLatency(ctx, r, writer, baselines)
	if err != nil {
		return nil, err
	}
	// The views come last, so that the table is compared without their load.
	plainAgain := s.pacedTrial(plainFeed, direct, reader.observe)
	views, err := s.viewLatency(ctx, r, writer, plainAgain)
	if err != nil {
		return nil, fmt.Errorf("with views: %w", err)
	}

	line := func(work string, measured *figure.Spread, against string, reference *figure.Spread, atMost float64) finding {
		return finding{work: work, unit: "ms", measured: measured, against: against, reference: reference, target: target{atMost: atMost}}
	}
	const plainName, streamsName = "plain topic", "Streams' table"
	found := []finding{
		line("Source write to a consumer of the table, median", table.spread(median(consumer)), plainName, plain.spread(median(consumer)), 3),
		line("The same", table.spread(median(consumer)), streamsName, streams.spread(median(consumer)), 0),
		line("The same, p99", table.spread(p99(consumer)), streamsName, streams.spread(p99(consumer)), 0.2),
		line("The same", table.spread(p99(consumer)), plainName, plain.spread(p99(consumer)), 0),
		line("To a watcher of the table, median", table.spread(median(watching)), plainName, plain.spread(median(consumer)), 3),
		line("The same, p99", table.spread(p99(watching)), streamsName, streams.spread(p99(consumer)), 0.2),
	}
	for view := 1; view <= chainedViews; view++ {
		added := metric(fmt.Sprint("added by ", view))
		for _, round := range views.samples {
			round[added] = round[median(view)] - round[median(view-1)]
		}
		found = append(found,
			line(fmt.Sprintf("To a consumer of view %d, median", view), views.spread(median(view)), plainName, plainAgain.spread(median(consumer)), 0),
			line("What that view adds", views.spread(added), plainName, plainAgain.spread(median(consumer)), 2))
	}
	return found, nil
}

func (s *testbed) tableLatency(ctx context.Context, r pipelines, writer *kgo.Client, baselines []*trial) (*trial, error) {
	reader, err := s.follow(ctx, r.proxy.bootstrap, r.penstock.table)
	if err != nil {
		return nil, err
	}
	defer reader.client.Close()
	watcher, err := r.proxy.watchAll(ctx, r.penstock.table)
	if err != nil {
		return nil, err
	}
	defer watcher.close()
	t := s.pacedTrial(r.penstock.feed, writer, reader.observe, watcher.observe)
	if err := warmUp(ctx, append(slices.Clone(baselines), t)...); err != nil {
		return nil, err
	}
	return t, s.compare(ctx, r.proxy, s.rounds, t, baselines...)
}

// viewLatency observes the table and then each view, all in one trial. The views keep every row.
func (s *testbed) viewLatency(ctx context.Context, r pipelines, writer *kgo.Client, plain *trial) (*trial, error) {
	chain := []string{r.penstock.table}
	for i := range chainedViews {
		view, err := s.createTable(ctx, fmt.Sprint("view", i), fullReplicas)
		if err != nil {
			return nil, err
		}
		if err := r.proxy.addTable(ctx, fmt.Sprintf("{name: %s, source: %s, filter: /qty > 0}", view, chain[i])); err != nil {
			return nil, err
		}
		if err := r.proxy.awaitRows(ctx, view, s.data.keys); err != nil {
			return nil, err
		}
		chain = append(chain, view)
	}
	var observers []observer
	for _, topic := range chain {
		reader, err := s.follow(ctx, r.proxy.bootstrap, topic)
		if err != nil {
			return nil, err
		}
		observers = append(observers, reader.observe)
	}
	t := s.pacedTrial(r.penstock.feed, writer, observers...)
	if err := warmUp(ctx, t); err != nil {
		return nil, err
	}
	return t, s.compare(ctx, r.proxy, s.rounds, t, plain)
}

func (s *testbed) pacedTrial(f *feed, writer *kgo.Client, observers ...observer) *trial {
	return &trial{run: func(ctx context.Context) (sample, error) {
		tallies, err := f.paced(ctx, writer, s.window, time.Second/time.Duration(s.rate), observers...)
		measured := sample{}
		for i := 0; err == nil && i < len(tallies); i++ {
			measured[median(i)], measured[p99(i)], err = tallies[i].latencies()
		}
		return measured, err
	}}
}
