//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	mebibyte      = 1 << 20
	countedMetric = "penstock_sow_total_memory_bytes"
	// fullSize is where the rows outweigh what any proxy holds, so that the target for resident memory applies.
	fullSize = 5 * million
	tiers    = 100
)

func (s *testbed) resident(ctx context.Context) (found []finding, _ error) {
	for _, options := range []string{"", bothIndexes} {
		t, err := s.loadInPlace(ctx, options)
		if err != nil {
			return found, err
		}
		if _, err := s.readState(ctx, t.proxy.bootstrap, t.feed, s.data.keys); err != nil {
			return found, err
		}
		peak, counted, err := t.proxy.peakAndCounted(ctx)
		if err != nil {
			return found, err
		}
		t.proxy.Stop()
		f := finding{unit: "MiB", measured: once(peak), against: "keys and values", reference: once(s.data.bytes() / mebibyte)}
		if f.work = "Peak resident memory, with a consumer"; options != "" {
			f.work += " and two indexes"
		} else if s.data.keys >= fullSize {
			f.target.atMost = 1.7
		}
		f.work += fmt.Sprintf(" (%.0f MiB counted)", counted)
		found = append(found, f)
	}
	return found, nil
}

// peakAndCounted gives the most that has been resident, and what the limits count now, in MiB.
func (p *proxy) peakAndCounted(ctx context.Context) (peak, counted float64, _ error) {
	bytes, peakErr := p.PeakResident()
	counted, countedErr := p.Metrics(ctx, countedMetric)
	return float64(bytes) / mebibyte, counted / mebibyte, errors.Join(peakErr, countedErr)
}

// views joins each order to its account, and groups the result with MIN and MAX.
func (s *testbed) views(ctx context.Context) ([]finding, error) {
	orders, ordersErr := s.sharedTopic(ctx)
	accounts, accountsErr := s.writeAccounts(ctx)
	joined, joinedErr := s.createTable(ctx, "joined", oneReplica)
	ranges, rangesErr := s.createTable(ctx, "ranges", oneReplica)
	if err := errors.Join(ordersErr, accountsErr, joinedErr, rangesErr); err != nil {
		return nil, err
	}
	p, err := s.startProxy(ctx, strings.Join([]string{
		fmt.Sprintf("{name: %s, %s}, {name: %s}", orders.topic, roomy, accounts),
		fmt.Sprintf("{name: %s, %s, source: %s, join: {table: %s, key: [/account], as: holder}}", joined, roomy, orders.topic, accounts),
		fmt.Sprintf("{name: %s, %s, source: %s, group_by: [/holder/tier], select: {low: MIN(/price), high: MAX(/price)}}", ranges, roomy, joined),
	}, ", "))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.awaitRows(ctx, joined, s.data.keys), p.awaitRows(ctx, ranges, tiers)); err != nil {
		return nil, err
	}
	peak, counted, err := p.peakAndCounted(ctx)
	if err != nil {
		return nil, err
	}
	return []finding{{
		work: "Peak resident memory, with a join and a MIN/MAX view", unit: "MiB", measured: once(peak), against: "counted", reference: once(counted),
	}}, nil
}

func (s *testbed) writeAccounts(ctx context.Context) (topic string, err error) {
	if topic, err = s.createTable(ctx, "accounts", oneReplica); err != nil {
		return "", err
	}
	writer, err := s.client(s.Bootstrap, bulkWriter()...)
	if err != nil {
		return "", err
	}
	records := make([]*kgo.Record, s.data.accounts())
	for account := range records {
		records[account] = &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(account)), Value: fmt.Appendf(nil, `{"tier":%d}`, account%tiers)}
	}
	return topic, writer.ProduceSync(ctx, records...).FirstErr()
}
