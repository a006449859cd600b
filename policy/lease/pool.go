package lease

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/policy/lease/internal/ledger"
	"penstock/proxy"
)

// pooledVersion is the Produce version of kafka-go's Transport, on Kafka 2.4 and later.
const pooledVersion = 8

// poolsConnections recognises the Transport of segmentio/kafka-go, which opens a connection
// for each request in flight. It names itself nowhere, but it asks for ApiVersions at
// version 0. Other libraries that do so, such as aiokafka, write at another version.
func poolsConnections(conn *proxy.Conn, r *proxy.Request) bool {
	return conn.HandshakeVersion() == 0 && r.Key() == kmsg.Produce && r.Version() == pooledVersion
}

// pools has the pools that are connected to this proxy. Any goroutine may use it.
type pools struct {
	mu   sync.Mutex
	open map[poolKey]*pool
}

type poolKey struct {
	producer ledger.Producer
	broker   int32
}

// pool is one client's connections to one broker. It belongs to pools.mu.
type pool struct {
	members int
	// elsewhere says that they have written to more than claim topics.
	elsewhere bool
	turns     map[ledger.Resource]*turn
}

// turn lets a pool's connections write to a partition one at a time, with one pen. With a
// pen each, they would fence each other's writes.
type turn struct {
	pen *pen
	// queue begins with the connection whose turn it is.
	queue []*proxy.Conn
}

// poolMember is one connection's side of its pool.
type poolMember struct {
	pools *pools
	key   poolKey
	pool  *pool
	conn  *proxy.Conn

	// turn is that of partition, from when the connection asks for it until its write is answered.
	turn      *turn
	partition ledger.Resource
	// forwarded says that the write has gone on, and its reply will end the turn.
	forwarded bool
	blind     blindWrite
}

// joinPool does nothing for a connection that is not a pool's, or has joined.
func (h *handler) joinPool(r *proxy.Request) {
	if h.member != nil || !poolsConnections(h.conn, r) {
		return
	}
	p, key := &h.pools, poolKey{h.identify(string(r.ClientID()), ledger.NoID), h.conn.NodeID()}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		p.open = make(map[poolKey]*pool)
	}
	if p.open[key] == nil {
		p.open[key] = &pool{turns: make(map[ledger.Resource]*turn)}
	}
	p.open[key].members++
	h.member = &poolMember{pools: p, key: key, pool: p.open[key], conn: h.conn}
}

func (h *handler) leavePool() {
	m := h.member
	if m == nil {
		return
	}
	h.endTurn(false)
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	if m.pool.members--; m.pool.members == 0 {
		delete(m.pools.open, m.key)
	}
}

// writesElsewhere reports whether the pool has a reason for a second connection. A claim
// topic's one partition gives it none, so until then each connection is a copy of the program.
func (m *poolMember) writesElsewhere() bool {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	return m.pool.elsewhere
}

func (m *poolMember) noteWriteElsewhere() {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	m.pool.elsewhere = true
}

// askTurn puts the connection in line for a partition.
func (m *poolMember) askTurn(partition ledger.Resource) {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	if m.pool.turns[partition] == nil {
		m.pool.turns[partition] = new(turn)
	}
	m.turn, m.partition = m.pool.turns[partition], partition
	m.turn.queue = append(m.turn.queue, m.conn)
}

// takeTurn reports whether the connection's turn has come, and if so gives it the pool's pen.
func (h *handler) takeTurn() bool {
	m := h.member
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	if m.turn.queue[0] != m.conn {
		return false
	}
	if m.turn.pen != nil {
		h.pens.open[m.partition], m.turn.pen = m.turn.pen, nil
	}
	return true
}

// endTurn leaves the line, if the connection is in one. The pen passes on only if its
// count is known to match the broker's.
func (h *handler) endTurn(keepPen bool) {
	m := h.member
	if m == nil || m.turn == nil {
		return
	}
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	t, place := m.turn, slices.Index(m.turn.queue, m.conn)
	t.queue, m.turn, m.forwarded = slices.Delete(t.queue, place, place+1), nil, false
	if place > 0 {
		return
	}
	if p := h.pens.open[m.partition]; keepPen && p != nil {
		t.pen = p
	}
	delete(h.pens.open, m.partition)
	if len(t.queue) > 0 {
		t.queue[0].Resume(nil)
	} else if t.pen == nil {
		delete(m.pool.turns, m.partition)
	}
}
