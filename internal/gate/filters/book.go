// Package filters decides what each reader is shown of a topic, for every path by which records
// are read. The Book gives a reader's Filter, and that judges records, or whole batches of a fetch.
//
// A Book and a Filter are safe for any goroutine. A Judge belongs to one, and a Connection to its loop.
package filters

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/internal/format"
	"penstock/internal/setting"
)

// Reader is who reads. Its client id may end in a filter of its own.
type Reader struct{ Principal, ClientID string }

// Table says how a table's records are read.
type Table struct {
	Decoder format.Decoder
	// Subject gives the topic under which the registry knows a row's schema.
	Subject func(*kgo.Record) string
	// Key, if set, gives what KEY() is.
	Key func(context.Context, *kgo.Record) ([]byte, error)
}

// Book holds the entries in force, and what else a decision takes.
type Book struct {
	registry *format.Registry
	logger   *zap.Logger
	metrics  metrics
	current  atomic.Pointer[revision]
	mu       sync.Mutex // keeps changes apart

	judges sync.Pool
	// workers bounds the Judges in Work. Those that may wait for the schema registry have their own, and so hold up no other.
	workers, registryWorkers chan struct{}
	pieces                   pieceCache
}

// New returns a book of no entries. metrics may be nil.
func New(registry *format.Registry, logger *zap.Logger, metrics prometheus.Registerer) *Book {
	workers := max(2, runtime.GOMAXPROCS(0)/2)
	b := &Book{
		registry: registry, metrics: newMetrics(metrics), judges: sync.Pool{New: func() any { return new(Judge) }},
		workers: make(chan struct{}, workers), registryWorkers: make(chan struct{}, workers),
		// Every record of a topic may be withheld, each with a line.
		logger: logger.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return zapcore.NewSamplerWithOptions(core, time.Second, 2, 0) })),
	}
	first := &revision{book: b, sources: func(setting.Pattern) []setting.Pattern { return nil }}
	first.life, first.end = context.WithCancel(context.Background())
	b.current.Store(first)
	return b
}

// Configure replaces the entries. Call it before their predecessors' catalog is closed.
func (b *Book) Configure(list List) {
	if len(list.Entries) > 0 || b.HasEntries() {
		b.change(func(r *revision) { r.List = list })
	}
}

// SetTables names all tables that are defined, whichever proxies hold them.
func (b *Book) SetTables(tables map[string]Table) { b.change(func(r *revision) { r.tables = tables }) }

// SetQueues names the topics whose consumers must be given every record, since a commit settles all before it.
func (b *Book) SetQueues(topics []string) {
	if topics = slices.Sorted(slices.Values(topics)); !slices.Equal(topics, b.current.Load().queues) {
		b.change(func(r *revision) { r.queues = topics })
	}
}

// SetSources says which topics a topic, or any that fits a glob, is a direct copy of.
func (b *Book) SetSources(sources func(setting.Pattern) []setting.Pattern) {
	b.change(func(r *revision) { r.sources = sources })
}

// SetLacking names the topics on which a peer has a filter that this proxy lacks.
func (b *Book) SetLacking(topics []setting.Pattern) {
	if topics = slices.Sorted(slices.Values(topics)); !slices.Equal(topics, b.current.Load().lacking) {
		b.change(func(r *revision) { r.lacking = topics })
	}
}

func (b *Book) change(edit func(*revision)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.current.Load()
	next := *before
	edit(&next)
	next.life, next.end = context.WithCancel(context.Background())
	b.current.Store(&next)
	before.end()
}

// HasEntries reports whether the config has any.
func (b *Book) HasEntries() bool { return len(b.current.Load().Entries) > 0 }

// Revision ends when what For has said may be out of date. Take it before asking.
func (b *Book) Revision() context.Context { return b.current.Load().life }

// For gives nil if the reader is shown every record as it is. An error is ErrRefused or ErrRollout, in words fit for the reader.
func (b *Book) For(reader Reader, topic string) (*Filter, error) {
	return b.current.Load().filterFor(reader, topic)
}

// Close frees the cache. Filters still work, without it.
func (b *Book) Close() { b.pieces.shared.Close() }
