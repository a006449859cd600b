package proxy

import (
	"fmt"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/buffer"
)

const (
	// A connection stops taking frames while it awaits this many replies, or has
	// this many bytes that its client has yet to read.
	maxExchanges   = 1024
	maxUnsentBytes = 1 << 20
)

// loopState is what the connections of one loop share.
type loopState struct {
	interceptors []Interceptor
	log          *zap.Logger
	budget       *buffer.Budget
	maxFrame     int

	exchanges exchangePool
	produce   produceScan
	topics    topicCache
	burst     burst
	traffic   traffic
	now       time.Duration // when the bytes in hand were read
}

// A Conn is one client's connection, with the upstream connection that serves
// it. It does no I/O itself: bytes go into its streams and come out of their
// outboxes. Only Resume and the methods that describe the client may be called
// off its loop.
type Conn struct {
	shared *loopState
	post   func(func()) // runs a function on the loop, unless the connection has ended

	id       uint64
	node     int32
	remote   netip.AddrPort
	upstream string       // the address that was dialled
	check    *brokerCheck // set while that may be the wrong broker
	local    *local       // set for a client in this process
	auth     authentication
	login    *login    // set if the proxy logs in for the client
	handlers []Handler // by interceptor; nil until opened
	opened   uint64    // a bit for each of the first 64 handlers that is open
	values   []any     // see Shared
	memory   buffer.Account
	usage    usage
	hungUp   atomic.Bool
	// handshake is the version of the ApiVersions request that was last answered.
	handshake int16

	requests requests
	replies  replies
	awaiting exchangeQueue
	asks     []ask // waiting for a gap between the client's frames
	woken    bool  // parked frames are due another look

	ending
}

func newConn(shared *loopState, post func(func())) *Conn {
	c := &Conn{shared: shared, post: post, node: brokers.Bootstrap, handshake: -1, memory: buffer.Account{Budget: shared.budget}}
	c.awaiting.memory = &c.memory
	c.requests.stream = stream{side: &c.requests, out: buffer.Outbox{Memory: &c.memory}, maxFrame: shared.maxFrame}
	c.requests.current.message = message{conn: c, stream: &c.requests.stream}
	c.replies.stream = stream{side: &c.replies, out: buffer.Outbox{Memory: &c.memory}, maxFrame: shared.maxFrame}
	c.replies.current.message = message{conn: c, stream: &c.replies.stream}
	return c
}

// ID is unique among the connections of one Server.
func (c *Conn) ID() uint64 { return c.id }

// NodeID returns the broker that the client asked for, or -1 for the bootstrap address.
func (c *Conn) NodeID() int32 { return c.node }

// RemoteAddr returns the client's address, as a trusted load balancer gave it if one did.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// InProcess reports whether the client came by Server.Dial.
func (c *Conn) InProcess() bool { return c.local != nil }

// Internal reports whether the client is a LocalClient with Internal set.
func (c *Conn) Internal() bool { return c.local != nil && c.local.Internal }

// HandshakeVersion returns the version at which the client asked for ApiVersions,
// or -1 if it has not. Client libraries differ in that.
func (c *Conn) HandshakeVersion() int16 { return c.handshake }

// ClientHungUp reports that the client has closed its side. It is true well
// before Handler.Close if a frame is parked or the broker still owes a reply.
// Any goroutine may call it.
func (c *Conn) ClientHungUp() bool { return c.hungUp.Load() }

// Logger returns a rate-limited logger that names this connection.
func (c *Conn) Logger() *zap.Logger {
	return c.shared.log.WithLazy(zap.Uint64("connection", c.id), zap.Stringer("client", c.remote), zap.Int32("node", c.node))
}

// Handler returns another interceptor's handler for this connection, and opens
// it if need be, so that the stages of one feature can share state. It is nil if
// that interceptor is not in the chain.
func (c *Conn) Handler(of Interceptor) Handler {
	if stage := slices.Index(c.shared.interceptors, of); stage >= 0 {
		return c.handler(stage)
	}
	return nil
}

// Shared returns the connection's one T, which is zero at first, so that the
// handlers of different interceptors can share it.
func Shared[T any](c *Conn) *T {
	for _, value := range c.values {
		if found, ok := value.(*T); ok {
			return found
		}
	}
	value := new(T)
	c.values = append(c.values, value)
	return value
}

// Resume runs fn, which may be nil, on the connection's loop, and then offers
// the parked frames again. Any goroutine may call it. Once the connection has
// ended, it does nothing.
func (c *Conn) Resume(fn func()) {
	c.post(func() {
		if fn != nil {
			c.protect(fn)
		}
		c.woken = true
	})
}

// stalled reports that advance may have something to do.
func (c *Conn) stalled() bool {
	return c.woken || c.requests.unread != nil || c.replies.unread != nil || c.awaiting.answerBytes > 0
}

// advance lets each direction use what the other has freed, until neither can.
// It reports whether any frame moved.
func (c *Conn) advance() (moved bool) {
	for c.stalled() {
		if c.woken {
			c.woken, c.requests.parked, c.replies.parked = false, false, false
		}
		requestsMoved, repliesMoved := c.requests.proceed(), c.replies.proceed()
		if !requestsMoved && !repliesMoved && !c.woken {
			break
		}
		moved = true
	}
	return moved
}

// protect runs an interceptor's callback that has no frame to decide.
func (c *Conn) protect(callback func()) {
	defer func() {
		if cause := recover(); cause != nil {
			c.replies.fail(reasonPanic, panicError(cause))
		}
	}()
	callback()
}

// recoverVerdict, deferred, turns a handler's panic into the end of its stream.
func (s *stream) recoverVerdict(verdict *Verdict) {
	if cause := recover(); cause != nil {
		*verdict = s.fail(reasonPanic, panicError(cause))
	}
}

func panicError(cause any) error {
	return fmt.Errorf("an interceptor panicked: %v\n%s", cause, debug.Stack())
}
