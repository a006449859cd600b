package service

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"penstock/internal/wake"
)

const (
	usualGCPercent, mostGCPercent = 100, 800
	// backlogBytes is how much of the read budget is in use when jobs have a backlog.
	backlogBytes   = 1 << 20
	backlogRecheck = time.Second
)

// paceCollector runs until ctx ends, unless the user has set GOGC. A backlog turns a small
// heap over many times a second, and collecting that often would take a quarter of the CPU.
func paceCollector(ctx context.Context, readBudget func() (used, limit int64)) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(usualGCPercent)
	collected, live := wake.New(), []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	awaitCollection := func() {
		runtime.AddCleanup(new([32]byte), wake.Signal.Send, collected) // a smaller object may share its memory, and stay
	}
	awaitCollection()
	for percent := usualGCPercent; ; {
		// Once a backlog is over, the next collection may be minutes away.
		var recheck <-chan time.Time
		if percent != usualGCPercent {
			recheck = time.After(backlogRecheck)
		}
		select {
		case <-ctx.Done():
			return
		case <-recheck:
		case <-collected:
			awaitCollection()
		}
		metrics.Read(live)
		used, limit := readBudget()
		if wanted := gcPercent(int64(live[0].Value.Uint64()), used, limit); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercent leaves room for garbage of twice the read budget, during a backlog.
func gcPercent(live, used, limit int64) int {
	if used < backlogBytes {
		return usualGCPercent
	}
	return int(min(max(200*limit/max(live, 1), usualGCPercent), mostGCPercent))
}
