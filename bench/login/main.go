//go:build linux

// Login measures each upstream.login.mode beside pass, on one Apache Kafka node with TLS on both sides of the proxy.
// docs/performance.md gives the method.
//
// The clients run in this process, and the proxies and the broker are child processes. Trials run one at a time.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"time"

	"penstock/bench"
	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

type row struct {
	name    string
	measure func(context.Context, *rig) ([]figure.Comparison, error)
}

func (r row) String() string { return r.name }

func allRows() []row {
	return []row{
		{"small", forwarding(bench.Config{Mode: bench.Produce, InFlight: 16, Records: 1, RecordBytes: 200})},
		{"fetch", forwarding(bench.Config{Mode: bench.Fetch, InFlight: 1, FetchBytes: fetchBytes})},
		{"connect", connecting},
	}
}

func main() {
	list := flag.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	r := &rig{}
	flag.IntVar(&r.rounds, "rounds", 9, "how often each trial runs, from 1 to 100; connect runs a third as often")
	flag.DurationVar(&r.window, "window", time.Second, "how long forwarding is measured, from 100ms to 1m")
	flag.IntVar(&r.connections, "connections", 1000, "how many connect at once, from 1 to 10000")
	flag.StringVar(&r.Penstock, "penstock", "", "measure this `binary` instead of building one")
	flag.Parse()
	rows, err := lab.Select(allRows(), *list)
	if err != nil || flag.NArg() > 0 || r.rounds < 1 || r.rounds > 100 ||
		r.window < 100*time.Millisecond || r.window > time.Minute || r.connections < 1 || r.connections > 10_000 {
		flag.Usage()
		log.Fatal(errors.Join(err, errors.New("wrong usage")))
	}
	if err := r.run(rows); err != nil {
		log.Fatal(err)
	}
}

func (r *rig) run(rows []row) error {
	ctx, end := lab.Begin(time.Hour)
	defer end()
	defer r.Close()
	if err := r.start(ctx); err != nil {
		return err
	}
	return lab.Report(&r.Machine, r.rounds, rows, func(row row) ([]figure.Comparison, error) { return row.measure(ctx, r) })
}
