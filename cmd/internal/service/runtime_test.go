package service

import (
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestEveryCoreHasAProcessorThatNoLoopHolds(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for configured, want := range map[int]int{0: cores, 1: 1, 64: 64} {
		loops := reserveProcessors(configured)
		if free := runtime.GOMAXPROCS(0) - loops; loops != want || free != cores {
			t.Errorf("loops: %d gave %d loops and %d free processors, want %d and %d", configured, loops, free, want, cores)
		}
	}
}

func TestTheMemoryLimitFollowsTheContainersUnlessTheUserSetOne(t *testing.T) {
	const gib, none = 1 << 30, math.MaxInt64
	failing := func(err error) memlimit.Provider { return func() (uint64, error) { return 0, err } }
	for _, c := range []struct {
		name, variable string
		container      memlimit.Provider
		before, want   int64
		logLines       int
	}{
		{"a container", "", memlimit.Limit(10 * gib), none, 9 * gib, 1},
		{"GOMEMLIMIT", "20GiB", memlimit.Limit(10 * gib), 20 * gib, 20 * gib, 0},
		{"GOMEMLIMIT=off", "off", memlimit.Limit(10 * gib), none, none, 0},
		{"a limit from the program's own main", "", memlimit.Limit(10 * gib), 5 * gib, 5 * gib, 0},
		{"a container with no limit", "", failing(memlimit.ErrNoLimit), none, none, 0},
		{"no container", "", failing(memlimit.ErrNoCgroup), none, none, 0},
		{"an unreadable limit", "", failing(errors.New("permission denied")), none, none, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("GOMEMLIMIT", c.variable)
			defer debug.SetMemoryLimit(debug.SetMemoryLimit(c.before))
			core, logs := observer.New(zap.InfoLevel)
			limitMemory(c.container, zap.New(core))
			if got := debug.SetMemoryLimit(-1); got != c.want || logs.Len() != c.logLines {
				t.Errorf("the limit is %d, want %d; the log has %v", got, c.want, logs.All())
			}
		})
	}
}
