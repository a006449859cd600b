//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/lab"
	"penstock/bench/internal/orders"
	"penstock/bench/internal/process"
	"penstock/bench/internal/sink"
	"penstock/internal/expr"
)

// validOrder holds for every order.
const validOrder = "/id IS NOT NULL AND /price > 0 AND /qty > 0"

// againstNoRules compares a proxy that inspects a topic, one with no rules, and any further trials, in that order.
func (s *testbed) againstNoRules(ctx context.Context, topic string, batches []kmsg.RecordBatch, more ...trial) ([][]float64, error) {
	with, err := s.startLoad(ctx, "with", fmt.Sprintf("rulesets: [{name: valid, match: %s}]\ninspect: [{topic: %s, ruleset: valid}]", validOrder, topic), batches)
	if err != nil {
		return nil, err
	}
	without, err := s.startLoad(ctx, "without", "", batches)
	if err != nil {
		return nil, err
	}
	trials := append([]trial{s.repeating(with, with.write), s.repeating(without, without.write)}, more...)
	_, err = compare(ctx, 1, turns/4, trials...) // a warm-up
	if err = errors.Join(err, lab.ProfileUnder(ctx, with.Admin, s.profile, trials[0])); err != nil {
		return nil, err
	}
	figures, err := compare(ctx, s.rounds, turns, trials...)
	if err != nil {
		return nil, err
	}
	want := 0
	if topic == sink.Topic {
		want = with.sent
	}
	judged, err := with.Metrics(ctx, fmt.Sprintf(`penstock_inspect_records_total{result="hit",rule=%q}`, topic))
	if err == nil && int(judged) != want {
		err = fmt.Errorf("the proxy judged %.0f records, and not %d", judged, want)
	}
	return figures, err
}

func bystander(of shape) func(context.Context, *testbed) ([]figure.Comparison, error) {
	return func(ctx context.Context, s *testbed) ([]figure.Comparison, error) {
		batches, err := orders.Batches(s.orders, of.codec, of.records)
		if err != nil {
			return nil, err
		}
		figures, err := s.againstNoRules(ctx, sink.SideTopic, batches)
		if err != nil {
			return nil, err
		}
		return []figure.Comparison{{Unit: "ns", Measured: figures[0], Against: "no rules", Baseline: figures[1], AtMost: 1}}, nil
	}
}

func inline(of shape) func(context.Context, *testbed) ([]figure.Comparison, error) {
	return func(ctx context.Context, s *testbed) ([]figure.Comparison, error) {
		batches, batchesErr := orders.Batches(s.orders, of.codec, of.records)
		condition, conditionErr := expr.Compile(validOrder)
		loop, loopErr := orders.NewBareLoop()
		if err := errors.Join(batchesErr, conditionErr, loopErr); err != nil {
			return nil, err
		}
		var record expr.Record
		self := process.ID(os.Getpid())
		figures, err := s.againstNoRules(ctx, sink.Topic, batches,
			s.repeating(self, bareStep(loop, batches, func(value []byte) bool {
				record.Reset(value)
				return condition.Match(&record)
			})),
			s.repeating(self, bareStep(loop, batches, json.Valid)))
		if err != nil {
			return nil, err
		}
		whole, bare, standard := figures[0], figures[2], figures[3]
		added := slices.Clone(whole)
		for round, plain := range figures[1] {
			added[round] -= plain
		}
		return []figure.Comparison{
			{Name: ", added", Unit: "ns", Measured: added, Against: "bare loop", Baseline: bare, AtMost: 1.5},
			{Name: ", added", Unit: "ns", Measured: added, Against: "json.Valid loop", Baseline: standard},
			{Name: ", whole", Unit: "ns", Measured: whole, Against: "bare loop", Baseline: bare},
		}, nil
	}
}

// bareStep takes the next batch, all of whose values must be valid.
func bareStep(loop *orders.BareLoop, batches []kmsg.RecordBatch, valid func(value []byte) bool) func() (int, error) {
	next := 0
	return func() (int, error) {
		next = (next + 1) % len(batches)
		count, err := loop.Count(&batches[next], valid)
		if err == nil && count != int(batches[next].NumRecords) {
			err = fmt.Errorf("the bare loop passed %d of a batch's %d values", count, batches[next].NumRecords)
		}
		return count, err
	}
}
