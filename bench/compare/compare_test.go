//go:build linux

package main

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

func mustSelect(t *testing.T, list string) []row {
	t.Helper()
	rows, err := selectRows(list)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestRowsAreJudgedByTheMedianOfTheirRoundsRatios(t *testing.T) {
	rows := mustSelect(t, "small,large,latency,lease-small,allocs-small")
	small, large, single := rows[0].work, rows[1].work, rows[2].work
	cpu := func(millis ...int64) (rounds []sample) {
		for _, used := range millis {
			rounds = append(rounds, sample{Seconds: 1, Requests: 1000, Bytes: 1 << 29, CPUNanos: used * 1e6, Allocations: 300})
		}
		return rounds
	}
	latency := func(micros ...float64) []sample {
		rounds := cpu(1, 1, 1, 1)
		for i := range rounds {
			rounds[i].MedianMicros = micros[i]
		}
		return rounds
	}
	all := samples{
		{small, direct}: cpu(0, 0, 0, 0), {small, haproxy}: cpu(4, 4, 8, 8), {small, penstock}: cpu(5, 5, 5, 10), {small, leased}: cpu(7, 7, 7, 7),
		{small.toCount(), full}: cpu(1),
		{large, direct}:         cpu(0, 0, 0, 0), {large, haproxy}: cpu(100, 100, 100, 100), {large, penstock}: cpu(91, 91, 91, 91),
		{single, direct}: latency(10, 20, 30, 40), {single, haproxy}: latency(30, 40, 50, 60), {single, penstock}: latency(31, 41, 51, 61),
	}
	found := newReport(options{rows: rows, rounds: 4}, lab.Machine{}, all)
	page := strings.Join(strings.Fields(found.markdown()), " ")
	for _, want := range []string{
		"| 5.00 µs (5.00 to 10.0) | HAProxy 6.00 µs (4.00 to 8.00) | 1.250× | 1.25× | met |",
		"| 182 ms | HAProxy 200 ms | 0.910× | 0.9× | missed |",
		"| 21.0 µs | HAProxy 20.0 µs | 1.050× | 1.1× | met |",
		"| 7.00 µs | no lease 5.00 µs (5.00 to 10.0) | 1.400× | 1.2× | missed |",
		"| 0.300 | | | 0.01 | missed |",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q in\n%s", want, found.markdown())
		}
	}

	all[trial{single, haproxy}] = all[trial{single, direct}]
	found = newReport(options{rows: rows}, lab.Machine{}, all)
	if _, err := json.Marshal(found); err != nil || found.Findings[2].Verdict != unclear {
		t.Errorf("against a baseline of zero: %+v, %v", found.Findings[2], err)
	}
}

func TestOnlyATargetOfNoCostIsExcusedByNoise(t *testing.T) {
	for _, c := range []struct {
		row    string
		rounds []int64 // against a baseline of 100, if there is one
		want   verdict
	}{
		{"many-leases", []int64{90, 100, 110}, met},
		{"many-leases", []int64{99, 102, 110}, withinNoise},
		{"many-leases", []int64{101, 102, 110}, missed},
		{"allocs-small", []int64{0, 0, 1}, met},
		{"allocs-small", []int64{0, 1, 2}, missed},
		{"stamp-small", []int64{99, 131, 131}, missed},
		{"tuned-small", []int64{90, 95, 110}, met},
		{"tuned-small", []int64{90, 96, 110}, missed},
		{"tuned-lease-small", []int64{99, 100, 110}, met},
		{"tuned-lease-small", []int64{99, 101, 110}, missed},
		{"tuned-one-by-one", []int64{99, 101, 110}, missed},
	} {
		r := mustSelect(t, c.row)[0]
		subject := trial{r.work, r.subject}
		all := samples{{r.work, r.baseline}: slices.Repeat([]sample{{Requests: 1, CPUNanos: 100}}, len(c.rounds))}
		for _, cost := range c.rounds {
			all[subject] = append(all[subject], sample{Requests: 1, CPUNanos: cost, Allocations: float64(cost)})
		}
		if got := all.judge(r).Verdict; got != c.want {
			t.Errorf("%s with %v is %s, want %s", c.row, c.rounds, got, c.want)
		}
	}
}

func TestBatchesMustBeStampedExactlyWhenLeased(t *testing.T) {
	small := mustSelect(t, "small")[0].work
	for _, c := range []struct {
		through        contender
		sent, received []int64
		valid          bool
	}{
		{leased, []int64{1, 2}, []int64{3, 4}, true},
		{leased, []int64{1, 2}, []int64{2, 3}, false},
		{leased, []int64{-1}, []int64{3}, true},
		{leased, []int64{-1}, []int64{-1, 3}, false},
		{leased, []int64{1}, nil, false},
		{penstock, []int64{1, 2}, []int64{1, 2}, true},
		{penstock, []int64{-1}, []int64{3}, false},
	} {
		if err := checkStamps(trial{small, c.through}, c.sent, c.received); (err == nil) != c.valid {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestEveryRoundHasEachTrialOnceBesideThoseOfItsWork(t *testing.T) {
	trials, random := trialsFor(allRows()), rand.New(rand.NewPCG(1, 0))
	order := shuffle(trials, random)
	if len(order) != len(trials) || slices.Equal(order, shuffle(trials, random)) {
		t.Fatalf("%d of %d trials, or two rounds in one order", len(order), len(trials))
	}
	for _, want := range trials {
		if !slices.Contains(order, want) {
			t.Errorf("%+v is left out", want)
		}
	}
	sameWork := func(a, b trial) bool { return a.work == b.work }
	if got, want := len(slices.CompactFunc(order, sameWork)), len(slices.CompactFunc(trials, sameWork)); got != want {
		t.Errorf("%d works run in %d stretches", want, got)
	}
}

func TestWrongOptionsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-rows=huge": "matches none", "-rounds=-1": "-rounds", "-window=0": "-window", "-profile=cpu.out": "one row", "small": "-rows",
	} {
		if _, err := parseOptions([]string{args}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", args, err)
		}
	}
	if _, err := lab.FindHAProxy(t.TempDir() + "/haproxy"); err == nil || !strings.Contains(err.Error(), "apt-get install haproxy") {
		t.Errorf("with no HAProxy: %v", err)
	}
}

func TestLoadThatGoesAroundTheProxyIsCaught(t *testing.T) {
	cores, err := process.Cores()
	if err != nil {
		t.Fatal(err)
	}
	bystander, err := process.Start(t.Context(), cores[0], t.TempDir()+"/log", "sleep", "600")
	if err != nil {
		t.Fatal(err)
	}
	defer bystander.Stop()

	r := &rig{options: options{warmup: time.Millisecond}}
	single := trial{mustSelect(t, "latency")[0].work, direct}
	err = r.withTestbed(t.Context(), single, func(s *testbed) error {
		_, err := r.underLoad(t.Context(), s, func(context.Context) error {
			posing := testbed{trial: trial{single.work, haproxy}, sink: s.sink, proxy: bystander}
			if err := posing.checkPath(1); err == nil || !strings.Contains(err.Error(), "without passing through HAProxy") {
				t.Errorf("got %v", err)
			}
			return nil
		})
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
