//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/lab"
)

const (
	valueBytes   = 100
	trialTimeout = 5 * time.Minute
)

// rig is the cluster and the binary, and what the present trial has started.
type rig struct {
	lab.Cleanups
	lab.Bench
	// id is in every name that the present trial makes.
	id      string
	window  time.Duration
	rate    int
	backlog int
}

func (r *rig) try(ctx context.Context, measure trial) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	own := &rig{Bench: r.Bench, id: lab.NewID(), window: r.window, rate: r.rate, backlog: r.backlog}
	defer own.Close()
	own.AtClose(func() { own.DeleteTopics(context.WithoutCancel(ctx), own.id) })
	return measure(ctx, own)
}

// source makes a topic and writes records to its first partition. With keys set,
// they take turns among so many, and the last record has a key of its own.
func (r *rig) source(ctx context.Context, partitions int32, records, keys int) (string, error) {
	topic := "jobs-" + r.id
	if _, err := r.Admin.CreateTopic(ctx, partitions, -1, nil, topic); err != nil {
		return "", fmt.Errorf("create topic %s: %w", topic, err)
	}
	writer, err := r.client(r.Bootstrap, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return "", err
	}
	outcome, value := kgo.AbortingFirstErrPromise(writer), bytes.Repeat([]byte("x"), valueBytes)
	for i := range records {
		record := &kgo.Record{Value: value}
		if keys > 0 {
			record.Key = strconv.AppendInt(nil, int64(i%keys+i/(records-1)*keys), 10)
		}
		writer.Produce(ctx, record, outcome.Promise())
	}
	return topic, outcome.Err()
}

func (r *rig) client(bootstrap string, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(bootstrap), kgo.MetadataMinAge(100 * time.Millisecond)}, options...)...)
	if err == nil {
		r.AtClose(client.Close)
	}
	return client, err
}

// proxy starts Penstock with one subscription, whose group is the trial's id.
func (r *rig) proxy(ctx context.Context, subscription string) (bootstrap string, _ *lab.Admin, _ error) {
	p, err := r.StartProxy(ctx, &r.Cleanups, r.id, r.Bootstrap, fmt.Sprintf("subscriptions: [{group: %s, %s}]", r.id, subscription))
	if err != nil {
		return "", nil, err
	}
	return p.Bootstrap, p.Admin, nil
}

// queue starts a proxy with a queue that has its default settings, over a full source.
func (r *rig) queue(ctx context.Context, kind string, records, keys int) (bootstrap, topic string, admin *lab.Admin, _ error) {
	source, err := r.source(ctx, 1, records, keys)
	if err == nil {
		bootstrap, admin, err = r.proxy(ctx, fmt.Sprintf("type: %s, source: %s, start: earliest", kind, source))
	}
	return bootstrap, source + "." + r.id, admin, err
}
