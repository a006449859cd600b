//go:build linux

// Producer runs Java's ProducerPerformance on Apache Kafka: directly, and through HAProxy, Kroxylicious and Penstock.
// docs/performance.md gives the method.
//
// The producer, the proxies and the brokers are child processes. Trials run one at a time.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

// warmupRuns go through Kroxylicious first, so that Java has compiled its hot code and the brokers'.
const warmupRuns = 10

// load is one run of ProducerPerformance. A rate of -1 is flat out.
type load struct{ records, warmup, recordBytes, rate int }

// column is a figure of one of the loads.
type column struct {
	title string
	load  load
	of    func(result) float64
}

func columns() (flatOut, paced load, _ []column) {
	flatOut = load{records: 80_000, warmup: 20_000, recordBytes: 1024, rate: -1}
	paced = load{records: 20_000, warmup: 8_000, recordBytes: 200, rate: 2000}
	return flatOut, paced, []column{
		{"Flat out, records/s", flatOut, func(r result) float64 { return r.recordsPerSecond }},
		{"Flat out, CPU ms", flatOut, result.cpuMillis},
		{"Paced, mean ms", paced, func(r result) float64 { return r.meanMillis }},
		{"Paced, p99 ms", paced, func(r result) float64 { return r.p99Millis }},
		{"Paced, CPU ms", paced, result.cpuMillis},
	}
}

func main() {
	rounds := flag.Int("rounds", 3, "how often each trial runs, from 1 to 20")
	plot := flag.String("plot", "", "draw the result in this SVG `file`")
	if flag.Parse(); flag.NArg() > 0 || *rounds < 1 || *rounds > 20 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*rounds, *plot); err != nil {
		log.Fatal(err)
	}
}

type trial struct {
	path string
	load load
}

func run(rounds int, plotFile string) error {
	ctx, end := lab.Begin(time.Hour)
	defer end()
	var r rig
	defer r.Close()
	if err := r.start(ctx); err != nil {
		return err
	}
	flatOut, paced, figures := columns()
	for range warmupRuns {
		found, err := r.produce(ctx, r.paths[viaKroxylicious], flatOut)
		if err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
		log.Printf("warm-up: %+v", found)
	}
	results := map[trial][]result{}
	for _, l := range []load{flatOut, paced} {
		for turn := range rounds * len(r.paths) {
			// Each round starts with another path, so that none is always first.
			p := r.paths[(turn+turn/len(r.paths))%len(r.paths)]
			found, err := r.produce(ctx, p, l)
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			log.Printf("%s, %+v: %+v", p.name, l, found)
			results[trial{p.name, l}] = append(results[trial{p.name, l}], found)
		}
	}
	return r.publish(rounds, figures, results, plotFile)
}

func (r *rig) publish(rounds int, figures []column, results map[trial][]result, plotFile string) error {
	spread := func(p path, c column) figure.Spread {
		var values []float64
		for _, found := range results[trial{p.name, c.load}] {
			values = append(values, c.of(found))
		}
		return figure.SpreadOf(values)
	}
	plot := figure.Plot{Title: "ProducerPerformance, as a multiple of the figure through HAProxy"}
	for _, c := range figures {
		plot.Rows = append(plot.Rows, c.title)
	}
	lines := [][]string{append([]string{"Path"}, plot.Rows...)}
	for _, p := range r.paths {
		cells, ratios := []string{p.name}, []float64{}
		for _, c := range figures {
			cells, ratios = append(cells, spread(p, c).Format("")), append(ratios, spread(p, c).Median/spread(r.paths[viaHAProxy], c).Median)
		}
		lines, plot.Series, plot.Values = append(lines, cells), append(plot.Series, p.name), append(plot.Values, ratios)
	}
	var page strings.Builder
	figure.WriteTable(&page, lines)
	if _, err := fmt.Printf("%s\nMedians of %d rounds, with the lowest and highest in brackets.\n%s", r.Machine, rounds, &page); err != nil || plotFile == "" {
		return err
	}
	return plot.Save(plotFile)
}
