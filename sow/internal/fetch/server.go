// Package fetch serves tables to Kafka consumers: it gives one that starts at the
// beginning a snapshot, as the source of the gate's edited fetches. It also says which
// tombstones a filtered consumer is due. A Server and a holder are safe for any goroutine;
// a reader, with its cursors, belongs to its connection's loop.
package fetch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/cache"
	"penstock/internal/gate/fetches"
	"penstock/proxy"
	"penstock/sow/internal/indexer"
	"penstock/sow/internal/shown"
)

// topics has the tables whose rows this proxy holds, by topic. It is never changed.
type topics map[string]Topic

// Topic is a table's topic.
type Topic struct {
	Table *indexer.Indexer
	// Maintained marks a topic that a job writes.
	Maintained bool
}

// Limits bound what snapshots hold.
type Limits struct {
	// Pins counts partitions that are being served, over all connections.
	Pins   int64
	PinAge time.Duration
	// SyncWait is how long a first fetch waits for the index to catch up.
	SyncWait time.Duration
	// HeldKeys counts the keys that are remembered for filtered readers, over all connections.
	HeldKeys int64
}

// Server is a fetches.Source.
type Server struct {
	limits  Limits
	metrics metrics
	topics  atomic.Pointer[topics]
	pins    atomic.Int64
	chunks  cache.Shared[keyedChunk]
	buffers sync.Pool
	ledger  *shown.Ledger
	logger  *zap.Logger
	// heldKeys counts the keys of all holders, and unsure the holders that are.
	heldKeys, unsure atomic.Int64
}

// New returns a server of no topics.
func New(limits Limits, ledger *shown.Ledger, logger *zap.Logger, registry prometheus.Registerer) *Server {
	s := &Server{limits: limits, ledger: ledger, logger: logger}
	s.metrics = newMetrics(registry, s)
	s.Serve(nil)
	return s
}

// Serve replaces the topics.
func (s *Server) Serve(byName map[string]Topic) { s.topics.Store(new(topics(byName))) }

// Close frees the cache. Fetches are still served, without it.
func (s *Server) Close() { s.chunks.Close() }

// Open begins to follow a connection's fetches.
func (s *Server) Open(conn *proxy.Conn) fetches.Snapshots {
	return &reader{server: s, conn: conn, holders: map[topicPartition]*holder{}}
}

// Tail gives the offsets that the index has passed since a partition's last record.
func (s *Server) Tail(topic string, partition int32) (gap fetches.Gap) {
	if t := (*s.topics.Load())[topic].Table; t != nil {
		gap.From, gap.To = t.Index().Tail(partition)
	}
	return gap
}
