package service

import (
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"

	"penstock/internal/testkit"
)

func TestGarbageGetsRoomByTheCostOfCollectingAndForABacklog(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		live, scanned, used int64
		want                int
	}{
		{32 * mib, mib, 0, 100}, {32 * mib, mib, 8 * mib, 400}, {mib, mib, 8 * mib, 800}, {1024 * mib, 1024 * mib, 64 * mib, 100},
		{256 * mib, mib, 0, 25}, {256 * mib, mib, 8 * mib, 50}, {4096 * mib, 64 * mib, 0, 8},
	} {
		if got := gcPercent(c.live, c.scanned, c.used, 64*mib); got != c.want {
			t.Errorf("%+v gave %d", c, got)
		}
	}
}

func TestTheCollectorsPaceFollowsABacklog(t *testing.T) {
	t.Setenv("GOGC", "")
	var used atomic.Int64
	var pacing sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer pacing.Wait()
	defer stop()
	pacing.Go(func() { paceCollector(ctx, func() (int64, int64) { return used.Load(), 1 << 40 }) })
	for _, step := range []struct{ used, want int64 }{{backlogBytes, mostGCPercent}, {0, usualGCPercent}} {
		used.Store(step.used)
		testkit.Eventually(t, fmt.Sprint("GOGC is ", step.want), func() bool {
			if step.used > 0 { // a backlog's end must not wait for a collection
				runtime.GC()
			}
			percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(percent)
			return int64(percent[0].Value.Uint64()) == step.want
		})
	}
}
