package job

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/semaphore"

	"penstock/internal/wake"
)

func TestJobsThatStartAtOnceDoNotTimeOutBehindEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &Ownership{task: &task{runner: &Runner{coordinatorSlots: semaphore.NewWeighted(coordinatorSlots)}}}
		// The coordinator answers one at a time, and so takes five times a step's limit for them all.
		coordinator := semaphore.NewWeighted(1)
		var jobs sync.WaitGroup
		var failed atomic.Int32
		for range 10 * coordinatorSlots {
			jobs.Go(func() {
				err := o.WithCoordinatorSlot(t.Context(), func(ctx context.Context) error {
					if err := coordinator.Acquire(ctx, 1); err != nil {
						return err
					}
					defer coordinator.Release(1)
					wake.Pause(ctx, StepTimeout/2/coordinatorSlots)
					return ctx.Err()
				})
				if err != nil {
					failed.Add(1)
				}
			})
		}
		if jobs.Wait(); failed.Load() > 0 {
			t.Fatalf("%d jobs timed out", failed.Load())
		}
	})
}
