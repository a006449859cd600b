//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"penstock/bench/internal/lab"
)

// rig is what every row shares: the programs and the cluster.
type rig struct {
	options
	lab.Cleanups
	lab.Bench
	streams *streamsJVM // nil unless a row needs it
	// filled has the shared topic of each size that has been asked for.
	filled map[int]*feed
}

func (r *rig) setUp(ctx context.Context) (err error) {
	r.Penstock = r.binary
	if err := r.checkDisk(); err != nil {
		return err
	}
	if err := r.SetUp(ctx, &r.Cleanups); err != nil {
		return err
	}
	if slices.ContainsFunc(r.rows, func(r row) bool { return r.streams }) {
		r.streams = new(streamsJVM)
		// Its table takes about 350 bytes a row, and the collector should have room to spare.
		heapGiB := 2 + slices.Max(r.sizes)/million
		r.streams.Streams, err = r.StartStreams(ctx, &r.Cleanups, "KeyedTable", heapGiB)
	}
	return err
}

// checkDisk counts on no deleted topic's space: Kafka frees it only a minute later.
func (r *rig) checkDisk() error {
	if lab.KafkaIsRunning() { // Where it keeps its logs is not known.
		return nil
	}
	const storedBytes = valueBytes + keyBytes + 12
	var needed uint64
	for _, row := range r.rows {
		for _, keys := range row.sizes(r.sizes) {
			needed += uint64(row.copies(r.rounds) * keys * storedBytes)
		}
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(os.TempDir(), &disk); err != nil {
		return fmt.Errorf("find the free space in %s: %w", os.TempDir(), err)
	}
	if free := disk.Bavail * uint64(disk.Bsize); free < needed {
		return fmt.Errorf("the run may need %s of disk, and %s has %s free; set TMPDIR, or choose fewer -rows or -keys",
			humanize.Bytes(needed), os.TempDir(), humanize.Bytes(free))
	}
	return nil
}
