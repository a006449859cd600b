package proxy

import (
	"errors"
	"io"

	"penstock/proxy/internal/buffer"
	"penstock/proxy/internal/socket"
)

// A link reads this many times in one turn before the others get theirs.
const readsPerTurn = 8

// link joins a Conn to its two sockets. It is all the I/O that a connection has.
type link struct {
	loop           *loop
	conn           *Conn
	client, broker socket.Socket
	dialling       bool
	endDial        func()   // may be nil
	targets        []string // of a dial that is under way
	closed         bool

	progressed bool // since the last sweep
	clocks     clocks
}

// pump moves bytes until nothing more can move or the turn is over.
func (l *link) pump() {
	c := l.conn
	l.flush()
	for turn := 0; ; turn++ {
		fromClient, fromBroker := l.mayRead(&l.client, &c.requests.stream), l.mayRead(&l.broker, &c.replies.stream)
		if !fromClient && !fromBroker {
			break
		}
		if turn == readsPerTurn {
			l.yield()
			break
		}
		if fromBroker {
			if err := l.transfer(&l.broker, &l.client, &c.replies.stream); err != nil {
				c.endOfReplies(reasonBrokerClosed, unlessEOF(err))
			}
			l.flush()
		}
		if fromClient && l.mayRead(&l.client, &c.requests.stream) {
			if err := l.transfer(&l.client, &l.broker, &c.requests.stream); err != nil {
				c.endOfRequests(unlessEOF(err))
			}
			l.flush()
		}
	}
	if c.reason != reasonNone && !l.closed {
		l.windDown()
	}
	if c.memory.Used() > 0 && c.shared.budget.Exceeded() {
		l.loop.server.shed(l.loop)
	}
}

func (l *link) mayRead(from *socket.Socket, into *stream) bool {
	ended := l.conn.brokerEnded
	if from == &l.client {
		ended = l.conn.clientEnded
	}
	return from.Readable && !ended && into.wantsInput()
}

// transfer reads once. The caller must flush before the buffer is used again.
func (l *link) transfer(from, to *socket.Socket, into *stream) error {
	if limit := l.spliceable(from, to, into); limit > 0 {
		return l.splice(from, to, into, limit)
	}
	room := into.space()
	direct := room != nil
	if !direct {
		if room = l.loop.buffer(); into.spliced {
			room = room[:afterSpliceReadBytes]
		}
	}
	n, err := from.Read(room)
	if n == 0 {
		return err
	}
	l.loop.tick()
	into.spliced = into.spliced && n < len(room)
	l.progressed = l.progressed || !into.stopped
	if direct {
		into.filled(n)
	} else {
		into.receive(room[:n])
	}
	if into.parked || into.unread != nil {
		l.loop.traffic.paused(into.parked)
	}
	return nil
}

// flush writes both outboxes. That may free room for frames that were waiting.
func (l *link) flush() {
	c := l.conn
	c.advance()
	for {
		if err := l.flushTo(&l.broker, &c.requests.out); err != nil {
			c.brokerWriteFailed(err)
		}
		if err := l.flushTo(&l.client, &c.replies.out); err != nil {
			c.clientWriteFailed(err)
		}
		if !c.advance() {
			break
		}
	}
	// Dialling only now keeps health checks and garbage away from the brokers.
	if !l.broker.IsOpen() && !l.dialling && !c.requests.out.Empty() {
		l.dialling = true
		l.loop.server.dial(l)
	}
}

func (l *link) flushTo(to *socket.Socket, out *buffer.Outbox) error {
	if out.Empty() && !to.Unsent() {
		return nil
	}
	wasFull := !to.Writable
	wrote, err := to.Flush(out)
	out.Keep()
	l.progressed = l.progressed || wrote
	if !to.Writable && (wrote || !wasFull) {
		l.loop.traffic.filled(to == &l.client)
	}
	return err
}

// yield ends a busy link's turn. Edge-triggered events would not come again for
// bytes that are already waiting. Input that only a TLS session holds is read
// when either socket is next reported as writable, which is at once unless
// both are full.
func (l *link) yield() {
	for _, s := range []*socket.Socket{&l.client, &l.broker} {
		if s.IsOpen() {
			if err := l.loop.poller.Rearm(s); err != nil {
				l.abort(reasonNoDescriptors, err)
			}
		}
	}
}

// post runs fn on the loop, and then lets the link act on what fn changed.
func (l *link) post(fn func()) {
	l.loop.post(func() {
		if !l.closed {
			l.loop.tick()
			fn()
			l.pump()
		}
	})
}

// windDown shuts each side as soon as nothing more is owed to it.
func (l *link) windDown() {
	c := l.conn
	doneWithClient := c.doneWithClient()
	takingRequest := !c.requests.stopped && (c.requests.midFrame() || c.requests.parked)
	if doneWithClient && c.wantsReset() && c.requests.out.Empty() && !takingRequest {
		l.close(true)
		return
	}
	if doneWithClient {
		l.client.ShutWrite()
	}
	if c.doneWithBroker() {
		l.broker.ShutWrite()
	}
	brokerGone := c.brokerEnded && c.requests.out.Empty() || !l.broker.IsOpen() && c.doneWithBroker()
	if c.clientEnded && l.client.Shut && brokerGone {
		l.close(false)
	}
}

// abort ends the connection at once, whatever it still holds.
func (l *link) abort(reason closeReason, cause error) {
	l.conn.end(reason, cause)
	l.close(l.conn.wantsReset())
}

func (l *link) close(reset bool) {
	if l.closed {
		return
	}
	l.closed = true
	if l.endDial != nil {
		l.endDial()
	}
	l.loop.forget(l)
	l.client.Close(reset)
	l.broker.Close(false)
	l.conn.release()
	l.loop.server.closed(l.conn)
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
