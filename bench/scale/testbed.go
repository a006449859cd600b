//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// lookInterval keeps the benchmark's own polling from loading the proxy.
const lookInterval = 250 * time.Millisecond

// testbed is what one round of a row has started.
type testbed struct {
	options
	*lab.Bench
	lab.Cleanups
	// id is in every name that the round makes.
	id string
}

func (s *testbed) scaled(size int) int { return max(size*s.percent/100, 1) }

// create makes topics whose names are the prefix and a number. They have one replica, as only the proxy is measured.
func (s *testbed) create(ctx context.Context, prefix string, count, partitions int) (topics []string, _ error) {
	for i := range count {
		topics = append(topics, fmt.Sprintf("%s-%s.%d", s.id, prefix, i))
	}
	for some := range slices.Chunk(topics, 200) {
		created, err := s.Admin.CreateTopics(ctx, int32(partitions), 1, nil, some...)
		if err = errors.Join(err, created.Error()); err != nil {
			return nil, fmt.Errorf("create the topics %s and on: %w", some[0], err)
		}
	}
	return topics, nil
}

func (s *testbed) client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(s.Bootstrap), kgo.MetadataMinAge(lookInterval))...)
}

// write sends so many records straight to the brokers.
func (s *testbed) write(ctx context.Context, count int, record func(i int) *kgo.Record, options ...kgo.Opt) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	writer, err := s.client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))...)
	if err != nil {
		return err
	}
	defer writer.Close()
	outcome := kgo.AbortingFirstErrPromise(writer)
	for i := range count {
		writer.Produce(ctx, record(i), outcome.Promise())
	}
	return outcome.Err()
}

// await polls a proxy gently, for as long as the limit allows.
func (s *testbed) await(ctx context.Context, p *lab.Proxy, done func() error) error {
	err := lab.PollFor(ctx, s.limit, p.Alive, func() error {
		err := done()
		if err != nil {
			_ = lab.Pause(ctx, lookInterval) // the poll sees that ctx has ended
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w\nThe proxy's last output:\n%s", err, p.Output())
	}
	return nil
}

// awaitTables waits until so many tables are ready, with so many rows each.
func (s *testbed) awaitTables(ctx context.Context, p *lab.Proxy, count, rows int) error {
	return s.await(ctx, p, func() error {
		tables, err := p.Tables(ctx)
		for _, table := range tables {
			if table.State != "ready" || table.Rows != rows {
				return fmt.Errorf("a table that should be ready with %d rows is %+v", rows, table)
			}
		}
		if err == nil && len(tables) != count {
			err = fmt.Errorf("the proxy lists %d tables of %d", len(tables), count)
		}
		return err
	})
}

// line is one round of a figure. Its limit, unless that is zero, bounds the figure itself.
func line(name, unit string, measured float64, against string, baseline, limit float64) figure.Comparison {
	return figure.Comparison{Name: name, Unit: unit, Measured: []float64{measured}, Against: against, Baseline: []float64{baseline}, Limit: limit}
}
