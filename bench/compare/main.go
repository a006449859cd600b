//go:build linux

// Compare measures Penstock beside HAProxy and a direct connection. docs/performance.md gives the method.
//
// The generator and the sink run in this process, on one core. Each proxy is a child process on another.
// Trials run one at a time, from the main goroutine.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"penstock/bench/internal/lab"
)

const (
	fullRounds  = 15
	quickRounds = 5
)

type options struct {
	rows           []row
	rounds         int
	warmup, window time.Duration
	seed           uint64

	penstock, haproxy             string
	markdown, json, plot, profile string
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
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(status)
	}
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(usage)
	rows := flags.String("rows", "*", "`names` or globs, with commas between them, of "+lab.Names(allRows()))
	flags.IntVar(&o.rounds, "rounds", 0, fmt.Sprintf("how often each trial runs (default %d, or %d with -rows)", fullRounds, quickRounds))
	flags.DurationVar(&o.warmup, "warmup", 300*time.Millisecond, "load before each window")
	flags.DurationVar(&o.window, "window", time.Second, "how long each trial is measured")
	flags.Uint64Var(&o.seed, "seed", 1, "decides the order of the trials")
	flags.StringVar(&o.penstock, "penstock", "", "measure this `binary` instead of building one")
	flags.StringVar(&o.haproxy, "haproxy", "", "HAProxy's `binary`, if it is not on the PATH or in /usr/sbin")
	flags.StringVar(&o.markdown, "markdown", "", "also write the tables to this `file`")
	flags.StringVar(&o.json, "json", "", "write the findings and every sample to this `file`")
	flags.StringVar(&o.plot, "plot", "", "draw the loads of the tuned rows in this SVG `file`")
	flags.StringVar(&o.profile, "profile", "", "instead of comparing, write a CPU profile of Penstock under one row's load to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.rounds == 0 {
		o.rounds = quickRounds
		if *rows == "*" {
			o.rounds = fullRounds
		}
	}
	var err error
	switch o.rows, err = selectRows(*rows); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; name rows with -rows", flags.Arg(0))
	case o.rounds < 1 || o.rounds > 1000:
		return o, errors.New("-rounds must be from 1 to 1000")
	case o.window < 10*time.Millisecond || o.window > 10*time.Minute:
		return o, errors.New("-window must be from 10ms to 10m")
	case o.warmup < 0 || o.warmup > 10*time.Minute:
		return o, errors.New("-warmup must be from 0s to 10m")
	case o.profile != "" && (len(o.rows) != 1 || o.rows[0].work.idle || o.rows[0].work.firstWrites):
		return o, errors.New("-profile needs -rows to name one row that has a load")
	}
	return o, nil
}

func run(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	folder, err := os.MkdirTemp("", "penstock-compare-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	r, err := newRig(ctx, o, folder)
	if err != nil {
		return err
	}
	if o.profile != "" {
		return r.writeProfile(ctx, trial{o.rows[0].work, o.rows[0].subject})
	}

	all, trials := make(samples), trialsFor(o.rows)
	random, began := rand.New(rand.NewPCG(o.seed, 0)), time.Now()
	for round := range o.rounds {
		for _, t := range shuffle(trials, random) {
			if t.work.firstWrites || t.work.counted && round > 0 {
				continue
			}
			s, err := r.measure(ctx, t)
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			if err != nil {
				return fmt.Errorf("%s through %s: %w", t.work.title, t.contender, err)
			}
			all[t] = append(all[t], s)
		}
		fmt.Fprintf(os.Stderr, "round %d of %d done after %s\n", round+1, o.rounds, time.Since(began).Round(time.Second))
	}
	if i := slices.IndexFunc(o.rows, func(r row) bool { return r.work.firstWrites }); i >= 0 {
		if err := r.measureFirstWrites(ctx, o.rows[i].work, all); err != nil {
			return fmt.Errorf("%s: %w", o.rows[i].work.title, err)
		}
	}
	if err := publish(o, newReport(o, r.machine, all)); err != nil || o.plot == "" {
		return err
	}
	plot, err := plotForwarding(o.rows, all)
	if err != nil {
		return err
	}
	return plot.Save(o.plot)
}

// shuffle puts the works in a random order, and each one's contenders too. Those stay together, so that a machine
// whose speed drifts treats them alike.
func shuffle(trials []trial, random *rand.Rand) []trial {
	order := slices.Clone(trials)
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	first := make(map[work]int)
	for i, t := range slices.Backward(order) {
		first[t.work] = i
	}
	slices.SortStableFunc(order, func(a, b trial) int { return first[a.work] - first[b.work] })
	return order
}

func publish(o options, found report) error {
	page := found.markdown()
	_, err := fmt.Print(page)
	if o.markdown != "" {
		err = errors.Join(err, os.WriteFile(o.markdown, []byte(page), 0o644))
	}
	if o.json != "" {
		document, failure := json.MarshalIndent(found, "", "  ")
		if failure == nil {
			failure = os.WriteFile(o.json, append(document, '\n'), 0o644)
		}
		err = errors.Join(err, failure)
	}
	return err
}
