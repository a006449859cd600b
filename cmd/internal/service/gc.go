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
	leastGCPercent, usualGCPercent, mostGCPercent = 8, 100, 800
	// leastGarbageBytes keeps a small heap at the usual pace.
	leastGarbageBytes = 64 << 20
	// backlogBytes is how much of the read budget is in use when jobs have a backlog.
	backlogBytes   = 1 << 20
	backlogRecheck = time.Second
)

// paceCollector runs until ctx ends, unless the user has set GOGC. A backlog turns a small
// heap over many times a second, and collecting that often would take a quarter of the CPU.
// A heap that is mostly tables' blocks costs little to collect, and so need not double in between.
func paceCollector(ctx context.Context, readBudget func() (used, limit int64)) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(usualGCPercent)
	collected, heap := wake.New(), []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	awaitCollection := func() {
		runtime.AddCleanup(new([32]byte), wake.Signal.Send, collected) // a smaller object may share its memory, and stay
	}
	awaitCollection()
	for percent := usualGCPercent; ; {
		// Once a backlog is over, the next collection may be minutes away.
		var recheck <-chan time.Time
		if percent > usualGCPercent {
			recheck = time.After(backlogRecheck)
		}
		select {
		case <-ctx.Done():
			return
		case <-recheck:
		case <-collected:
			awaitCollection()
		}
		metrics.Read(heap)
		used, limit := readBudget()
		if wanted := gcPercent(int64(heap[0].Value.Uint64()), int64(heap[1].Value.Uint64()), used, limit); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercent leaves room for as much garbage as the collector has to scan, and during a backlog for twice the read budget.
func gcPercent(live, scanned, used, limit int64) int {
	room := min(max(scanned, leastGarbageBytes), live)
	if used >= backlogBytes {
		room = max(room, 2*limit)
	}
	return int(min(max(100*max(room, 1)/max(live, 1), leastGCPercent), mostGCPercent))
}
