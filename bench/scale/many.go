//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// jobSet is the sources of many jobs, and where the route's output goes.
type jobSet struct {
	*testbed
	name                 string
	tables, queues       []string
	routed, destination  string
	partitions, loadings int
}

// footprint is what a proxy with a jobSet uses.
type footprint struct{ firstStart, restart, startConnections, connections, idleCPU, resident float64 }

func (s *testbed) many(ctx context.Context) ([]figure.Comparison, error) {
	const against = "one of each"
	one, err := s.runJobs(ctx, "one", 1, 1, 1)
	if err != nil {
		return nil, err
	}
	many, err := s.runJobs(ctx, "many", s.scaled(1000), s.scaled(100), s.scaled(1024))
	return []figure.Comparison{
		line(", ready with topics to create", "s", many.firstStart, against, one.firstStart, 60),
		line(", ready after a restart", "s", many.restart, against, one.restart, 60),
		line(", most connections to a broker while starting", "", many.startConnections, against, one.startConnections, 16),
		line(", most connections to a broker once ready", "", many.connections, against, one.connections, 16),
		line(", idle", "% of a core", many.idleCPU, against, one.idleCPU, 5),
		line(", peak resident", "MiB", many.resident, against, one.resident, 0),
	}, err
}

func (s *testbed) runJobs(ctx context.Context, name string, tables, queues, partitions int) (used footprint, _ error) {
	var running lab.Cleanups
	defer running.Close()
	f := &jobSet{testbed: s, name: s.id + "-" + name, partitions: partitions}
	var routed, destination []string
	var errs [4]error
	f.tables, errs[0] = s.create(ctx, name+"-rows", tables, 1)
	f.queues, errs[1] = s.create(ctx, name+"-jobs", queues, 1)
	routed, errs[2] = s.create(ctx, name+"-in", 1, partitions)
	destination, errs[3] = s.create(ctx, name+"-out", 1, 3)
	if err := errors.Join(errs[:]...); err != nil {
		return used, err
	}
	f.routed, f.destination = routed[0], destination[0]

	brokers, err := s.Admin.ListBrokers(ctx)
	if err != nil {
		return used, err
	}
	var p *lab.Proxy
	for _, seconds := range []*float64{&used.firstStart, &used.restart} {
		if p != nil {
			p.Terminate(ctx)
		}
		err := f.load(ctx)
		began := time.Now()
		if err == nil {
			p, err = s.LaunchPenstock(ctx, &running, f.name, s.Bootstrap, f.policies())
		}
		if err == nil {
			err = watchConnections(ctx, p, brokers, &used.startConnections, func() error { return f.awaitReady(ctx, p) })
		}
		if err != nil {
			return used, err
		}
		*seconds = time.Since(began).Seconds()
		log.Printf("%d tables, %d queues and %d routed partitions are ready after %.1f s", tables, queues, partitions, *seconds)
	}

	errs[0] = lab.Pause(ctx, s.window/3) // for the last checkpoints
	cpu, err := lab.CPUDuring(p, func() error {
		return watchConnections(ctx, p, brokers, &used.connections, func() error { return lab.Pause(ctx, s.window) })
	})
	if s.profile != "" && name == "many" {
		errs[1] = p.SaveCPUProfile(ctx, s.profile)
	}
	peak, peakErr := p.PeakResident()
	used.idleCPU, used.resident = 100*cpu.Seconds()/s.window.Seconds(), float64(peak)/mebibyte
	return used, errors.Join(errors.Join(errs[:]...), err, peakErr)
}

func (f *jobSet) policies() string {
	var text strings.Builder
	text.WriteString("sow:\n")
	for _, source := range f.tables {
		fmt.Fprintf(&text, "  - {name: %[1]s.table, source: %[1]s, key: [/id]}\n", source)
	}
	text.WriteString("subscriptions:\n")
	for _, source := range f.queues {
		fmt.Fprintf(&text, "  - {group: %[1]s.group, type: shared, source: %[1]s, queue_topic: %[1]s.queue, start: earliest, lanes: %d}\n", source, f.lanes)
	}
	fmt.Fprintf(&text, "routes: [{name: %s, source: %s, start: earliest, rules: [{to: {kafka: {topic: %s}}}]}]", f.name, f.routed, f.destination)
	return text.String()
}

// load gives every source partition one more record. A proxy is ready once each of them has come out.
func (f *jobSet) load(ctx context.Context) error {
	f.loadings++
	value, single := fmt.Appendf(nil, `{"id":%d}`, f.loadings), slices.Concat(f.tables, f.queues)
	return f.write(ctx, len(single)+f.partitions, func(i int) *kgo.Record {
		if i < len(single) {
			return &kgo.Record{Topic: single[i], Value: value}
		}
		return &kgo.Record{Topic: f.routed, Partition: int32(i - len(single)), Value: value}
	})
}

func (f *jobSet) awaitReady(ctx context.Context, p *lab.Proxy) error {
	err := f.await(ctx, p, func() error {
		_, err := p.Get(ctx, "/readyz")
		return err
	})
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error { return f.awaitTables(ctx, p, len(f.tables), f.loadings) })
	all.Go(func() error { return f.awaitQueues(ctx, p) })
	all.Go(func() error { return f.awaitRoute(ctx) })
	return all.Wait()
}

func (f *jobSet) awaitQueues(ctx context.Context, p *lab.Proxy) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(50)
	for _, source := range f.queues {
		workers.Go(func() error {
			return f.await(ctx, p, func() error {
				answer, err := p.Post(ctx, "/v1/groups/"+source+".group/consume", `{"max_messages":1,"ack_later":false}`)
				if err == nil && !bytes.Contains(answer, fmt.Appendf(nil, `{"id":%d}`, f.loadings)) {
					err = fmt.Errorf("the queue on %s gives %s", source, answer)
				}
				return err
			})
		})
	}
	return workers.Wait()
}

func (f *jobSet) awaitRoute(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, f.limit)
	defer cancel()
	reader, err := f.client(kgo.ConsumeTopics(f.destination), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(lookInterval))
	if err != nil {
		return err
	}
	defer reader.Close()
	for read, want := 0, f.partitions*f.loadings; read < want; {
		if read += reader.PollFetches(ctx).NumRecords(); ctx.Err() != nil {
			return fmt.Errorf("the route has written %d records of %d: %w", read, want, ctx.Err())
		}
	}
	return nil
}

// watchConnections raises most to the number that the proxy has to any one broker, during some work.
func watchConnections(ctx context.Context, p *lab.Proxy, brokers kadm.BrokerDetails, most *float64, work func() error) error {
	ctx, done := context.WithCancel(ctx)
	var both errgroup.Group
	both.Go(func() error {
		defer done()
		return work()
	})
	both.Go(func() error {
		for ; ctx.Err() == nil; _ = lab.Pause(ctx, 2*lookInterval) {
			ports, err := p.Ports()
			if err != nil {
				return err
			}
			byPort := map[uint16]float64{}
			for connection := range ports.Connected {
				byPort[connection[1]]++
			}
			for _, broker := range brokers {
				*most = max(*most, byPort[uint16(broker.Port)])
			}
		}
		return nil
	})
	return both.Wait()
}
