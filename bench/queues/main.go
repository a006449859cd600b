//go:build linux

// Queues measures Penstock's queues and failover on Apache Kafka, each row beside its baseline.
// docs/performance.md gives the method.
//
// The consumers run in this process, and Penstock and the brokers are child processes. Rows run one at a time.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"time"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// trial measures one figure once.
type trial func(context.Context, *rig) (float64, error)

// row sets a figure against a baseline. Its target bounds their ratio, if it is not zero.
type row struct {
	name, unit, against string
	measure, baseline   trial
	atLeast, atMost     float64
}

func (r row) String() string { return r.name }

func allRows() []row {
	const rate, brisk = "records/s", 100 * time.Millisecond
	return []row{
		{name: "delay", unit: "ms", against: "plain topic", measure: queueDelay, baseline: plainDelay, atMost: 3},
		{name: "work-16", unit: rate, against: "1 consumer", measure: working(16), baseline: working(1), atLeast: 14},
		{name: "drain-16", unit: rate, against: "share group", measure: drainQueue(16), baseline: drainShareGroup(16), atLeast: 0.5},
		{name: "drain-1", unit: rate, against: "share group", measure: drainQueue(1), baseline: drainShareGroup(1), atLeast: 1},
		{name: "failover", unit: "ms", against: "plain group", measure: handOver(true), baseline: handOver(false), atMost: 1.2},
		{name: "failover-brisk", unit: "ms", against: "plain group", measure: handOver(true, heartbeat(brisk)), baseline: handOver(false, heartbeat(brisk))},
		{name: "failover-kip848", unit: "ms", against: "plain group", measure: handOver(true, kip848()), baseline: handOver(false, kip848()), atMost: 1.2},
		{name: "memory-shared", unit: "MiB", against: "100,000", measure: memory("shared", 1_000_000), baseline: memory("shared", 100_000), atMost: 1.2},
		{name: "memory-keys", unit: "MiB", against: "100,000", measure: memory("key_shared", 1_000_000), baseline: memory("key_shared", 100_000), atMost: 1.2},
	}
}

func main() {
	list := flag.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	rounds := flag.Int("rounds", 3, "how often each trial runs, from 1 to 20")
	r := &rig{}
	flag.IntVar(&r.rate, "rate", 25, "the writes a second whose delay is measured, from 1 to 10000")
	flag.DurationVar(&r.window, "window", 6*time.Second, "how long a rate or a delay is measured, from 1s to 1m")
	flag.IntVar(&r.backlog, "records", 1_000_000, "the backlog that the drain rows begin with, from 10000 to 10000000")
	flag.StringVar(&r.Penstock, "penstock", "", "measure this `binary` instead of building one")
	flag.Parse()
	rows, err := lab.Select(allRows(), *list)
	if err != nil || flag.NArg() > 0 || *rounds < 1 || *rounds > 20 ||
		r.rate < 1 || r.rate > 10_000 || r.window < time.Second || r.window > time.Minute || r.backlog < 10_000 || r.backlog > 10_000_000 {
		flag.Usage()
		log.Fatal(errors.Join(err, errors.New("wrong usage")))
	}
	if err := r.run(rows, *rounds); err != nil {
		log.Fatal(err)
	}
}

func (r *rig) run(rows []row, rounds int) error {
	ctx, end := lab.Begin(time.Hour)
	defer end()
	defer r.Close()
	if err := r.SetUp(ctx, &r.Cleanups); err != nil {
		return err
	}
	return lab.Report(&r.Machine, rounds, rows, func(row row) ([]figure.Comparison, error) {
		var figures [2][]float64
		// The two take turns, so that a drift in the machine's speed falls on both.
		for turn := range 2 * rounds {
			value, err := r.try(ctx, []trial{row.baseline, row.measure}[turn%2])
			if err != nil {
				return nil, err
			}
			figures[turn%2] = append(figures[turn%2], value)
		}
		return []figure.Comparison{{
			Unit: row.unit, Against: row.against, Measured: figures[1], Baseline: figures[0], AtLeast: row.atLeast, AtMost: row.atMost,
		}}, nil
	})
}
