// Package sow is the State of the World: tables that hold the last value of each
// key. A table is a real compacted topic, and an index of it on every proxy, in
// memory or on disk. This package owns their config, HTTP routes and commands; any goroutine
// may call its handlers.
//
// Under internal, define compiles the definitions of the config and of the catalog,
// and tableset runs them. maintain writes a table's topic, and indexer reads that
// topic into an index. fetch serves the index to Kafka consumers, and keeps in shown
// what the filtered ones have seen. read serves HTTP callers, through query, watch
// and history. edit and deletion make their changes.
package sow

import (
	"bufio"
	_ "embed"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/sow/internal/fetch"
	"penstock/sow/internal/read"
	"penstock/sow/internal/shown"
	"penstock/sow/internal/tableset"
)

//go:embed openapi.yaml
var openAPI []byte

// role is that of a proxy that holds tables.
const role = "tables"

// The bounds on Kafka consumers' snapshots.
const (
	maxPins   = 10_000
	maxPinAge = 15 * time.Minute
	// firstFetchWait is well within every client's request timeout.
	firstFetchWait = 5 * time.Second
	// For filtered consumers: the keys that each holds, and those of the ledger. They take about 20 and 30 bytes.
	maxHeldKeys, maxShownKeys = 8_000_000, 8_000_000
)

// Feature is tables and views: the State of the World.
func Feature() feature.Feature {
	return feature.Feature{
		Name: "sow", NewSettings: func() feature.Settings { return new(settings) }, New: newInstance, OpenAPI: openAPI, Roles: []string{role},
		Commands: func(feature.Loader) []*cobra.Command { return []*cobra.Command{newSowCommand()} },
	}
}

func newInstance(host *feature.Host) feature.Instance {
	named := *host
	named.Logger = host.Logger.Named("sow")
	s := newServer(&named, fetch.Limits{Pins: maxPins, PinAge: maxPinAge, SyncWait: firstFetchWait, HeldKeys: maxHeldKeys})
	return feature.Instance{
		Configure: func(config *feature.Config) {
			own := feature.Find[*settings](config.Settings)
			s.configure(own)
		},
		Run: s.tables.Run, Routes: s.routes(),
		Reads: func(topic string) bool {
			return slices.ContainsFunc(s.tables.List(), func(table tableset.Status) bool { return table.Source == topic })
		},
	}
}

// server is the feature in a running proxy.
type server struct {
	host   *feature.Host
	tables *tableset.Set
	reader *read.Reader
	// buffers has a *bufio.Writer for each answer.
	buffers *sync.Pool
}

func (s server) configure(own *settings) {
	s.tables.Configure(tableset.Config{Tables: own.Tables, MaxMemoryBytes: own.Limits.MaxMemoryBytes, Hold: own.Limits.Hold, DataDir: own.DataDir})
}

func newServer(host *feature.Host, limits fetch.Limits) server {
	snapshots := fetch.New(limits, shown.New(host.Cluster, maxShownKeys), host.Logger, host.Metrics)
	host.Fetches.SetSource(snapshots)
	tables := tableset.New(host, slices.Contains(host.Roles, role), snapshots)
	registerMetrics(host.Metrics, tables)
	return server{host, tables, read.New(host, tables), &sync.Pool{New: func() any { return bufio.NewWriterSize(nil, streamBufferBytes) }}}
}
