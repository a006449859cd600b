//go:build linux

// Filters measures filtered reads beside a consumer that filters for itself, and beside a bare loop.
// docs/performance.md gives the method.
//
// The consumers and the bare loop run in this process. Penstock and the brokers are child processes.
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
	codec   kgo.CompressionCodec
	measure func(context.Context, *testbed) ([]figure.Comparison, error)
}

func (r row) String() string { return r.name }

func allRows() []row {
	return []row{
		{"none", kgo.NoCompression(), filtered},
		{"lz4", kgo.Lz4Compression(), filtered},
		{"zstd", kgo.ZstdCompression(), filtered},
		{"other-large", kgo.NoCompression(), bystander()},
		{"other-small", kgo.NoCompression(), bystander(kgo.FetchMaxPartitionBytes(20 << 10))},
	}
}

type options struct {
	rounds, records int
	profile         string
}

func main() {
	var o options
	var bench lab.Bench
	list := flag.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	smoke := flag.Bool("smoke", false, "one short round, which shows only that the rows work")
	flag.IntVar(&o.rounds, "rounds", 5, "how often each trial runs, from 1 to 20")
	flag.IntVar(&o.records, "records", 640_000, "the topic's size, from 10000 to 10000000")
	flag.StringVar(&o.profile, "profile", "", "before one row's rounds, write a profile of Penstock under one reader to this `file`")
	flag.StringVar(&bench.Penstock, "penstock", "", "measure this `binary` instead of building one")
	flag.Parse()
	if *smoke {
		o.rounds, o.records = 1, 20_000
	}
	rows, err := lab.Select(allRows(), *list)
	if err != nil || flag.NArg() > 0 || o.rounds < 1 || o.rounds > 20 || o.records < 10_000 || o.records > 10_000_000 || o.profile != "" && len(rows) != 1 {
		flag.Usage()
		log.Fatal(errors.Join(err, errors.New("wrong usage")))
	}
	o.records -= o.records % batchRecords
	if err := run(o, &bench, rows); err != nil {
		log.Fatal(err)
	}
}

func run(o options, bench *lab.Bench, rows []row) error {
	ctx, end := lab.Begin(time.Hour)
	defer end()
	var cleanups lab.Cleanups
	defer cleanups.Close()
	if err := bench.SetUp(ctx, &cleanups); err != nil {
		return err
	}
	all := orders.New()
	return lab.Report(&bench.Machine, o.rounds, rows, func(r row) ([]figure.Comparison, error) {
		s := &testbed{options: o, Bench: bench, id: lab.NewID()}
		defer s.Close()
		if err := s.fill(ctx, all, r.codec); err != nil {
			return nil, err
		}
		return r.measure(ctx, s)
	})
}
