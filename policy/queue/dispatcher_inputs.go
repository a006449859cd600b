package queue

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

const (
	maxOffer     = 10_000
	trimInterval = 10 * time.Second
)

// inputs is the goroutines that wait on a dispatcher's behalf.
type inputs struct {
	source chan []*kgo.Record
	// requests says that the log has grown.
	requests wake.Signal
	failure  chan error
	// committed is the last state that was written.
	committed atomic.Pointer[stored.State]
	close     func()
}

func (d *dispatcher) listen(ctx context.Context) (*inputs, error) {
	places := map[int32]kgo.Offset{}
	for partition, offset := range d.engine.State().Read {
		places[int32(partition)] = kgo.NoResetOffset().At(offset)
	}
	c := d.m.deps.Cluster
	source, err := c.NewKafka(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{d.Source: places}), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxBytes(4<<20), kgo.FetchMaxWait(time.Second))
	if err != nil {
		return nil, err
	}
	log, err := c.NewKafka(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{d.Log: {stored.Requests: kgo.NewOffset().At(d.engine.Next())}}))
	if err != nil {
		source.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	in := &inputs{source: make(chan []*kgo.Record), requests: wake.New(), failure: make(chan error, 2)}
	ids := d.engine.State().Topics
	var running sync.WaitGroup
	running.Go(func() { in.failure <- in.readSource(ctx, source) })
	running.Go(func() { in.failure <- d.check(ctx, ids) })
	running.Go(func() { d.trim(ctx, in) })
	running.Go(func() {
		for log.PollFetches(ctx); ctx.Err() == nil; log.PollFetches(ctx) {
			in.requests.Send()
		}
	})
	in.close = func() {
		stop()
		running.Wait()
		source.Close()
		log.Close()
	}
	return in, nil
}

func (in *inputs) readSource(ctx context.Context, client *kgo.Client) error {
	for {
		fetches := client.PollRecords(ctx, maxOffer)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read the source: %w", err)
		}
		select {
		case in.source <- fetches.Records():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// check ends the run when one of its topics has changed.
func (d *dispatcher) check(ctx context.Context, ids map[string]string) error {
	for wake.Pause(ctx, checkInterval) {
		if err := d.session.Check(ctx); err != nil {
			return err
		}
		d.session.Recovered()
		for _, name := range []string{d.Dead, d.Log, d.Keys} {
			if topic, err := d.m.deps.Cluster.Describe(ctx, name); err != nil || topic.HexID() != ids[name] {
				return cmp.Or(err, job.ErrRestart)
			}
		}
	}
	return ctx.Err()
}

// trim deletes what is finished. It stays one round behind, and in a lane never
// passes the group's own commit: a consumer that found its offset gone would jump
// to the lane's end, and its next commit would acknowledge what it had not read.
func (d *dispatcher) trim(ctx context.Context, in *inputs) {
	var last *stored.State
	var done kadm.Offsets
	for ; wake.Pause(ctx, trimInterval); last = in.committed.Load() {
		if last == nil {
			continue
		}
		var due kadm.Offsets
		add := func(topic string, partition int32, offset int64) {
			if before, _ := done.Lookup(topic, partition); offset > before.At {
				due.AddOffset(topic, partition, offset, -1)
			}
		}
		for number, lane := range last.Lanes {
			if !lane.Bogus {
				add(d.Queue, number, min(lane.Floor(), lane.Committed))
			}
		}
		for partition, line := range last.Waiting {
			add(d.Log, partition, line.Next)
		}
		add(d.Log, stored.Requests, last.Requests)
		add(d.Log, stored.Handed, last.Handed.Floor())
		add(d.Dead, 0, last.Dead.Next)
		if len(due) == 0 {
			continue
		}
		results, err := d.m.deps.Cluster.Admin().DeleteRecords(ctx, due)
		if err = cmp.Or(err, results.Error()); err == nil {
			due.Each(done.Add)
		} else if ctx.Err() == nil {
			d.m.deps.Logger.Warn("cannot trim a queue's topics", zap.String("group", d.group), zap.Error(err))
		}
	}
}
