//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/orders"
	"penstock/bench/internal/process"
)

const (
	partitions   = 3
	backlogLimit = 5 * time.Minute
)

// routeRules are those of e2e/programs/java/FiveRoutes.java.
var routeRules = [...]string{
	"all: [/price > 800, /qty > 50]",
	"all: [/side = 'sell', /region = 'eu']",
	"any: [/region = 'us', /region = 'ca']",
	"all: [/qty <= 20]",
	"all: [/price >= 100]",
}

// ruleOf gives the first of routeRules that an order meets, or -1.
func ruleOf(o orders.Order) int {
	return slices.Index([]bool{
		o.Cents > 80_000 && o.Quantity > 50, o.Side == "sell" && o.Region == "eu", o.Region == "us" || o.Region == "ca", o.Quantity <= 20, o.Cents >= 10_000,
	}, true)
}

func route(ctx context.Context, s *testbed) ([]figure.Comparison, error) {
	if err := s.StartCluster(ctx, &s.Cleanups); err != nil {
		return nil, err
	}
	s.AtClose(func() { s.DeleteTopics(context.WithoutCancel(ctx), s.id) })
	own, proxy, err := s.startRoute(ctx)
	if err != nil {
		return nil, err
	}
	baseline, err := s.startStreams(ctx)
	if err != nil {
		return nil, err
	}
	_, err = own.backlog(ctx)
	for err == nil && baseline.written < max(s.warmupRecords, 1) {
		_, err = baseline.backlog(ctx)
	}
	if err = errors.Join(err, lab.ProfileUnder(ctx, proxy.Admin, s.profile, own.backlog)); err != nil {
		return nil, err
	}
	figures, err := compare(ctx, s.rounds, 1, own.backlog, baseline.backlog)
	for _, rounds := range figures {
		for round, nanoseconds := range rounds {
			rounds[round] = 1e9 / nanoseconds
		}
	}
	if err != nil {
		return nil, err
	}
	return []figure.Comparison{{Unit: "records/CPU s", Measured: figures[0], Against: "Streams", Baseline: figures[1], AtLeast: 2}}, nil
}

func (s *testbed) startRoute(ctx context.Context) (*pipeline, *lab.Proxy, error) {
	p, err := s.newPipeline(ctx, "proxy")
	if err != nil {
		return nil, nil, err
	}
	var rules []string
	for i, rule := range routeRules {
		rules = append(rules, fmt.Sprintf("{%s, to: {kafka: {topic: %s}}}", rule, p.outputs[i]))
	}
	proxy, err := s.StartProxy(ctx, &s.Cleanups, s.id, s.Bootstrap,
		fmt.Sprintf("routes: [{name: five-%s, source: %s, start: earliest, default: discard, rules: [%s]}]", s.id, p.source, strings.Join(rules, ", ")))
	if err == nil {
		p.router = proxy.Process
	}
	return p, proxy, err
}

func (s *testbed) startStreams(ctx context.Context) (*pipeline, error) {
	p, err := s.newPipeline(ctx, "streams")
	if err != nil {
		return nil, err
	}
	jvm, err := s.StartStreams(ctx, &s.Cleanups, "FiveRoutes", 2)
	if err == nil {
		p.router = jvm.Process
		_, err = jvm.Ask(append([]string{"start", s.Bootstrap, s.id, p.source}, p.outputs...)...)
	}
	return p, err
}

// pipeline is a source, a topic for each rule, and the process between them. Its clients talk to the brokers.
type pipeline struct {
	*testbed
	source                   string
	outputs                  []string
	router                   *process.Process
	blocker, writer, auditor *kgo.Client
	written                  int
}

func (s *testbed) newPipeline(ctx context.Context, name string) (*pipeline, error) {
	p := &pipeline{testbed: s, source: s.id + "-" + name}
	for i := range routeRules {
		p.outputs = append(p.outputs, fmt.Sprint(p.source, "-", i+1))
	}
	// Replicas would only cost time and disk: the brokers' CPU is not counted.
	created, err := s.Admin.CreateTopics(ctx, partitions, 1, nil, append([]string{p.source}, p.outputs...)...)
	if err = errors.Join(err, created.Error()); err != nil {
		return nil, fmt.Errorf("create the topics of %s: %w", p.source, err)
	}
	for client, options := range map[**kgo.Client][]kgo.Opt{
		&p.blocker: {kgo.TransactionalID(p.source), kgo.TransactionTimeout(backlogLimit), kgo.RecordPartitioner(kgo.ManualPartitioner())},
		&p.writer:  {kgo.ProducerLinger(20 * time.Millisecond), kgo.MaxBufferedRecords(50_000)},
		&p.auditor: {kgo.ConsumeTopics(p.outputs...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100 * time.Millisecond)},
	} {
		if *client, err = kgo.NewClient(append(options, kgo.SeedBrokers(s.Bootstrap), kgo.MetadataMinAge(100*time.Millisecond),
			kgo.DefaultProduceTopic(p.source), kgo.UnknownTopicRetries(-1), kgo.ProducerBatchCompression(kgo.NoCompression()))...); err != nil {
			return nil, err
		}
		s.AtClose((*client).Close)
	}
	return p, nil
}

// content sums up what each rule's topic has, in any order.
type content [len(routeRules)]struct{ records, checksums uint64 }

func (c *content) add(rule int, key, value []byte) {
	c[rule].records++
	c[rule].checksums += uint64(crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))
}

// backlog writes ordinary records behind an open transaction, so that the router, which is running and idle, meets
// them all at once when that is aborted. It counts the router's CPU from then until all of its output is committed.
func (p *pipeline) backlog(ctx context.Context) (usage, error) {
	ctx, cancel := context.WithTimeout(ctx, backlogLimit)
	defer cancel()
	want, routed, err := p.writeBehindOpenTransaction(ctx)
	if err != nil {
		return usage{}, err
	}
	cpu, err := lab.CPUDuring(p.router, func() error {
		if err := p.blocker.EndTransaction(ctx, kgo.TryAbort); err != nil {
			return err
		}
		return p.audit(ctx, want, routed)
	})
	if err != nil {
		err = fmt.Errorf("from %s: %w\nThe router's last output:\n%s", p.source, err, p.router.Output())
	}
	return usage{cpu, p.records}, err
}

func (p *pipeline) writeBehindOpenTransaction(ctx context.Context) (want content, routed int, err error) {
	err = p.blocker.BeginTransaction()
	for partition := int32(0); partition < partitions && err == nil; partition++ {
		err = p.blocker.ProduceSync(ctx, &kgo.Record{Partition: partition, Value: p.orders[0].Value}).FirstErr()
	}
	if err != nil {
		return want, 0, err
	}
	outcome := kgo.AbortingFirstErrPromise(p.writer)
	for range p.records {
		o := p.orders[p.written%len(p.orders)]
		p.writer.Produce(ctx, &kgo.Record{Key: o.Key, Value: o.Value}, outcome.Promise())
		p.written++
		if rule := ruleOf(o); rule >= 0 {
			want.add(rule, o.Key, o.Value)
			routed++
		}
	}
	if err = outcome.Err(); err == nil && p.auditor.BufferedFetchRecords() > 0 {
		err = errors.New("there was output while the backlog was held, so some of the work would not be counted")
	}
	return want, routed, err
}

func (p *pipeline) audit(ctx context.Context, want content, routed int) error {
	var got content
	for read := 0; read < routed; {
		poll, cancel := context.WithTimeout(ctx, time.Second)
		fetches := p.auditor.PollFetches(poll)
		cancel()
		if err := errors.Join(ctx.Err(), p.router.Alive()); err != nil {
			return fmt.Errorf("after %d of %d records: %w", read, routed, err)
		}
		for record := range fetches.RecordsAll() {
			got.add(slices.Index(p.outputs, record.Topic), record.Key, record.Value)
			read++
		}
	}
	if got != want {
		return fmt.Errorf("the topics have the counts and checksums %v, and not %v", got, want)
	}
	return nil
}
