package proxy

import (
	"fmt"
	"time"
)

// Once all has been delivered, a peer gets this long to close its end.
const closeTimeout = 2 * time.Second

// clocks count how long each limit has been running. A sweep moves them, so a
// request sets no timer.
type clocks struct {
	quiet, inFrame, authenticating time.Duration
	frame                          uint64 // the request that inFrame is for
}

// sweepInterval is short enough to end a connection within a quarter of its limit.
func (l Limits) sweepInterval() time.Duration {
	shortest := min(l.AuthTimeout, l.FrameTimeout, l.IdleTimeout, l.LingerTimeout, closeTimeout)
	return max(shortest/4, time.Millisecond)
}

// sweep charges the link for the time since the last one.
func (l *link) sweep(elapsed time.Duration, limits *Limits, saslRequired bool) {
	c, t := l.conn, &l.clocks

	// A JoinGroup or a Fetch may be silent for minutes. A client that has left
	// waits for nothing, even if a pause keeps its last bytes from being read.
	present := c.reason == reasonNone && !c.ClientHungUp()
	// A broker that takes no bytes also keeps the news of that from arriving.
	waitingOnOthers := present && c.requests.out.Empty() && c.replies.out.Empty() && (c.owesReplies() || c.requests.parked)
	t.quiet = runIf(!l.progressed && !waitingOnOthers, t.quiet, elapsed)
	l.progressed = false

	// Time for which the proxy was not reading is not the client's fault.
	q := &c.requests
	if !q.midFrame() || t.frame != q.begun {
		t.inFrame, t.frame = 0, q.begun
	} else if q.wantsInput() && !q.stopped {
		t.inFrame += elapsed
	}

	unproven := (saslRequired || c.auth.needsToken()) && !c.auth.accepted && !c.served
	if c.login != nil {
		c.login.allowForPause()
		unproven = c.login.identity == nil || c.login.handshaken
	}
	// The answer that a second login waits for may be behind a JoinGroup's.
	excused := c.auth.mayBeOver() || c.auth.accepted && c.owesReplies()
	t.authenticating = runIf((unproven || c.auth.underway) && !excused, t.authenticating, elapsed)

	switch {
	case c.reason != reasonNone:
		if t.quiet >= l.lingerLimit(limits) {
			l.close(false)
		}
	case !present && !c.sentWithoutAcks && t.quiet >= limits.LingerTimeout:
		// Its handlers may hold leases, and only unacknowledged writes are worth a longer wait.
		l.abort(reasonClientClosed, fmt.Errorf("its last requests could not be passed on within %v; see limits.linger_timeout", limits.LingerTimeout))
	case t.quiet >= limits.IdleTimeout:
		l.abort(reasonIdle, fmt.Errorf("nothing passed for %v; see limits.idle_timeout", limits.IdleTimeout))
	case t.inFrame >= limits.FrameTimeout:
		l.giveUp(reasonFrameTimeout, fmt.Errorf("a request was still incomplete after %v; see limits.frame_timeout", limits.FrameTimeout))
	case t.authenticating >= limits.AuthTimeout:
		l.giveUp(reasonAuthTimeout, fmt.Errorf("the client had not authenticated after %v; see limits.auth_timeout", limits.AuthTimeout))
	}
}

func (l *link) lingerLimit(limits *Limits) time.Duration {
	c := l.conn
	if l.client.Shut && c.requests.out.Empty() && !c.requests.parked &&
		(c.clientEnded || l.client.Delivered()) && (c.brokerEnded || l.broker.Delivered()) {
		return min(closeTimeout, limits.LingerTimeout)
	}
	return limits.LingerTimeout
}

// giveUp takes no more requests, and lets the earlier ones finish.
func (l *link) giveUp(reason closeReason, cause error) {
	l.conn.requests.fail(reason, cause)
	l.clocks.quiet = 0
	l.pump()
}

func runIf(running bool, clock, elapsed time.Duration) time.Duration {
	if running {
		return clock + elapsed
	}
	return 0
}
