// Package fetch serves tables to Kafka consumers: it answers the fetches of one
// that starts at the beginning from a snapshot, and hides what a maintainer has
// aborted. A Server is safe for any goroutine; a handler, with its session and
// cursors, belongs to its connection's loop.
package fetch

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/proxy"
	"penstock/sow/internal/table"
)

// Topic is what a fetch must know of a topic that belongs to a table.
type Topic struct {
	// Table is nil if this proxy holds no rows of the topic.
	Table *table.Table
	// Maintained marks a topic that a job writes.
	Maintained bool
}

type catalog struct {
	topics        map[string]Topic
	anyMaintained bool
}

// Limits bound what snapshots hold.
type Limits struct {
	// Pins counts partitions that are being served, over all connections.
	Pins   int64
	PinAge time.Duration
	// SyncWait is how long a first fetch waits for the index to catch up.
	SyncWait time.Duration
}

// Server is the interceptor.
type Server struct {
	cluster *kafka.Client
	limits  Limits
	metrics metrics
	catalog atomic.Pointer[catalog]
	pins    atomic.Int64
	chunks  chunkCache
}

// New returns a server of no topics.
func New(client *kafka.Client, limits Limits, registry prometheus.Registerer) *Server {
	s := &Server{cluster: client, limits: limits}
	s.metrics = newMetrics(registry, &s.pins)
	s.catalog.Store(&catalog{})
	return s
}

// Serve replaces the topics. Every fetch session then starts afresh, since the
// proxy does not know what the broker remembers of it.
func (s *Server) Serve(topics map[string]Topic) {
	next := &catalog{topics: topics}
	for _, topic := range topics {
		next.anyMaintained = next.anyMaintained || topic.Maintained
	}
	s.catalog.Store(next)
}

// Close frees the cache. Fetches are still served, without it.
func (s *Server) Close() { s.chunks.close() }

// Wants asks for fetches while there is a table.
func (s *Server) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Fetch && len(s.catalog.Load().topics) > 0 {
		return proxy.Whole
	}
	return proxy.Ignore
}

// Open begins to follow a connection's fetches.
func (s *Server) Open(conn *proxy.Conn) proxy.Handler {
	return &handler{server: s, conn: conn, access: gate.NewAccess(s.cluster, conn)}
}
