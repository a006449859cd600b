//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// tally notes when each of a run of writes reached an observer. Goroutines may share one if they note different writes.
type tally struct {
	data     *dataset
	first    int
	interval time.Duration
	began    time.Time
	arrived  []time.Duration // since began; zero until then
}

func (t *tally) note(write int, at time.Time) error {
	i := write - t.first
	switch {
	case i < 0 || i >= len(t.arrived):
		return fmt.Errorf("write %d arrived, and only %d to %d were expected", write, t.first, t.first+len(t.arrived)-1)
	case t.arrived[i] != 0:
		return fmt.Errorf("write %d arrived twice", write)
	}
	t.arrived[i] = max(at.Sub(t.began), 1)
	return nil
}

// latencies gives the median and the 99th percentile of paced writes, in milliseconds from when each was due.
func (t *tally) latencies() (median, p99 float64, err error) {
	delays := make([]float64, len(t.arrived))
	for i, at := range t.arrived {
		if at == 0 {
			return 0, 0, fmt.Errorf("write %d never arrived", t.first+i)
		}
		delays[i] = milliseconds(at - dueAfter(i, t.interval))
	}
	slices.Sort(delays)
	rank := func(percent int) float64 { return delays[(len(delays)*percent+99)/100-1] }
	return rank(50), rank(99), nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// follower is a stock consumer that reads committed records.
type follower struct {
	client *kgo.Client
	// last has each partition's last record.
	last [partitions]*kgo.Record
}

// follow starts at the topic's present end.
func (s *testbed) follow(ctx context.Context, bootstrap, topic string) (*follower, error) {
	ends, err := s.ends(ctx, topic)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]kgo.Offset{}
	for partition, end := range ends {
		offsets[int32(partition)] = kgo.NewOffset().At(end)
	}
	client, err := s.client(bootstrap,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: offsets}), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return &follower{client: client}, err
}

func (f *follower) observe(ctx context.Context, t *tally) error {
	for seen := 0; seen < len(t.arrived); {
		fetches := f.client.PollFetches(ctx)
		now := time.Now()
		if err := fetchFailure(ctx, fetches); err != nil {
			return fmt.Errorf("after %d records of %d: %w", seen, len(t.arrived), err)
		}
		for record := range fetches.RecordsAll() {
			write, err := t.data.identify(record.Key, record.Value)
			if err == nil {
				err = t.note(write, now)
			}
			if err != nil {
				return fmt.Errorf("read topic %s: %w", record.Topic, err)
			}
			f.last[record.Partition] = record
			seen++
		}
	}
	return nil
}

func fetchFailure(ctx context.Context, fetches kgo.Fetches) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fetches.Err()
}
