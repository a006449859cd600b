package proxy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/wake"
)

const (
	// A broker ignores a second re-authentication within a second.
	renewalPause = 1100 * time.Millisecond
	// No request is expected to wait at a broker for longer. A JoinGroup may take five minutes by default.
	longestWait = 10 * time.Minute
	// This near a session's end, even ordinary requests go one at a time.
	longestBacklog = 5 * time.Second
)

// session is the broker's SASL session. A broker closes a connection on which it reads a request after the
// session's end, unless that begins another login (KIP-368). So an idle connection needs no renewal.
type session struct {
	// From renewAt a renewal is prepared, while requests flow. From holdAt they wait for it. All are 0 if the session has no end.
	renewAt, holdAt, ends time.Duration

	earliest time.Duration // for the next renewal

	renewing   bool
	urgent     bool      // a renewal was ready and found a slow request ahead, so the next goes before all
	exchanging bool      // the broker would take any other request as a failure
	slow       *exchange // the last request that may wait long at the broker, until it is answered
}

var errBehindSlow = errors.New("the credentials might lapse before the broker reads them")

// begin notes a session that started no earlier than began.
func (g *login) begin(began, lifetime time.Duration) {
	// On a connection that has had an end, a broker says 0 of a credential that has just expired.
	if lifetime <= 0 && g.ends == 0 {
		return
	}
	g.ends = began + lifetime
	g.holdAt = g.ends - min(max(lifetime/4, 2*time.Second), lifetime/2, time.Minute)
	// The spread keeps connections that opened together from renewing together.
	g.renewAt = min(began+lifetime/2+rand.N(lifetime/10+1), g.holdAt) //nolint:gosec // not a secret
}

// holds reports that nothing may be sent to the broker yet. It sees to it that release will be called.
func (g *login) holds() bool {
	if g.ends == 0 {
		return !g.established
	}
	now := g.link.conn.shared.now
	if g.slow != nil { // what is behind it might be read too late
		return now >= g.renewAt || g.ends-now < longestWait
	}
	if now >= g.renewAt && !g.renewing {
		g.renewing = true
		client, address, pause := *g.identity, g.link.conn.upstream, g.earliest-now
		g.link.loop.server.dialling.Go(func() {
			if wake.Pause(g.ctx, pause) {
				g.renew(client, address)
			}
		})
	}
	return g.urgent || g.exchanging || now >= g.holdAt
}

func (g *login) release() {
	g.link.conn.sendAsks()
	g.link.conn.woken = true
}

// forward is the last word on a request that the interceptors have passed.
func (g *login) forward(e *exchange) Verdict {
	if g.holds() {
		return Park
	}
	g.sent(e)
	return Forward
}

func (g *login) sent(e *exchange) {
	waits := e.key == kmsg.Fetch || e.key == kmsg.ShareFetch || e.key == kmsg.JoinGroup || e.key == kmsg.SyncGroup
	if waits || e.expectsReply && g.ends != 0 && g.ends-g.link.conn.shared.now < longestBacklog {
		g.slow = e
	}
}

func (g *login) answered(e *exchange) {
	if e == g.slow {
		if g.slow = nil; g.ends != 0 {
			g.release()
		}
	}
}

// renew runs off the loop.
func (g *login) renew(client Identity, address string) {
	s, c := g.link.loop.server, g.link.conn
	ctx, cancel := context.WithTimeout(g.ctx, s.config.Limits.AuthTimeout)
	defer cancel()
	credentials, err := s.config.Authentication.LogIn(ctx, client)
	var began, lifetime time.Duration
	if err == nil && credentials.SASL == nil {
		err = Refuse("its credentials are no longer for SASL")
	} else if err == nil {
		began, lifetime, err = s.runSASL(ctx, credentials, address, g.ask)
	}
	if !errors.Is(err, errBehindSlow) {
		s.metrics.renewals.count(err)
	}
	if err != nil {
		err = fmt.Errorf("logging in again for %s: %w", client.Principal, err)
	}
	c.Resume(func() { g.renewed(began, lifetime, err) })
}

// ask makes one step of the exchange.
func (g *login) ask(request kmsg.Request) (kmsg.Response, error) {
	c, answer := g.link.conn, make(chan kmsg.Response, 1)
	c.post(func() {
		switch {
		case c.requests.stopped:
			g.cancel()
		case g.slow != nil:
			close(answer)
		default:
			g.exchanging = true
			c.asks = append(c.asks, ask{request: request, clientID: ownClientID, done: func(reply kmsg.Response) { answer <- reply }, renewal: true})
			c.sendAsks()
		}
	})
	select {
	case reply, sent := <-answer:
		if !sent {
			return nil, errBehindSlow
		}
		return reply, nil
	case <-g.ctx.Done():
		return nil, g.ctx.Err()
	}
}

func (g *login) renewed(began, lifetime time.Duration, err error) {
	c := g.link.conn
	switch g.urgent = errors.Is(err, errBehindSlow); {
	case g.urgent:
	case err == nil:
		g.earliest = c.shared.now + renewalPause
		g.begin(began, lifetime)
	case refusalIn(err) != nil:
		c.requests.fail(reasonLoginRefused, err)
		return
	case g.exchanging || g.ctx.Err() != nil:
		c.requests.fail(reasonLoginFailed, err)
		return
	default: // the old session still stands
		g.earliest = c.shared.now + renewalPause
		c.Logger().Warn("cannot renew a login; will try again", zap.Error(err))
	}
	g.renewing, g.exchanging = false, false
	g.release()
}
