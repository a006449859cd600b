//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/internal/wake"
)

func queueDelay(ctx context.Context, r *rig) (float64, error) {
	source, err := r.source(ctx, 1, 1, 0)
	if err != nil {
		return 0, err
	}
	bootstrap, _, err := r.proxy(ctx, "type: shared, start: earliest, source: "+source)
	if err != nil {
		return 0, err
	}
	topic := source + "." + r.id
	worker, err := r.client(bootstrap, kgo.ConsumerGroup(r.id), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	if err != nil {
		return 0, err
	}
	// The worker commits beside its polling, so that no record waits in the client for a commit's reply.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	polled := wake.New()
	go func() {
		for {
			select {
			case <-polled:
				_ = worker.CommitUncommittedOffsets(ctx) // a failure shows as delay
			case <-ctx.Done():
				return
			}
		}
	}()
	return r.delay(ctx, bootstrap, source, worker, polled.Send)
}

func plainDelay(ctx context.Context, r *rig) (float64, error) {
	topic, err := r.source(ctx, 1, 1, 0)
	if err != nil {
		return 0, err
	}
	consumer, err := r.client(r.Bootstrap, kgo.ConsumeTopics(topic))
	if err != nil {
		return 0, err
	}
	return r.delay(ctx, r.Bootstrap, topic, consumer, func() {})
}

// delay gives the median in milliseconds from when each write was due. The topic's one record shows that the consumer has begun.
func (r *rig) delay(ctx context.Context, bootstrap, topic string, consumer *kgo.Client, polled func()) (float64, error) {
	writer, err := r.client(bootstrap, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return 0, err
	}
	for consumer.PollFetches(ctx).NumRecords() == 0 {
		if ctx.Err() != nil {
			return 0, fmt.Errorf("wait for the first record: %w", ctx.Err())
		}
	}
	polled()
	writeInterval := time.Second / time.Duration(r.rate)
	unmeasured, count, began := int(warmUp/writeInterval), int((warmUp+r.window)/writeInterval), time.Now()
	due := func(write int) time.Time { return began.Add(time.Duration(write) * writeInterval) }
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		outcome := kgo.AbortingFirstErrPromise(writer)
		for write := 0; write < count && lab.Pause(ctx, time.Until(due(write))) == nil; write++ {
			writer.Produce(ctx, &kgo.Record{Value: fmt.Appendf(nil, "%0*d", valueBytes, write)}, outcome.Promise())
		}
		return outcome.Err()
	})
	var delays []float64
	group.Go(func() error {
		for next := 0; next < count; polled() {
			fetches := consumer.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return fmt.Errorf("after %d records of %d: %w", next, count, err)
			}
			for record := range fetches.RecordsAll() {
				if write, err := strconv.Atoi(string(record.Value)); err != nil || write != next {
					return fmt.Errorf("got %q in place of write %d", record.Value, next)
				}
				if next >= unmeasured {
					delays = append(delays, time.Since(due(next)).Seconds()*1000)
				}
				next++
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return figure.SpreadOf(delays).Median, nil
}
