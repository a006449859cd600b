//go:build linux

package main

import (
	"context"
	"fmt"
)

const recordsPerCPUSecond metric = "records per CPU second"

// pipelines are Penstock and Kafka Streams, each with a full table from a source of its own.
type pipelines struct {
	proxy             *proxy
	penstock, streams *pipeline
}

func (s *testbed) startPipelines(ctx context.Context, replicas int16) (r pipelines, err error) {
	if r.penstock, r.proxy, err = s.startMaintainer(ctx, replicas); err != nil {
		return r, err
	}
	if err := s.fill(ctx, r.penstock); err != nil || s.profile != "" {
		return r, err
	}
	if r.streams, err = s.startStreams(ctx, replicas); err == nil {
		err = s.fill(ctx, r.streams)
	}
	if err != nil {
		return r, fmt.Errorf("with Kafka Streams: %w\nIts last output:\n%s", err, s.streams.Output())
	}
	return r, nil
}

func (s *testbed) maintain(ctx context.Context) ([]finding, error) {
	r, err := s.startPipelines(ctx, oneReplica)
	if err != nil {
		return nil, err
	}
	updateAll := func(p *pipeline) *trial {
		return &trial{run: func(ctx context.Context) (sample, error) {
			used, err := p.backlog(ctx, s.data.keys)
			return sample{recordsPerCPUSecond: float64(s.data.keys) / used.Seconds()}, err
		}}
	}
	penstock, streams := updateAll(r.penstock), updateAll(r.streams)
	rounds := s.rounds
	if s.data.keys > million { // A round then takes minutes, which evens it out.
		rounds = 1
	}
	if err := s.compare(ctx, r.proxy, rounds, penstock, streams); err != nil {
		return nil, err
	}
	return []finding{{
		work: "Records per CPU second", measured: penstock.spread(recordsPerCPUSecond),
		against: "Streams", reference: streams.spread(recordsPerCPUSecond), target: target{atLeast: 3},
	}}, nil
}
