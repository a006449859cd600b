package worker

import (
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/zap"

	"penstock/internal/job"
	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/maintain/state"
)

func TestAFullDiskStopsTheJob(t *testing.T) {
	var full atomic.Bool
	dir := disk.NewDir(t.TempDir(), zap.NewNop())
	dir.FS = errorfs.Wrap(dir.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".sst") {
			return syscall.ENOSPC
		}
		return nil
	}))
	r := &Run{Table: &define.Table{Name: "t", OnDisk: true, MaxMemoryBytes: 1 << 20}, Session: new(job.Session), Disk: dir}
	s, err := r.OpenScratch()
	if err != nil {
		t.Fatal(err)
	}
	defer s.Store.(*state.Disk).Discard()
	full.Store(true)
	for i := 0; i < 100 && s.Err() == nil; i++ {
		s.Set([]byte{'k', byte(i)}, make([]byte, 1<<20))
	}
	if cause := s.Store.Err(); !errors.Is(cause, disk.ErrFull) || !job.IsStopped(s.Err()) || !job.HasPassed(s.Err()) {
		t.Errorf("got %#v", s.Err())
	}
}

func TestWhatAStateStandsForIsStoredAsItsFormatSays(t *testing.T) {
	samples := testkit.ReadSamples(t, "state1.txt")
	var saved savedState
	err := json.Unmarshal([]byte(samples.Value("saved")), &saved)
	again, _ := json.Marshal(saved)
	samples.ExpectWhole("saved", string(again), err)
}
