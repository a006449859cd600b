//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"penstock/bench/internal/lab"
	"penstock/bench/internal/process"
)

// The filter passes one row in a hundred. Its fields are the sixth and the ninth of ten.
const twoFields = "/region = 'region-3' AND /qty > 90"

func passes(o order) bool { return o.region == 3 && o.quantity > 90 }

func (s *testbed) filter(ctx context.Context) ([]finding, error) {
	t, err := s.loadInPlace(ctx, "")
	if err != nil {
		return nil, err
	}
	values := make([]byte, 0, s.data.keys*valueBytes)
	var want []int // the writes that pass, in the order of their keys
	for _, write := range s.data.latest(t.written) {
		if values = s.data.appendValue(values, write); passes(s.data.orderOf(write)) {
			want = append(want, write)
		}
	}
	query := &trial{run: func(ctx context.Context) (sample, error) { return t.timeQueries(ctx, want) }}
	decode := &trial{run: func(context.Context) (sample, error) { return timeDecoding(values, want) }}
	if err := warmUp(ctx, query); err != nil {
		return nil, err
	}
	if err := s.compare(ctx, t.proxy, s.rounds, query, decode); err != nil {
		return nil, err
	}
	line := func(work string, m metric) finding {
		return finding{
			work: work, unit: "ms", measured: query.spread(m),
			against: "encoding/json", reference: decode.spread(m), target: target{atLeast: 10, speedUp: true},
		}
	}
	return []finding{line("A two-field filter over the whole table, time", elapsed), line("The same, CPU", cpu)}, nil
}

// timeQueries gives the mean of a few queries, from the request to the last byte of the answer.
func (t *inPlace) timeQueries(ctx context.Context, want []int) (sample, error) {
	path := "/v1/sow/" + t.topic + "?" + url.Values{"filter": {twoFields}}.Encode()
	var bodies [shortTrials][]byte
	began := time.Now()
	used, err := lab.CPUDuring(t.proxy, func() (err error) {
		for i := 0; err == nil && i < len(bodies); i++ {
			bodies[i], err = t.proxy.Get(ctx, path)
		}
		return err
	})
	took := time.Since(began)
	for i := 0; err == nil && i < len(bodies); i++ {
		err = t.data.checkAnswer(bodies[i], want)
	}
	return sample{elapsed: milliseconds(took) / shortTrials, cpu: milliseconds(used) / shortTrials}, err
}

// checkAnswer proves that a query gave exactly these writes.
func (d *dataset) checkAnswer(body []byte, want []int) error {
	var answer struct{ Records []record }
	if err := json.Unmarshal(body, &answer); err != nil {
		return fmt.Errorf("read a query's answer: %w", err)
	}
	got := make([]int, len(answer.Records))
	for i, row := range answer.Records {
		var err error
		if got[i], err = d.identify([]byte(row.Key), row.Value); err != nil {
			return err
		}
	}
	return checkPassed("the query", got, want)
}

// timeDecoding is the obvious way to filter: in this process, on one goroutine, with the values already in memory.
func timeDecoding(values []byte, want []int) (sample, error) {
	var got []int
	began := time.Now()
	used, err := lab.CPUDuring(process.ID(os.Getpid()), func() error {
		for value := range slices.Chunk(values, valueBytes) {
			var fields map[string]any
			if err := json.Unmarshal(value, &fields); err != nil {
				return err
			}
			if quantity, _ := fields["qty"].(float64); fields["region"] == "region-3" && quantity > 90 {
				write, _ := fields["seq"].(float64)
				got = append(got, int(write))
			}
		}
		return nil
	})
	took := time.Since(began)
	if err != nil {
		return nil, err
	}
	return sample{elapsed: milliseconds(took), cpu: milliseconds(used)}, checkPassed("encoding/json", got, want)
}

func checkPassed(by string, got, want []int) error {
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s passed %d rows, which are not the %d that match", by, len(got), len(want))
	}
	return nil
}
