package service

import (
	"cmp"
	"errors"
	"math"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
)

// cores is what Go found at the start: GOMAXPROCS if that is set, or else the container's or the machine's cores.
var cores = runtime.GOMAXPROCS(0)

// reserveProcessors gives each event loop a Go processor of its own, and returns the number of loops.
// A loop keeps its processor while it waits in epoll, for up to 10 ms, and with none free nothing else would run.
// Parking the loops on Go's own poller cures that too, but doubles the CPU that light traffic takes.
func reserveProcessors(configured int) (loops int) {
	loops = cmp.Or(configured, cores)
	runtime.GOMAXPROCS(cores + loops)
	return loops
}

// limitMemory has the collector keep within nine tenths of the container's memory, unless a limit is set already.
func limitMemory(container memlimit.Provider, logger *zap.Logger) {
	if debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return
	}
	limit, err := memlimit.Set(memlimit.WithProvider(container))
	switch {
	case errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
	case err != nil:
		logger.Info("cannot read the container's memory limit; if it has one, set GOMEMLIMIT a little under it", zap.Error(err))
	case limit != math.MaxInt64:
		logger.Info("set Go's memory limit from the container's", zap.Int64("bytes", limit))
	}
}
