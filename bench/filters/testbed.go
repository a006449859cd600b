//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/orders"
)

const (
	partitions = 3
	// batchRecords is about what fits in the Java producer's default batch.
	batchRecords = 80
)

// testbed is what one row has started.
type testbed struct {
	options
	*lab.Bench
	lab.Cleanups
	// id is the topic's name, and is in every other that the row makes.
	id string
	// The topic has these batches over and over.
	batches []kmsg.RecordBatch
	// byQuantity sums up the topic's orders.
	byQuantity [orders.Quantities + 1]tally
	filters    int
}

// fill writes batches of its own making, so that the bare loop has exactly the stored ones.
func (s *testbed) fill(ctx context.Context, all []orders.Order, codec kgo.CompressionCodec) (err error) {
	for i := range s.records {
		o := all[i%len(all)]
		s.byQuantity[o.Quantity].add(o.Value)
	}
	if s.batches, err = orders.Batches(all, codec, batchRecords); err != nil {
		return err
	}
	s.AtClose(func() { s.DeleteTopics(context.WithoutCancel(ctx), s.id) })
	// Replicas would only cost time and disk: consumers read the leader.
	created, err := s.Admin.CreateTopic(ctx, partitions, 1, map[string]*string{"retention.ms": new("-1")}, s.id)
	if err != nil {
		return fmt.Errorf("create the topic %s: %w", s.id, err)
	}
	leaders, err := s.awaitLeaders(ctx)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Bootstrap))
	if err != nil {
		return err
	}
	defer client.Close()
	var writes errgroup.Group
	writes.SetLimit(8 * partitions)
	for i := range s.records / batchRecords {
		b, partition := s.batches[i%len(s.batches)], int32(i%partitions)
		writes.Go(func() error {
			request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(lab.Patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{{
				Topic: s.id, TopicID: created.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch.Seal(&b)}},
			}}}
			reply, err := request.RequestWith(ctx, client.Broker(int(leaders[partition])))
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
		})
	}
	return writes.Wait()
}

// awaitLeaders waits until each partition's leader answers for it.
func (s *testbed) awaitLeaders(ctx context.Context) (leaders [partitions]int32, _ error) {
	err := lab.Poll(ctx, ctx.Err, func() error {
		ends, endsErr := s.Admin.ListEndOffsets(ctx, s.id)
		topics, err := s.Admin.ListTopics(ctx, s.id)
		if err = errors.Join(endsErr, err, ends.Error(), topics.Error()); err == nil && (len(ends[s.id]) < partitions || len(topics[s.id].Partitions) < partitions) {
			err = fmt.Errorf("%s lacks a partition", s.id)
		}
		for partition, detail := range topics[s.id].Partitions {
			leaders[partition] = detail.Leader
		}
		return err
	})
	return leaders, err
}

// startProxies gives one with some filters, and one with none.
func (s *testbed) startProxies(ctx context.Context, filters string) (with, without *lab.Proxy, err error) {
	if with, err = s.StartProxy(ctx, &s.Cleanups, s.id+"with", s.Bootstrap, "filters: ["+filters+"]"); err == nil {
		without, err = s.StartProxy(ctx, &s.Cleanups, s.id+"without", s.Bootstrap, "")
	}
	return with, without, err
}

// nextFilter keeps 1% of the orders. Within the limit on rounds, it is one that the proxy has not seen.
func (s *testbed) nextFilter() filter {
	s.filters++
	return filter{quantity: 1 + s.filters%orders.Quantities}
}
