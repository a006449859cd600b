//go:build linux

package main

import (
	"cmp"
	"context"
)

func (s *testbed) memory(ctx context.Context) ([]finding, error) {
	t, err := s.startInPlace(ctx)
	if err != nil {
		return nil, err
	}
	indexed, err := s.heapPerRow(ctx, t.proxy, func(count int) error { return t.load(ctx, count) })
	if err != nil {
		return nil, err
	}
	t.proxy.Stop()

	p, proxy, err := s.startMaintainer(ctx, oneReplica)
	if err != nil {
		return nil, err
	}
	maintained, err := s.heapPerRow(ctx, proxy, func(count int) error {
		_, err := p.backlog(ctx, count)
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.profile != "" {
		return nil, cmp.Or(proxy.SaveHeapProfile(ctx, s.profile), errProfiled)
	}
	line := func(table string, bytes float64) finding {
		return finding{
			work: "Live heap a row beyond keys and values, " + table, unit: "B",
			measured: once(bytes), target: target{atMost: 150},
		}
	}
	return []finding{line("in place", indexed), line("from a source", maintained)}, nil
}

// heapPerRow fills an empty table. It then updates half of the rows, as use does.
func (s *testbed) heapPerRow(ctx context.Context, p *proxy, write func(count int) error) (float64, error) {
	empty, err := p.liveHeap(ctx)
	if err != nil {
		return 0, err
	}
	for _, count := range []int{s.data.keys, s.data.keys / 2} {
		if err := write(count); err != nil {
			return 0, err
		}
	}
	full, err := p.liveHeap(ctx)
	return (full - empty - s.data.bytes()) / float64(s.data.keys), err
}

// liveHeap collects twice, since a pool keeps its spare buffers through one collection.
func (p *proxy) liveHeap(ctx context.Context) (float64, error) {
	if _, err := p.Collected(ctx); err != nil {
		return 0, err
	}
	return p.Collected(ctx, "go_memstats_heap_alloc_bytes")
}
