//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/lab"
)

// tableOwner is a process that writes a table's topic from a source, and holds the table in its memory.
type tableOwner interface {
	Alive() error
	CPU() (time.Duration, error)
	value(ctx context.Context, key []byte) ([]byte, error)
	rows(ctx context.Context) (int, error)
}

func checkRows(ctx context.Context, k tableOwner, want int) error {
	got, err := k.rows(ctx)
	if err == nil && got != want {
		err = fmt.Errorf("the table has %d rows, and not %d", got, want)
	}
	return err
}

// pipeline is a source, the table that is keyed by its content, and their owner.
type pipeline struct {
	*feed
	table string
	owner tableOwner
	// bulk and auditor talk to the brokers, so that the owner does only its own work.
	bulk    *kgo.Client
	auditor *follower
}

func (s *testbed) newPipeline(ctx context.Context, name string, replicas int16) (*pipeline, error) {
	source, err := s.createSource(ctx, name+"-source", replicas)
	if err != nil {
		return nil, err
	}
	p := &pipeline{feed: &feed{data: s.data, topic: source}}
	if p.table, err = s.createTable(ctx, name+"-table", replicas); err != nil {
		return nil, err
	}
	if p.bulk, err = s.client(s.Bootstrap, append(bulkWriter(), kgo.TransactionalID(source), kgo.TransactionTimeout(loadLimit))...); err != nil {
		return nil, err
	}
	p.auditor, err = s.follow(ctx, s.Bootstrap, p.table)
	return p, err
}

func (s *testbed) startMaintainer(ctx context.Context, replicas int16) (*pipeline, *proxy, error) {
	p, err := s.newPipeline(ctx, "proxy", replicas)
	if err != nil {
		return nil, nil, err
	}
	proxy, err := s.startProxy(ctx, fmt.Sprintf("{name: %s, source: %s, key: [/id], %s}", p.table, p.topic, roomy))
	if err != nil {
		return nil, nil, err
	}
	p.owner = proxyTable{proxy, p.table}
	return p, proxy, proxy.awaitRows(ctx, p.table, 0)
}

func (s *testbed) startStreams(ctx context.Context, replicas int16) (*pipeline, error) {
	p, err := s.newPipeline(ctx, "streams", replicas)
	if err != nil {
		return nil, err
	}
	p.owner = s.streams
	s.AtClose(func() { _, _ = s.streams.Ask("stop") }) // If it fails, so does the next start.
	_, err = s.streams.Ask("start", s.Bootstrap, s.name("streams"), p.topic, p.table)
	return p, err
}

// backlog makes the next writes in one transaction, so that the owner, which is running and idle, meets them all
// at once. It returns the owner's CPU time from the commit until its memory has the last of them.
func (p *pipeline) backlog(ctx context.Context, count int) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, loadLimit)
	defer cancel()
	expected := p.expect(count, time.Now())
	if err := p.bulk.BeginTransaction(); err != nil {
		return 0, err
	}
	if err := p.write(ctx, p.bulk, count); err != nil {
		return 0, err
	}
	used, err := lab.CPUDuring(p.owner, func() error {
		if err := p.bulk.EndTransaction(ctx, kgo.TryCommit); err != nil {
			return fmt.Errorf("commit to topic %s: %w", p.topic, err)
		}
		if err := p.auditor.observe(ctx, expected); err != nil {
			return err
		}
		return p.awaitIndex(ctx)
	})
	if err != nil {
		return 0, err
	}
	return used, checkRows(ctx, p.owner, min(p.written, p.data.keys))
}

// awaitIndex relies on an owner applying each partition in order.
func (p *pipeline) awaitIndex(ctx context.Context) error {
	for _, last := range p.auditor.last {
		if last == nil {
			return fmt.Errorf("a partition of topic %s has no records", p.table)
		}
		err := lab.PollFor(ctx, loadLimit, p.owner.Alive, func() error {
			value, err := p.owner.value(ctx, last.Key)
			if err == nil && !bytes.Equal(value, last.Value) {
				err = fmt.Errorf("the key %s has the value %q in memory, and %q in its topic", last.Key, value, last.Value)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fill writes every key, and goes on until Kafka Streams, if it is the owner, has compiled its hot code.
func (s *testbed) fill(ctx context.Context, p *pipeline) error {
	jvm, _ := p.owner.(*streamsJVM)
	for {
		if _, err := p.backlog(ctx, s.data.keys); err != nil || jvm == nil {
			return err
		}
		if jvm.processed += s.data.keys; jvm.processed >= s.warmupWrites {
			return nil
		}
	}
}
