package maintain

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"penstock/internal/backoff"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/worker"
)

const builtPause = 250 * time.Millisecond

// Await returns once the table's topic holds all that its sources held at the call.
func (m *Maintainer) Await(ctx context.Context) error { return m.Jobs.Await(ctx, m.Table.Job()) }

// AwaitBuilt returns once the table's topic is whole: its present build has
// caught up at some time. Unlike Await, it waits for no conflation window.
func (m *Maintainer) AwaitBuilt(ctx context.Context) error { return m.awaitBuilt(ctx, m.Table) }

func (m *Maintainer) awaitBuilt(ctx context.Context, t *define.Table) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var built atomic.Bool
	// Side by side, since isBuilt may wait for another job's transaction.
	go func() {
		for range backoff.Constant(builtPause).Attempts(ctx) {
			if m.isBuilt(ctx, t) {
				built.Store(true)
				cancel()
			}
		}
	}()
	// A job that is current is built too, and one that is not says how far it is behind.
	err := m.Jobs.Await(ctx, t.Job())
	if err == nil && m.Jobs.Known(t.Job()).Revision != t.Revision {
		err = fmt.Errorf("the table %s still has an earlier definition", t.Name)
	}
	if err != nil && !built.Load() && !m.isBuilt(ctx, t) {
		return err
	}
	return nil
}

func (m *Maintainer) isBuilt(ctx context.Context, t *define.Table) bool {
	// Not Latest: the caller may have seen a rebuild's tombstones before their progress shows.
	progress, err := m.Jobs.Progress(ctx, t.Job())
	if err != nil || !worker.IsBuilt(progress) || progress.Revision != t.Revision {
		return false
	}
	output, err := m.Cluster.Describe(ctx, t.Name)
	return err == nil && progress.Wrote(output) && progress.OutputPartitions == len(output.Leaders)
}
