package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"penstock/internal/wake"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.uber.org/zap"
)

const chunkBytes = 256 << 10

// compact keeps the log short. The oldest member does it, though it would do
// no harm if two did.
func (l *Log) compact(ctx context.Context) {
	for wake.Pause(ctx, l.heartbeatInterval()) {
		l.mu.Lock()
		id, acting := l.Self()
		state, every := l.State(), l.snapshotEvery
		var from session
		if acting {
			from = *l.session
		}
		l.mu.Unlock()
		if !acting || slices.MinFunc(state.Proxies(), func(a, b Proxy) int { return cmp.Compare(a.Joined, b.Joined) }).ID != id {
			continue
		}
		// A snapshot is due when replaying would cost more than loading one, or
		// when somebody has trimmed away what a new proxy would need.
		if state.Next()-from.covered < max(every, int64(state.Len())) && from.start <= from.covered {
			continue
		}
		if err := l.snapshot(ctx, id, state, from); err != nil && ctx.Err() == nil {
			l.logger.Warn("could not shorten the control log", zap.Error(err))
			wake.Pause(ctx, l.config.HeartbeatTimeout)
		}
	}
}

func (l *Log) snapshot(ctx context.Context, id ProxyID, state *State, from session) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, record := range state.Snapshot(id, chunkBytes) {
		if err := from.client.Kafka().ProduceSync(ctx, from.stored(record)).FirstErr(); err != nil {
			return fmt.Errorf("write a snapshot: %w", err)
		}
	}
	l.metrics.snapshots.Inc()
	// This also shows that the topic is still the one that was snapshotted.
	if _, err := l.Sync(ctx); err != nil {
		return err
	}
	if current, _ := l.Self(); current != id || from.covered <= from.start {
		return nil
	}
	// Trimming to the snapshot before leaves room for a peer that lags a little.
	var before kadm.Offsets
	before.AddOffset(l.name, 0, from.covered, -1)
	trimmed, err := l.config.Cluster.Admin().DeleteRecords(ctx, before)
	if err == nil {
		err = trimmed.Error()
	}
	if err != nil {
		return fmt.Errorf("trim topic %s: %w", l.name, err)
	}
	return nil
}
