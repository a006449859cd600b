//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
)

func (s *testbed) get(ctx context.Context) ([]figure.Comparison, error) {
	few, _, err := s.requestsForGet(ctx, "few", 1)
	if err != nil {
		return nil, err
	}
	topics := s.scaled(1000)
	many, delay, err := s.requestsForGet(ctx, "many", topics)
	return []figure.Comparison{
		line(fmt.Sprintf(", over %d topics", topics), "requests", many, "1 topic", few, 0),
		{Name: ", its delay", Unit: "ms", Measured: []float64{delay.Seconds() * 1000}},
	}, err
}

// requestsForGet puts a second proxy between the first and the brokers, which counts its requests.
func (s *testbed) requestsForGet(ctx context.Context, name string, count int) (requests float64, delay time.Duration, _ error) {
	const gets = 20
	var running lab.Cleanups
	defer running.Close()
	topics, err := s.create(ctx, name, count, 1)
	if err == nil {
		err = s.write(ctx, count, func(i int) *kgo.Record { return &kgo.Record{Topic: topics[i], Value: fmt.Appendf(nil, `{"id":%d}`, i)} })
	}
	if err != nil {
		return 0, 0, err
	}
	counter, err := s.StartProxy(ctx, &running, s.id+"-counter", s.Bootstrap, "")
	if err != nil {
		return 0, 0, err
	}
	table := s.id + "-" + name + "-table"
	p, err := s.StartProxy(ctx, &running, s.id+"-"+name, counter.Bootstrap, fmt.Sprintf("sow: [{name: %s, source: '%s-%s.*', key: [/id]}]", table, s.id, name))
	if err == nil {
		err = s.awaitTables(ctx, p, 1, count)
	}
	if err != nil {
		return 0, 0, err
	}
	during := func(work func() error) (requests float64, took time.Duration, _ error) {
		before, beforeErr := counter.Total(ctx, "penstock_requests_total")
		began := time.Now()
		err := work()
		took = time.Since(began)
		after, afterErr := counter.Total(ctx, "penstock_requests_total")
		return after - before, took, errors.Join(beforeErr, err, afterErr)
	}
	busy, took, busyErr := during(func() (err error) {
		for i := 0; i < gets && err == nil; i++ {
			_, err = p.Get(ctx, fmt.Sprintf("/v1/sow/%s/keys/%d", table, i%count))
		}
		return err
	})
	idle, waited, idleErr := during(func() error { return lab.Pause(ctx, s.window/3) })
	return (busy - idle*took.Seconds()/waited.Seconds()) / gets, took / gets, errors.Join(busyErr, idleErr)
}
