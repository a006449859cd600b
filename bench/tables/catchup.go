//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	cold      metric = "cold"
	warm      metric = "warm"
	cacheHits metric = "cache hits"

	hitsMetric = "penstock_sow_chunk_cache_hits_total"
	// chillWrites are enough to reach every partition, and so to outdate all that the proxy has cached.
	chillWrites = 48
	// shortTrials is how much more often a trial runs that is over too soon to be even.
	shortTrials = 3
)

func (s *testbed) catchUpWithManyVersions(ctx context.Context) ([]finding, error) {
	t, err := s.startInPlace(ctx)
	if err == nil {
		err = t.load(ctx, manyVersions*s.data.keys)
	}
	if err != nil {
		return nil, err
	}
	return s.catchUp(ctx, t, s.rounds, target{atLeast: 10, speedUp: true})
}

func (s *testbed) catchUpWithOneVersion(ctx context.Context) ([]finding, error) {
	t, err := s.loadInPlace(ctx, "")
	if err != nil {
		return nil, err
	}
	rounds := s.rounds
	if s.data.keys <= million {
		rounds *= shortTrials
	}
	return s.catchUp(ctx, t, rounds, target{atMost: 1.1})
}

func (s *testbed) catchUp(ctx context.Context, t *inPlace, rounds int, goal target) ([]finding, error) {
	direct := &trial{run: func(ctx context.Context) (sample, error) {
		took, err := s.readState(ctx, s.Bootstrap, t.feed, t.written)
		return sample{elapsed: took}, err
	}}
	proxied := &trial{run: func(ctx context.Context) (sample, error) { return s.readColdThenWarm(ctx, t) }}
	// The proxy has just read the whole log, which has warmed the brokers up.
	if err := warmUp(ctx, proxied); err != nil {
		return nil, err
	}
	if err := s.compare(ctx, t.proxy, rounds, proxied, direct); err != nil {
		return nil, err
	}
	line := func(m metric, cache string) finding {
		return finding{
			work: "A new consumer reaches current state, " + cache, unit: "ms",
			measured: proxied.spread(m), against: "direct", reference: direct.spread(elapsed), target: goal,
		}
	}
	return []finding{
		line(cold, "cold cache"),
		line(warm, fmt.Sprintf("warm cache (%.0f chunks hit)", proxied.spread(cacheHits).Median)),
	}, nil
}

func (s *testbed) readColdThenWarm(ctx context.Context, t *inPlace) (sample, error) {
	if err := t.load(ctx, chillWrites); err != nil {
		return nil, err
	}
	measured := sample{}
	for _, m := range []metric{cold, warm} {
		runtime.GC()
		before, beforeErr := t.proxy.Metrics(ctx, hitsMetric)
		took, err := s.readState(ctx, t.proxy.bootstrap, t.feed, s.data.keys)
		after, afterErr := t.proxy.Metrics(ctx, hitsMetric)
		if err := errors.Join(beforeErr, err, afterErr); err != nil {
			return nil, err
		}
		if measured[m], measured[cacheHits] = took, after-before; m == cold && after != before {
			return nil, fmt.Errorf("the cache should have been cold, and had %g chunks", after-before)
		}
	}
	return measured, nil
}

// readState times a new consumer, in milliseconds, until it has every key's last value. It must get so many records.
func (s *testbed) readState(ctx context.Context, bootstrap string, f *feed, wantRecords int) (float64, error) {
	ends, err := s.ends(ctx, f.topic)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, loadLimit)
	defer cancel()
	state, records, began := make([][]byte, s.data.keys), 0, time.Now()
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ConsumeTopics(f.topic))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for reached := [partitions]int64{}; reached != ends; {
		fetches := client.PollFetches(ctx)
		if err := fetchFailure(ctx, fetches); err != nil {
			return 0, fmt.Errorf("read from %s, at offsets %v of %v: %w", bootstrap, reached, ends, err)
		}
		for record := range fetches.RecordsAll() {
			key, err := s.data.parseKey(record.Key)
			if err != nil {
				return 0, err
			}
			state[key], reached[record.Partition] = record.Value, record.Offset+1
			records++
		}
	}
	took := time.Since(began)
	if records != wantRecords {
		return 0, fmt.Errorf("a consumer of %s got %d records, and not %d", bootstrap, records, wantRecords)
	}
	return milliseconds(took), s.data.checkState(state, f.written)
}
