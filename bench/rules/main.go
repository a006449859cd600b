//go:build linux

// Rules measures a route beside Kafka Streams, and inline validation beside a bare loop.
// docs/performance.md gives the method.
//
// The load and the bare loops run in this process. Penstock, Kafka Streams and the brokers are child processes.
// Rows run one at a time.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/orders"
)

type row struct {
	name    string
	measure func(context.Context, *testbed) ([]figure.Comparison, error)
}

func (r row) String() string { return r.name }

// The route comes last, so that no broker runs beside the other rows.
func allRows() []row {
	return []row{
		{"inline-lz4", inline(shape{kgo.Lz4Compression(), 80})},
		{"inline-zstd", inline(shape{kgo.ZstdCompression(), 80})},
		{"inline-large", inline(shape{kgo.Lz4Compression(), 4000})},
		{"no-rule-small", bystander(shape{kgo.NoCompression(), 1})},
		{"no-rule-medium", bystander(shape{kgo.NoCompression(), 80})},
		{"route", route},
	}
}

type options struct {
	rounds, records, warmupRecords int
	window                         time.Duration
	profile                        string
}

// testbed is what one row has started.
type testbed struct {
	options
	*lab.Bench
	lab.Cleanups
	// id is in every name that the row makes.
	id     string
	orders []orders.Order
}

func main() {
	var o options
	var bench lab.Bench
	list := flag.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	smoke := flag.Bool("smoke", false, "one short round, which shows only that the rows work")
	flag.IntVar(&o.rounds, "rounds", 3, "how often each trial runs, from 1 to 20")
	flag.IntVar(&o.records, "records", 500_000, "the route's backlog in each round, from 1000 to 5000000")
	flag.IntVar(&o.warmupRecords, "warmup-records", 2_000_000, "the least that Kafka Streams has routed before it is measured, up to 10000000")
	flag.DurationVar(&o.window, "window", 2*time.Second, "the CPU-bound work of an inline trial in each round, up to 1m")
	flag.StringVar(&o.profile, "profile", "", "before one row's rounds, write a profile of Penstock under its load to this `file`")
	flag.StringVar(&bench.Penstock, "penstock", "", "measure this `binary` instead of building one")
	flag.Parse()
	if *smoke {
		o.rounds, o.records, o.warmupRecords, o.window = 1, 20_000, 0, 300*time.Millisecond
	}
	rows, err := lab.Select(allRows(), *list)
	if err != nil || flag.NArg() > 0 || o.rounds < 1 || o.rounds > 20 || o.records < 1000 || o.records > 5_000_000 ||
		o.warmupRecords > 10_000_000 || o.window <= 0 || o.window > time.Minute || o.profile != "" && len(rows) != 1 {
		flag.Usage()
		log.Fatal(errors.Join(err, errors.New("wrong usage")))
	}
	if err := run(o, &bench, rows); err != nil {
		log.Fatal(err)
	}
}

func run(o options, bench *lab.Bench, rows []row) error {
	ctx, end := lab.Begin(time.Hour)
	defer end()
	var cleanups lab.Cleanups
	defer cleanups.Close()
	if err := bench.Prepare(ctx, &cleanups); err != nil {
		return err
	}
	all := orders.New()
	return lab.Report(&bench.Machine, o.rounds, rows, func(r row) ([]figure.Comparison, error) {
		s := &testbed{options: o, Bench: bench, id: lab.NewID(), orders: all}
		defer s.Close()
		return r.measure(ctx, s)
	})
}
