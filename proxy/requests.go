package proxy

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// requests is the direction from the client to the broker.
type requests struct {
	stream
	current Request // its exchange is nil between requests
	stage   int     // the interceptor whose turn it is
	// interest is that interceptor's, from when it parked the request. Its handler
	// has state for the request, and must decide it even if nothing is wanted now.
	interest Interest
}

func (q *requests) busy() bool {
	c := q.current.conn
	return c.auth.awaitingBroker || c.awaiting.length >= maxExchanges ||
		c.awaiting.answerBytes+c.replies.out.Owned() > maxUnsentBytes
}

func (q *requests) inject() []byte { return nil }

func (q *requests) passing([]byte) {}
func (q *requests) opaque() int    { return q.remaining }
func (q *requests) skipped(int)    {}

func (q *requests) judge() (verdict Verdict) {
	defer q.recoverVerdict(&verdict)
	r, c := &q.current, q.current.conn
	defer c.shared.produce.end()
	if c.auth.bareTokens {
		return q.judgeBareToken()
	}
	header, expectsReply, err := q.readHeader()
	if err != nil {
		return q.badHeader(err)
	}
	if r.exchange == nil {
		if c.draining && !c.admitWhileDraining(header.Key, expectsReply) {
			return consumed
		}
		e := c.shared.exchanges.get()
		e.key, e.version, e.correlationID = header.Key, header.Version, header.CorrelationID
		e.expectsReply, e.began = expectsReply, c.shared.now
		r.exchange, q.stage, q.interest = e, 0, Ignore
		c.sentWithoutAcks = c.sentWithoutAcks || !expectsReply
		c.shared.traffic.request(header.Key, q.size)
		c.usage.request(header.ClientID, q.size)
		if c.auth.underway && header.Key != kmsg.SASLAuthenticate {
			c.concludeAuthentication()
		}
		if c.login != nil && c.login.expired(header.Key) {
			return q.stream.fail(reasonSessionExpired, errTokenExpired)
		}
	}
	if verdict := c.awaitLogin(header.Key); verdict != Forward {
		return verdict
	}
	if c.check != nil && !precedesAuthentication(header.Key) {
		if verdict := c.check.judge(r); verdict != Forward {
			return verdict
		}
	}
	// Last, since an interceptor may hold a request for longer than the broker's session lasts.
	if verdict = q.intercept(); verdict == Forward && c.login != nil {
		return c.login.forward(r.exchange)
	}
	return verdict
}

func (q *requests) readHeader() (header wire.RequestHeader, expectsReply bool, err error) {
	r := &q.current
	header, length, err := wire.ParseRequestHeader(q.frame[wire.SizeBytes:])
	if err != nil {
		return header, false, err
	}
	r.bodyAt, r.clientID = wire.SizeBytes+length, header.ClientID
	if header.Key != kmsg.Produce {
		return header, true, nil
	}
	scan := &r.conn.shared.produce
	scan.begin(r.message.Body(), header.Version)
	return header, scan.scanner.Acks != 0, scan.scanner.Err()
}

// intercept offers the request to each interceptor in turn, from the one that last held it up.
func (q *requests) intercept() Verdict {
	c, key := q.current.conn, q.current.Key()
	if q.fresh || key != kmsg.Produce {
		q.fresh, c.shared.burst, c.shared.topics.last = false, burst{}, nil
	}
	skipped := c.shared.burst.skipped(c)
	for interceptors := c.shared.interceptors; q.stage < len(interceptors); q.stage++ {
		if skipped&(1<<q.stage) != 0 && c.opened&(1<<q.stage) == 0 {
			continue
		}
		interest := c.interestOf(q.stage, key)
		if interest == Ignore {
			if interest = q.interest; interest == Ignore {
				continue
			}
		}
		switch verdict := q.offerToStage(interest); verdict {
		case Forward:
			skipped = c.shared.burst.skipped(c) // the handler may have changed the topic
		case Bypass:
			q.stage = len(interceptors)
		default:
			return verdict
		}
	}
	return Forward
}

// offerToStage has the handler of the current stage decide the request.
func (q *requests) offerToStage(interest Interest) Verdict {
	if interest == Whole && !q.complete() {
		return NeedWhole
	}
	r, e := &q.current, q.current.exchange
	watching := len(e.watchers)
	verdict := r.conn.handler(q.stage).Request(r)
	if r.exposed {
		r.rescan()
	}
	switch {
	case q.stopped:
		verdict = consumed
	case verdict == Forward || verdict == Bypass:
		q.interest = Ignore
		return verdict
	case verdict == Park:
		q.interest = interest
	case verdict == NeedWhole && q.complete():
		verdict = q.stream.fail(reasonMalformed, fmt.Errorf("a %s request: %w", e.key.Name(), wire.ErrShort))
	case verdict == NeedWhole, verdict == consumed && (e.answer != nil || !e.expectsReply):
	default:
		verdict = q.stream.fail(reasonInterceptor, fmt.Errorf("an interceptor gave a %s request the unknown verdict %d", e.key.Name(), verdict))
	}
	e.watchers = e.watchers[:watching]
	return verdict
}

func (c *Conn) handler(stage int) Handler {
	if c.handlers == nil {
		c.handlers = make([]Handler, len(c.shared.interceptors))
	}
	if c.handlers[stage] == nil {
		c.opened |= 1 << stage
		c.handlers[stage] = c.shared.interceptors[stage].Open(c)
	}
	return c.handlers[stage]
}

// finish queues the exchange only now, so that a frame which the client never
// completes is not waited for.
func (q *requests) finish() {
	c, e := q.current.conn, q.current.exchange
	q.current.exchange, q.current.clientID = nil, nil
	switch {
	case e == nil:
	case e.expectsReply:
		c.awaiting.push(e)
	default:
		c.served = true
		c.shared.exchanges.put(e)
	}
	if c.asks != nil {
		c.sendAsks()
	}
}

// fail leaves the earlier requests to be sent and answered.
func (q *requests) fail(reason closeReason, cause error) {
	q.current.conn.end(reason, explainPeer("client", reason, cause))
	q.stop()
}

// badHeader waits for more of a header that is merely incomplete.
func (s *stream) badHeader(err error) Verdict {
	// No header is longer: two strings of 32 KiB, and the tags that wire allows.
	const maxHeaderBytes = 160 << 10
	if errors.Is(err, wire.ErrShort) && !s.complete() && len(s.frame) < maxHeaderBytes {
		return needMore
	}
	if _, unsupported := errors.AsType[*wire.UnsupportedError](err); unsupported {
		return s.fail(reasonUnsupported, err)
	}
	return s.fail(reasonMalformed, err)
}
