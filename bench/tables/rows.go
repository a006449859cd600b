//go:build linux

package main

import (
	"cmp"
	"context"
	"slices"
)

const (
	manyVersions = 20
	million      = 1_000_000
)

// row is one experiment. It runs on a new testbed for each size, and may give several lines of the table.
type row struct {
	name    string
	measure func(*testbed, context.Context) ([]finding, error)
	// streams means that the baseline is Kafka Streams.
	streams bool
	// largest means that only the largest size is run. most, unless it is zero, stands in for any size above it.
	largest bool
	most    int
	// copies is about how many records for each key the row leaves on disk, replicas included.
	copies func(rounds int) int
}

// allRows has catch-up-1 before any row that adds versions to the shared topic.
func allRows() []row {
	fixed := func(copies int) func(int) int { return func(int) int { return copies } }
	return []row{
		{name: "index", measure: (*testbed).indexAgainstScan, copies: fixed(1)},
		{name: "resident", measure: (*testbed).resident, copies: fixed(1)},
		{name: "look-ups", measure: (*testbed).lookUps, copies: fixed(2)},
		{name: "catch-up-1", measure: (*testbed).catchUpWithOneVersion, copies: fixed(1)},
		{name: "watchers", measure: (*testbed).watchers, copies: fixed(1)},
		{name: "disk", measure: (*testbed).disk, largest: true, copies: fixed(3)},
		{name: "views", measure: (*testbed).views, largest: true, most: million, copies: fixed(2)},
		{name: "maintain", measure: (*testbed).maintain, streams: true, copies: func(rounds int) int { return 4 * (rounds + 1) }},
		{name: "catch-up-20", measure: (*testbed).catchUpWithManyVersions, most: million, copies: fixed(manyVersions)},
		{name: "latency", measure: (*testbed).latency, streams: true, most: million / 10, copies: fixed(6 * fullReplicas)},
		{name: "filter", measure: (*testbed).filter, most: million, copies: fixed(1)},
		{name: "memory", measure: (*testbed).memory, most: million, copies: fixed(5)},
	}
}

// sizes takes those that were asked for, in rising order.
func (r row) sizes(asked []int) (sizes []int) {
	if r.largest {
		asked = asked[len(asked)-1:]
	}
	for _, keys := range asked {
		sizes = append(sizes, min(keys, cmp.Or(r.most, keys)))
	}
	return slices.Compact(sizes)
}

func (r row) String() string { return r.name }
