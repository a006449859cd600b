//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"penstock/bench/internal/batch"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/link"
	"penstock/bench/internal/sink"
)

// firstConnections are opened before the first reading, so that what the proxy sets up once is not charged to the rest.
const firstConnections = 500

// measureIdle finds by how much Penstock grows for each connection that has produced once and then stays quiet.
func (s *testbed) measureIdle(ctx context.Context) (sample, error) {
	var open []*link.Conn
	defer func() {
		for _, conn := range open {
			conn.Close()
		}
	}()
	records := batch.New(s.work.records, s.work.recordBytes).Bytes()
	var resident, heap [2]float64
	for i, total := range []int{firstConnections, firstConnections + s.work.connections} {
		for len(open) < total {
			conn, err := link.Dial(ctx, s.address, link.Options{Timeout: lab.Patience})
			if err == nil {
				open = append(open, conn)
				err = produceOnce(conn, records)
			}
			if err != nil {
				return sample{}, fmt.Errorf("with %d connections open, each of which takes two of the files that "+
					"`ulimit -Hn` allows a process: %w", len(open), err)
			}
		}
		var err error
		if heap[i], err = s.admin.Collected(ctx, "go_memstats_heap_alloc_bytes", "go_memstats_stack_inuse_bytes"); err != nil {
			return sample{}, err
		}
		size, err := s.proxy.Resident()
		if err := errors.Join(err, s.checkPath(total)); err != nil {
			return sample{}, err
		}
		resident[i] = float64(size)
	}
	added := float64(s.work.connections)
	return sample{ResidentBytes: (resident[1] - resident[0]) / added, HeapBytes: (heap[1] - heap[0]) / added}, nil
}

func produceOnce(conn *link.Conn, records []byte) error {
	topic, _, err := describe(conn, sink.Topic)
	if err != nil {
		return err
	}
	return write(conn, topic, records, 0, 1)
}
