//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

const (
	mebibyte = 1 << 20
	// hopelessBytes ends a row early, so that a proxy with no bound does not exhaust the machine.
	hopelessBytes = 2048 * mebibyte
)

// largeRecords has a table read records that are thousands of times their stored size. Its rows fit within its limit.
func largeRecords(times int) func(*testbed, context.Context) ([]figure.Comparison, error) {
	return func(s *testbed, ctx context.Context) ([]figure.Comparison, error) {
		const keys, valueBytes = 40, 500_000
		records := s.scaled(4000 * times)
		source, err := s.create(ctx, "large", 1, 1)
		if err != nil {
			return nil, err
		}
		var values [keys][]byte
		for key := range values {
			values[key] = fmt.Appendf(nil, `{"id":%d,"pad":"%s"}`, key, strings.Repeat("a", valueBytes))
		}
		err = s.write(ctx, records, func(i int) *kgo.Record { return &kgo.Record{Topic: source[0], Value: values[i%keys]} },
			kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(1<<20), kgo.MaxBufferedRecords(100))
		if err != nil {
			return nil, err
		}
		table := s.id + "-table"
		return s.catchUp(ctx, fmt.Sprintf("sow: [{name: %s, source: %s, key: [/id], max_memory_bytes: %d}]", table, source[0], 64*mebibyte), table, records)
	}
}

// manyPartitions has a route read a backlog on every partition at once, and pass on a quarter of it.
func manyPartitions(times int) func(*testbed, context.Context) ([]figure.Comparison, error) {
	return func(s *testbed, ctx context.Context) ([]figure.Comparison, error) {
		const partitions, kinds = 100, 4
		records := s.scaled(500_000 * times)
		source, sourceErr := s.create(ctx, "wide", 1, partitions)
		output, outputErr := s.create(ctx, "routed", 1, 3)
		if err := errors.Join(sourceErr, outputErr); err != nil {
			return nil, err
		}
		items := strings.Repeat(`{"sku":"fig-0042","qty":1,"price":3.50,"gift":false},`, 18)
		err := s.write(ctx, records, func(i int) *kgo.Record {
			value := fmt.Appendf(nil, `{"id":%d,"kind":%d,"items":[%s{}]}`, i, i%kinds, items)
			return &kgo.Record{Topic: source[0], Partition: int32(i / 500 % partitions), Value: value}
		}, kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.MaxBufferedRecords(50_000))
		if err != nil {
			return nil, err
		}
		return s.catchUp(ctx, fmt.Sprintf("routes: [{name: %s, source: %s, start: earliest, default: discard, rules: [{all: [/kind = 0], to: {kafka: {topic: %s}}}]}]",
			s.id, source[0], output[0]), output[0], records/kinds)
	}
}

// catchUp gives a proxy's peak until the output has so many offsets, or the limit has passed, and says how far it came.
func (s *testbed) catchUp(ctx context.Context, policies, output string, want int) ([]figure.Comparison, error) {
	bare, err := s.StartProxy(ctx, &s.Cleanups, s.id, s.Bootstrap, "")
	if err != nil {
		return nil, err
	}
	baseline, err := bare.PeakResident()
	if bare.Stop(); err != nil {
		return nil, err
	}
	p, err := s.StartProxy(ctx, &s.Cleanups, s.id, s.Bootstrap, policies)
	if err != nil {
		return nil, err
	}
	var peak, written int64
	began := time.Now()
	for written < int64(want) && peak < hopelessBytes && time.Since(began) < s.limit {
		ends, _ := s.Admin.ListCommittedOffsets(ctx, output) // it may not exist yet
		written = 0
		ends.Each(func(end kadm.ListedOffset) { written += max(end.Offset, 0) })
		if err = errors.Join(lab.Pause(ctx, lookInterval), p.Alive()); err == nil {
			peak, err = p.PeakResident()
		}
		if err != nil {
			return nil, fmt.Errorf("%w\nThe proxy's last output:\n%s", err, p.Output())
		}
	}
	if written == 0 && peak < hopelessBytes {
		return nil, fmt.Errorf("nothing reached %s. The proxy's last output:\n%s", output, p.Output())
	}
	return []figure.Comparison{
		line("", "MiB", float64(peak)/mebibyte, "no policy", float64(baseline)/mebibyte, 400),
		{Name: ", worked off", Unit: "%", Measured: []float64{min(100*float64(written)/float64(want), 100)}},
		{Name: ", in", Unit: "s", Measured: []float64{time.Since(began).Seconds()}},
	}, nil
}
