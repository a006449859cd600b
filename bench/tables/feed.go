//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/lab"
)

// watchedInterval is the pace of the writes that the watchers row watches.
const watchedInterval = 10 * time.Millisecond

// Neither writer compresses, as the Java producer does not unless it is told to.
func bulkWriter() []kgo.Opt {
	return []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(20 * time.Millisecond), kgo.MaxBufferedRecords(50_000)}
}

func promptWriter() []kgo.Opt {
	return []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0)}
}

// feed writes a dataset to one topic, in order.
type feed struct {
	data  *dataset
	topic string
	// keyed is false for a source, whose records have their keys only in their values.
	keyed   bool
	written int
}

// write makes the next writes flat out, and returns when all are acknowledged.
func (f *feed) write(ctx context.Context, client *kgo.Client, count int) error {
	return f.writeWhen(ctx, client, count, func(int) error { return nil })
}

func (f *feed) writeWhen(ctx context.Context, client *kgo.Client, count int, awaitTurn func(i int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(fmt.Errorf("write to topic %s: %w", f.topic, err))
		}
	}
	for i := 0; i < count && ctx.Err() == nil; i++ {
		if err := awaitTurn(i); err != nil {
			return err
		}
		buffer := appendKey(make([]byte, 0, keyBytes+valueBytes), f.data.keyOf(f.written))
		record := &kgo.Record{Topic: f.topic, Value: f.data.appendValue(buffer[keyBytes:], f.written)}
		if f.keyed {
			record.Key = buffer
		}
		client.Produce(ctx, record, acknowledged)
		f.written++
	}
	_ = client.Flush(ctx) // It fails only when ctx has ended.
	return context.Cause(ctx)
}

// observer returns once the writes that it should see have been noted in the tally.
type observer func(context.Context, *tally) error

// paced writes at a fixed rate for a window, and returns each observer's tally when all are complete.
// A write goes out when it is due, whatever has become of those before it.
func (f *feed) paced(ctx context.Context, client *kgo.Client, window, interval time.Duration, observers ...observer) ([]*tally, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, window+lab.Patience, fmt.Errorf("writes were still missing %s after the last", lab.Patience))
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	count, began := int(window/interval), time.Now()
	var tallies []*tally
	for _, observe := range observers {
		t := f.expect(count, began)
		t.interval = interval
		tallies = append(tallies, t)
		group.Go(func() error { return observe(ctx, t) })
	}
	group.Go(func() error {
		return f.writeWhen(ctx, client, count, func(i int) error { return lab.Pause(ctx, time.Until(began.Add(dueAfter(i, interval)))) })
	})
	return tallies, group.Wait()
}

func dueAfter(i int, interval time.Duration) time.Duration { return time.Duration(i+1) * interval }

// expect returns a tally for the next writes.
func (f *feed) expect(count int, began time.Time) *tally {
	return &tally{data: f.data, first: f.written, began: began, arrived: make([]time.Duration, count)}
}
