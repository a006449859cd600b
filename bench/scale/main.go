//go:build linux

// Scale measures what one proxy uses with many jobs, with large backlogs and beside light traffic, on Apache Kafka.
// docs/performance.md gives the method.
//
// The clients run in this process, and Penstock and the brokers are child processes. Rows run one at a time.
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

type row struct {
	name    string
	measure func(*testbed, context.Context) ([]figure.Comparison, error)
}

func (r row) String() string { return r.name }

// The rows with many topics come last, since brokers are slow to delete them.
func allRows() []row {
	return []row{
		{"off-loop", (*testbed).offLoop},
		{"memory-table", largeRecords(1)},
		{"memory-table-10x", largeRecords(10)},
		{"memory-route", manyPartitions(1)},
		{"memory-route-10x", manyPartitions(10)},
		{"get", (*testbed).get},
		{"many", (*testbed).many},
	}
}

type options struct {
	rounds, percent, lanes int
	window, limit          time.Duration
	profile                string
}

func main() {
	var o options
	var bench lab.Bench
	list := flag.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	flag.IntVar(&o.rounds, "rounds", 1, "how often each row runs, from 1 to 20")
	flag.IntVar(&o.percent, "percent", 100, "the size of every row, from 1 to 100")
	flag.IntVar(&o.lanes, "lanes", 4, "the lanes of each queue, from 1 to 1024")
	flag.DurationVar(&o.window, "window", 15*time.Second, "how long an idle proxy is watched, up to 10m")
	flag.DurationVar(&o.limit, "limit", 5*time.Minute, "how long a proxy has to be ready, or to work off a backlog")
	flag.StringVar(&o.profile, "profile", "", "save a CPU profile of the idle proxy of the row many in this `file`")
	flag.StringVar(&bench.Penstock, "penstock", "", "measure this `binary` instead of building one")
	flag.Parse()
	rows, err := lab.Select(allRows(), *list)
	if err != nil || flag.NArg() > 0 || o.rounds < 1 || o.rounds > 20 || o.percent < 1 || o.percent > 100 ||
		o.lanes < 1 || o.lanes > 1024 || o.window <= 0 || o.window > 10*time.Minute || o.limit <= 0 {
		flag.Usage()
		log.Fatal(errors.Join(err, errors.New("wrong usage")))
	}
	if err := run(o, &bench, rows); err != nil {
		log.Fatal(err)
	}
}

func run(o options, bench *lab.Bench, rows []row) error {
	ctx, end := lab.Begin(2 * time.Hour)
	defer end()
	var cleanups lab.Cleanups
	defer cleanups.Close()
	if err := bench.SetUp(ctx, &cleanups); err != nil {
		return err
	}
	return lab.Report(&bench.Machine, o.rounds, rows, func(r row) (found []figure.Comparison, _ error) {
		for round := range o.rounds {
			s := &testbed{options: o, Bench: bench, id: lab.NewID()}
			more, err := r.measure(s, ctx)
			s.Close()
			// A cluster that is about to go takes its topics with it.
			if lab.KafkaIsRunning() || r.name != rows[len(rows)-1].name || round < o.rounds-1 {
				s.DeleteTopics(context.WithoutCancel(ctx), s.id)
			}
			if err != nil {
				return nil, err
			}
			for i := range found {
				more[i].Measured, more[i].Baseline = append(more[i].Measured, found[i].Measured...), append(more[i].Baseline, found[i].Baseline...)
			}
			found = more
		}
		return found, nil
	})
}
