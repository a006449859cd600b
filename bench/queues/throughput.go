//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/lab"
)

const (
	workTime    = 5 * time.Millisecond
	pollRecords = 500
	warmUp      = 3 * time.Second
)

// workerPool is consumers that count the records which they have worked off.
type workerPool struct {
	done, busy atomic.Int64
}

// startWorkers starts consumers, which settle each poll before the next.
func (r *rig) startWorkers(ctx context.Context, count int, work time.Duration, settle func(*kgo.Client, context.Context) error, bootstrap string, options ...kgo.Opt) (*workerPool, error) {
	c := &workerPool{}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer r.AtClose(func() {
		stop()
		running.Wait()
	})
	for range count {
		client, err := r.client(bootstrap, options...)
		if err != nil {
			return nil, err
		}
		running.Go(func() {
			for begun := false; ctx.Err() == nil; {
				records := client.PollRecords(ctx, pollRecords).Records()
				if !begun && len(records) > 0 {
					begun = true
					c.busy.Add(1)
				}
				for _, record := range records {
					if work > 0 && ctx.Err() == nil {
						time.Sleep(work)
					}
					record.Ack(kgo.AckAccept) // it does nothing outside a share group
					c.done.Add(1)
				}
				_ = settle(client, ctx) // one fails only in a rebalance, before the window
			}
		})
	}
	return c, nil
}

// rate is measured once every consumer has work. It ends early, at nine tenths of
// the backlog, so that nobody is idle within it.
func (c *workerPool) rate(ctx context.Context, window time.Duration, consumers int, records int64) (float64, error) {
	err := lab.PollFor(ctx, trialTimeout, ctx.Err, func() error {
		if c.busy.Load() < int64(consumers) {
			return errors.New("some consumer has had no record")
		}
		return nil
	})
	runUntil := func(limit time.Duration, done int64) {
		for began := time.Now(); err == nil && time.Since(began) < limit && c.done.Load() < done; {
			err = lab.Pause(ctx, 10*time.Millisecond)
		}
	}
	if runUntil(warmUp, records/4); err != nil {
		return 0, err
	}
	began, before := time.Now(), c.done.Load()
	runUntil(window, records/10*9)
	if time.Since(began) < window/6 {
		return 0, errors.New("the backlog ran out before it could be measured; raise -records")
	}
	return float64(c.done.Load()-before) / time.Since(began).Seconds(), err
}

func throughQueue(consumers, records int, work time.Duration) trial {
	return func(ctx context.Context, r *rig) (float64, error) {
		bootstrap, topic, admin, err := r.queue(ctx, "shared", records, 0)
		if err != nil {
			return 0, err
		}
		// The first to join would have much of the backlog before the last has a lane.
		if err := r.callGroup(ctx, admin, "/pause"); err != nil {
			return 0, err
		}
		c, err := r.startWorkers(ctx, consumers, work, (*kgo.Client).CommitUncommittedOffsets, bootstrap,
			kgo.ConsumerGroup(r.id), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(500*time.Millisecond))
		if err = errors.Join(err, r.awaitStable(ctx, consumers), r.callGroup(ctx, admin, "/resume")); err != nil {
			return 0, err
		}
		return c.rate(ctx, r.window, consumers, int64(records))
	}
}

func (r *rig) awaitStable(ctx context.Context, members int) error {
	return lab.PollFor(ctx, trialTimeout, ctx.Err, func() error {
		described, err := r.Admin.DescribeGroups(ctx, r.id)
		idle := func(m kadm.DescribedGroupMember) bool {
			assigned, _ := m.Assigned.AsConsumer()
			return assigned == nil || len(assigned.Topics) == 0
		}
		if group := described[r.id]; err == nil && (group.State != "Stable" || len(group.Members) != members || slices.ContainsFunc(group.Members, idle)) {
			return errors.New("the group is still forming")
		}
		return err
	})
}

func (r *rig) callGroup(ctx context.Context, admin *lab.Admin, route string) error {
	_, err := admin.Post(ctx, "/v1/groups/"+r.id+route, "")
	return err
}

func working(consumers int) trial { return throughQueue(consumers, 100_000, workTime) }
func drainQueue(consumers int) trial {
	return func(ctx context.Context, r *rig) (float64, error) {
		return throughQueue(consumers, r.backlog, 0)(ctx, r)
	}
}

// drainShareGroup goes straight to the brokers, which have their default limits.
func drainShareGroup(consumers int) trial {
	return func(ctx context.Context, r *rig) (float64, error) {
		topic, err := r.source(ctx, 1, r.backlog, 0)
		if err != nil {
			return 0, err
		}
		direct, err := r.client(r.Bootstrap)
		if err != nil {
			return 0, err
		}
		altered, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: r.id,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}}}).RequestWith(ctx, direct)
		if err != nil {
			return 0, err
		}
		// The pause lets the setting reach every broker.
		if err := errors.Join(kerr.ErrorForCode(altered.Resources[0].ErrorCode), lab.Pause(ctx, time.Second)); err != nil {
			return 0, err
		}
		c, err := r.startWorkers(ctx, consumers, 0, (*kgo.Client).FlushAcks, r.Bootstrap, kgo.ShareGroup(r.id), kgo.ConsumeTopics(topic))
		if err != nil {
			return 0, err
		}
		// The broker's limit on locked records may leave some of many consumers without any.
		return c.rate(ctx, r.window, 1, int64(r.backlog))
	}
}
