//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench/internal/figure"
	"penstock/bench/internal/process"
	"penstock/bench/internal/sink"
	"penstock/internal/expr"
)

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
	if err = errors.Join(err, s.saveProfile(ctx, with.Proxy, trials[0])); err != nil {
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
		batches, err := of.batches(s.orders)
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
		batches, batchesErr := of.batches(s.orders)
		condition, conditionErr := expr.Compile(validOrder)
		unzstd, zstdErr := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err := errors.Join(batchesErr, conditionErr, zstdErr); err != nil {
			return nil, err
		}
		defer unzstd.Close()
		var record expr.Record
		loop, self := &bareLoop{batches: batches, lz4: lz4.NewReader(nil), zstd: unzstd}, process.ID(os.Getpid())
		figures, err := s.againstNoRules(ctx, sink.Topic, batches,
			s.repeating(self, loop.step(func(value []byte) bool {
				record.Reset(value)
				return condition.Match(&record)
			})),
			s.repeating(self, loop.step(json.Valid)))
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

// bareLoop decompresses batches and tests their values, and does nothing else. It reuses all of its memory.
type bareLoop struct {
	batches []kmsg.RecordBatch
	next    int
	input   bytes.Reader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
	plain   bytes.Buffer
}

func (l *bareLoop) decompress(b *kmsg.RecordBatch) ([]byte, error) {
	l.plain.Reset()
	if kgo.CompressionCodecType(b.Attributes) == kgo.CodecZstd {
		l.plain.Grow(2 * valueBytes * int(b.NumRecords))
		return l.zstd.DecodeAll(b.Records, l.plain.AvailableBuffer())
	}
	l.input.Reset(b.Records)
	l.lz4.Reset(&l.input)
	_, err := l.plain.ReadFrom(l.lz4)
	return l.plain.Bytes(), err
}

func (l *bareLoop) step(valid func(value []byte) bool) func() (int, error) {
	return func() (count int, _ error) {
		l.next = (l.next + 1) % len(l.batches)
		plain, err := l.decompress(&l.batches[l.next])
		for records := (kbin.Reader{Src: plain}); err == nil && len(records.Src) > 0; count++ {
			record := kbin.Reader{Src: records.VarintBytes()}
			_, _, _, _ = record.Int8(), record.Varlong(), record.Varint(), record.VarintBytes() // up to the key
			if value := record.VarintBytes(); !valid(value) {
				err = fmt.Errorf("the bare loop refused %q", value)
			}
		}
		return count, err
	}
}
