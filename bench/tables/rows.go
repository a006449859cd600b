//go:build linux

package main

import (
	"context"
)

const manyVersions = 20

// row is one experiment. It runs on a new testbed for each size, and may give several lines of the table.
type row struct {
	name    string
	measure func(*testbed, context.Context) ([]finding, error)
	// streams means that the baseline is Kafka Streams.
	streams bool
	// copies is about how many records for each key the row leaves on disk, replicas included.
	copies func(rounds int) int
}

func allRows() []row {
	fixed := func(copies int) func(int) int { return func(int) int { return copies } }
	return []row{
		{name: "catch-up-20", measure: (*testbed).catchUpWithManyVersions, copies: fixed(manyVersions)},
		{name: "catch-up-1", measure: (*testbed).catchUpWithOneVersion, copies: fixed(1)},
		{name: "maintain", measure: (*testbed).maintain, streams: true, copies: func(rounds int) int { return 4 * (rounds + 1) }},
		{name: "latency", measure: (*testbed).latency, streams: true, copies: fixed(6 * fullReplicas)},
		{name: "filter", measure: (*testbed).filter, copies: fixed(1)},
		{name: "memory", measure: (*testbed).memory, copies: fixed(5)},
		{name: "watchers", measure: (*testbed).watchers, copies: fixed(1)},
	}
}

func (r row) String() string { return r.name }
