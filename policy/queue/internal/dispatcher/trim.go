package dispatcher

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.uber.org/zap"

	"penstock/internal/wake"
	"penstock/policy/queue/internal/stored"
)

const trimInterval = 10 * time.Second

// trim deletes what a stored state calls finished. It stays one round behind, and in a lane never
// passes the group's own commit: a consumer that found its offset gone would jump
// to the lane's end, and its next commit would acknowledge what it had not read.
func (d *dispatcher) trim(ctx context.Context) {
	var last *stored.State
	var done kadm.Offsets
	for ; wake.Pause(ctx, trimInterval); last = d.durable.Load() {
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
			if !lane.BeyondEnd {
				add(d.Queue, number, min(lane.Floor(), lane.Committed))
			}
		}
		for partition, line := range last.Waiting {
			add(d.Log, partition, line.Next)
		}
		add(d.Log, stored.Requests, last.Requests)
		add(d.Log, stored.HTTP, last.HTTP.Floor())
		add(d.Dead, 0, last.Dead.Next)
		if len(due) == 0 {
			continue
		}
		results, err := d.Cluster.Admin().DeleteRecords(ctx, due)
		if err = cmp.Or(err, results.Error()); err == nil {
			due.Each(done.Add)
		} else if ctx.Err() == nil {
			d.Logger.Warn("cannot trim a queue's topics", zap.String("group", d.Client.Group), zap.Error(err))
		}
	}
}
