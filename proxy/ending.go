package proxy

import "github.com/twmb/franz-go/pkg/kmsg"

// ending is how far a connection is on its way out. Whichever side ends it,
// every complete frame that was accepted is passed on first.
type ending struct {
	reason closeReason // the first one; none while the connection lives
	cause  error

	clientEnded, brokerEnded bool // no more will be read from it
	draining                 bool
	served                   bool // the broker has let the client past ApiVersions and SASL
	sentWithoutAcks          bool // the client has sent a write with acks=0, which it would not repeat
}

func (e *ending) end(reason closeReason, cause error) {
	if e.reason == reasonNone {
		e.reason, e.cause = reason, cause
	}
}

// A Party is one of those that can end a connection.
type Party uint8

// The parties.
const (
	// ByClient is a client that left, or that was sent away for what it did.
	ByClient Party = iota
	// ByBroker is a broker that closed its side, or fell silent.
	ByBroker
	// ByProxy is a shutdown, or a limit of the proxy's that any client may meet.
	ByProxy
)

// EndedBy says, in Handler.Close, who ended the connection.
func (c *Conn) EndedBy() Party {
	switch c.reason {
	case reasonBrokerClosed, reasonBrokerUnreachable, reasonLoginFailed:
		return ByBroker
	case reasonShutdown, reasonBufferLimit, reasonPanic:
		return ByProxy
	case reasonIdle:
		if !c.ClientHungUp() {
			return ByProxy
		}
	default:
	}
	return ByClient
}

// endOfRequests is the client's last byte. It may still be reading.
func (c *Conn) endOfRequests(cause error) {
	c.clientEnded = true
	c.hungUp.Store(true)
	c.requests.fail(reasonClientClosed, cause)
}

func (c *Conn) endOfReplies(reason closeReason, cause error) {
	c.brokerEnded = true
	c.replies.fail(reason, cause)
}

// clientWriteFailed follows a failed write. What the client sent before it went is
// still read and forwarded.
func (c *Conn) clientWriteFailed(cause error) {
	c.end(reasonClientClosed, cause)
	c.replies.out.Abandon()
}

// brokerWriteFailed follows a failed write. What the broker sent before it went is
// still read and forwarded.
func (c *Conn) brokerWriteFailed(cause error) {
	c.end(reasonBrokerClosed, cause)
	c.requests.stop()
	c.requests.out.Abandon()
}

func (c *Conn) drain() {
	c.end(reasonShutdown, nil)
	c.draining = true
}

// admitWhileDraining lets through only what the client would not send again. A
// request that goes unanswered is retried elsewhere, and is not written twice
// because the broker never saw it; a Produce with acks=0 would just be lost.
func (c *Conn) admitWhileDraining(key kmsg.Key, expectsReply bool) bool {
	if key == kmsg.Produce && expectsReply {
		c.requests.stop() // a later write must not overtake this one's retry
	}
	return !expectsReply
}

func (c *Conn) owesReplies() bool { return !c.replies.stopped && c.awaiting.length > 0 }

// doneWithBroker reports that nothing more will be sent upstream. It waits for
// the replies, because some servers drop those when they see the end of input.
func (c *Conn) doneWithBroker() bool {
	return c.requests.stopped && c.requests.out.Empty() && !c.owesReplies()
}

// doneWithClient reports that nothing more will be sent to the client.
func (c *Conn) doneWithClient() bool {
	deciding := c.requests.current.exchange
	noNewReplies := c.requests.stopped || c.draining && (deciding == nil || !deciding.expectsReply)
	return noNewReplies && c.replies.out.Empty() && !c.owesReplies()
}

// wantsReset reports that the client should see a reset and not a clean close.
// Clients take a clean close of a new connection to mean wrong TLS or SASL
// settings, and some then give up; a reset reads as a broker that is down.
func (c *Conn) wantsReset() bool {
	brokerReset := c.reason == reasonBrokerClosed && c.cause != nil
	down := c.reason == reasonBrokerUnreachable || c.reason == reasonWrongBroker || c.reason == reasonShutdown || c.reason == reasonLoginFailed
	return !c.served && !c.auth.refused && (brokerReset || down)
}

// release frees all that the connection holds, and tells its handlers.
func (c *Conn) release() {
	c.requests.stop()
	c.replies.stop()
	if c.login != nil {
		c.login.cancel()
	}
	for _, handler := range c.handlers {
		if handler != nil {
			c.closeHandler(handler)
		}
	}
	c.requests.out.Abandon()
	c.replies.out.Abandon()
	c.awaiting.abandon()
	c.handlers, c.values, c.asks = nil, nil, nil
}

func (c *Conn) closeHandler(handler Handler) {
	defer func() {
		if cause := recover(); cause != nil {
			c.reason, c.cause = reasonPanic, panicError(cause)
		}
	}()
	handler.Close()
}
