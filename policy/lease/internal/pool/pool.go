// Package pool makes one writer of the connections that a client pools. They take turns
// at each partition and pass one PartitionWriter on, since with one each they would
// fence each other's writes.
//
// A Member belongs to its connection's loop. Any goroutine may use a Set.
package pool

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/fencing"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// pooledVersion is the Produce version of kafka-go's Transport, on Kafka 2.4 and later.
const pooledVersion = 8

// Recognises tells the Transport of segmentio/kafka-go, which opens a connection for
// each request in flight. It names itself nowhere, but it asks for ApiVersions at
// version 0. Other libraries that do so, such as aiokafka, write at another version.
func Recognises(conn *proxy.Conn, r *proxy.Request) bool {
	return MayBelong(conn) && r.Key() == kmsg.Produce && r.Version() == pooledVersion
}

// MayBelong is the part of Recognises that is known before any write.
func MayBelong(conn *proxy.Conn) bool { return conn.HandshakeVersion() == 0 }

// Set has the pools that are connected to this proxy. The zero value is empty.
type Set struct {
	mu    sync.Mutex
	pools map[key]*pool
}

type key struct {
	producer stored.Producer
	broker   int32
}

// pool is one client's connections to one broker.
type pool struct {
	// members and turns belong to Set.mu.
	members   int
	turns     map[stored.Resource]*turn
	elsewhere atomic.Bool
}

// turn is the order in which a pool's connections write to one partition.
type turn struct {
	// writer is here between turns.
	writer *fencing.PartitionWriter
	// queue begins with the connection whose turn it is.
	queue []*proxy.Conn
}

// Member is one connection's side of its pool.
type Member struct {
	// Forwarded says that the write has gone on, and its result will end the turn.
	Forwarded bool

	set    *Set
	key    key
	pool   *pool
	conn   *proxy.Conn
	stamps *fencing.Conn
	// turn is that of partition, from when the connection asks for it until its write is answered.
	turn      *turn
	partition stored.Resource
}

// Join adds a connection to its producer's pool. Leave must follow.
func (s *Set) Join(conn *proxy.Conn, producer stored.Producer, stamps *fencing.Conn) *Member {
	k := key{producer, conn.NodeID()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pools == nil {
		s.pools = make(map[key]*pool)
	}
	if s.pools[k] == nil {
		s.pools[k] = &pool{turns: make(map[stored.Resource]*turn)}
	}
	s.pools[k].members++
	return &Member{set: s, key: k, pool: s.pools[k], conn: conn, stamps: stamps}
}

// Leave takes a closed connection out of its pool.
func (m *Member) Leave() {
	m.EndTurn(false)
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	if m.pool.members--; m.pool.members == 0 {
		delete(m.set.pools, m.key)
	}
}

// WritesElsewhere reports whether the pool has a reason for a second connection. A claim
// topic's one partition gives it none, so until then each connection is a copy of the program.
func (m *Member) WritesElsewhere() bool { return m.pool.elsewhere.Load() }

// NoteWriteElsewhere notes a write that is not through a claim topic.
func (m *Member) NoteWriteElsewhere() { m.pool.elsewhere.Store(true) }

// Partition returns the partition whose turn the connection has or waits for, if there is one.
func (m *Member) Partition() (stored.Resource, bool) { return m.partition, m.turn != nil }

// AskTurn puts the connection in line for a partition.
func (m *Member) AskTurn(partition stored.Resource) {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	if m.pool.turns[partition] == nil {
		m.pool.turns[partition] = new(turn)
	}
	m.turn, m.partition = m.pool.turns[partition], partition
	m.turn.queue = append(m.turn.queue, m.conn)
}

// TakeTurn reports whether the connection's turn has come, and if so gives it the pool's
// writer. If not, the connection is resumed when it comes.
func (m *Member) TakeTurn() bool {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	if m.turn.queue[0] != m.conn {
		return false
	}
	if m.turn.writer != nil {
		m.stamps.SetWriter(m.partition, m.turn.writer)
		m.turn.writer = nil
	}
	return true
}

// EndTurn leaves the line, if the connection is in one. The writer may pass on only if
// its count is known to match the broker's. m may be nil.
func (m *Member) EndTurn(passWriter bool) {
	if m == nil || m.turn == nil {
		return
	}
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	t, place := m.turn, slices.Index(m.turn.queue, m.conn)
	t.queue, m.turn, m.Forwarded = slices.Delete(t.queue, place, place+1), nil, false
	if place > 0 {
		return
	}
	if writer := m.stamps.Writer(m.partition); passWriter && writer != nil {
		t.writer = writer
	}
	m.stamps.SetWriter(m.partition, nil)
	if len(t.queue) > 0 {
		t.queue[0].Resume(nil)
	} else if t.writer == nil {
		delete(m.pool.turns, m.partition)
	}
}
