//go:build linux

// Tables measures Penstock's tables on Apache Kafka, each row beside its baseline. docs/performance.md gives
// the method.
//
// The writers, consumers and watchers run in this process. Penstock, Kafka Streams and the brokers are child
// processes. Rows run one at a time, from the main goroutine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/bench/internal/lab"
)

const (
	minKeys = 1000
	maxKeys = 10_000_000
)

type options struct {
	rows                 []row
	sizes                []int
	rounds, warmupWrites int
	rate                 int
	window, timeout      time.Duration

	binary, markdown, profile string
}

func main() {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	status := 2
	if err == nil {
		status, err = 1, run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "tables:", err)
		os.Exit(status)
	}
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("tables", flag.ContinueOnError)
	flags.SetOutput(usage)
	rows := flags.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	sizes := flags.String("keys", "500000,5000000", "the `sizes` of the table, with commas between them")
	flags.IntVar(&o.rounds, "rounds", 3, "how often each trial runs; the shortest run three times as often, and maintain once above a million keys")
	flags.IntVar(&o.warmupWrites, "warmup-records", 1_000_000, "the least that Kafka Streams has processed before it is measured")
	// Brokers that share two cores take about 200 replicated writes a second, and a table with two views makes four of each.
	flags.IntVar(&o.rate, "rate", 25, "the writes a second whose latency is measured")
	flags.DurationVar(&o.window, "window", 6*time.Second, "how long a trial at a fixed rate lasts")
	flags.DurationVar(&o.timeout, "timeout", time.Hour, "when the whole run gives up")
	flags.StringVar(&o.binary, "penstock", "", "measure this `binary` instead of building one")
	flags.StringVar(&o.markdown, "markdown", "", "also write the table to this `file`")
	flags.StringVar(&o.profile, "profile", "", "instead of comparing, write a profile of Penstock under one row's load to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	var rowsErr, sizesErr error
	o.rows, rowsErr = lab.Select(allRows(), *rows)
	o.sizes, sizesErr = parseSizes(*sizes)
	switch {
	case rowsErr != nil || sizesErr != nil:
		return o, errors.Join(rowsErr, sizesErr)
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; name rows with -rows", flags.Arg(0))
	case o.rounds < 1 || o.rounds > 20:
		return o, errors.New("-rounds must be from 1 to 20")
	case o.warmupWrites < 0 || o.warmupWrites > 10_000_000:
		return o, errors.New("-warmup-records must be from 0 to 10000000")
	case o.rate < 1 || o.rate > 10_000:
		return o, errors.New("-rate must be from 1 to 10000")
	case o.window < 100*time.Millisecond || o.window > 10*time.Minute:
		return o, errors.New("-window must be from 100ms to 10m")
	case o.timeout <= 0:
		return o, errors.New("-timeout must be more than zero")
	case o.profile != "" && (len(o.rows) != 1 || len(o.sizes) != 1):
		return o, errors.New("-profile needs -rows to name one row, and -keys one size")
	}
	return o, nil
}

func parseSizes(list string) ([]int, error) {
	var sizes []int
	for text := range strings.SplitSeq(list, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < minKeys || size > maxKeys {
			return nil, fmt.Errorf("-keys: %q is not a whole number from %d to %d", text, minKeys, maxKeys)
		}
		sizes = append(sizes, size)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

// run goes on after a row has failed, so that one fault does not cost the other rows' figures.
func run(o options) error {
	ctx, end := lab.Begin(o.timeout)
	defer end()
	r := &rig{options: o, filled: map[int]*feed{}}
	defer r.Close()
	if err := r.setUp(ctx); err != nil {
		return err
	}
	var findings []finding
	var failures []error
	began := time.Now()
	for _, row := range o.rows {
		var found []finding
		for _, keys := range row.sizes(o.sizes) {
			if ctx.Err() != nil {
				break
			}
			more, err := r.measureRow(ctx, row, keys)
			if errors.Is(err, errProfiled) {
				return nil
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, err)
				failures = append(failures, fmt.Errorf("%s failed with %d keys", row.name, keys))
				more = append(more, finding{row: row.name, keys: keys, failed: true})
			}
			printProgress(more)
			found = append(found, more...)
			fmt.Fprintf(os.Stderr, "%s with %d keys ended after %s\n", row.name, keys, time.Since(began).Round(time.Second))
		}
		growth := acrossSizes(found)
		printProgress(growth)
		findings = slices.Concat(findings, found, growth)
	}
	page := markdown(o, r.Machine, findings)
	_, err := fmt.Print(page)
	if o.markdown != "" {
		err = errors.Join(err, os.WriteFile(o.markdown, []byte(page), 0o644))
	}
	return errors.Join(append(failures, err, context.Cause(ctx))...)
}
