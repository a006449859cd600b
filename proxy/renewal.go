package proxy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/proxy/internal/sasl"
)

const (
	// A broker ignores a second re-authentication within a second.
	renewalPause = 1100 * time.Millisecond
	// No request is expected to wait at a broker for longer. A JoinGroup may take five minutes by default.
	longestWait = 10 * time.Minute
)

// session is the broker's SASL session. A broker closes a connection on which it reads a request after the
// session's end, unless that begins another login (KIP-368). So an idle connection needs no renewal.
type session struct {
	// From renewAt a renewal is prepared, while requests flow. From holdAt they wait for it. All are 0 if the session has no end.
	renewAt, holdAt, ends time.Duration

	renewing   bool
	exchanging bool      // the broker would take any other request as a failure
	slow       *exchange // a request behind this one might be read too late
}

// begin notes a session that started no earlier than began.
func (g *login) begin(began, lifetime time.Duration) {
	if lifetime <= 0 {
		g.renewAt, g.holdAt, g.ends = 0, 0, 0
		return
	}
	// The spread keeps connections that opened together from renewing together.
	g.renewAt = max(began+lifetime/2+rand.N(lifetime/10+1), g.link.conn.shared.now+renewalPause) //nolint:gosec // not a secret
	g.ends = began + lifetime
	g.holdAt = max(g.ends-min(lifetime/4, time.Minute), g.renewAt)
}

// holds reports that nothing may be sent to the broker yet. It sees to it that release will be called.
func (g *login) holds() bool {
	if g.ends == 0 {
		return !g.established
	}
	now := g.link.conn.shared.now
	if now >= g.renewAt && !g.renewing {
		g.renewing = true
		client, address := *g.identity, g.link.conn.upstream
		g.link.loop.server.dialling.Go(func() { g.renew(client, address) })
	}
	return g.exchanging || g.slow != nil || now >= g.holdAt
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
	mayWait := e.key == kmsg.Fetch || e.key == kmsg.ShareFetch || e.key == kmsg.JoinGroup || e.key == kmsg.SyncGroup
	if mayWait && g.ends != 0 && g.ends-g.link.conn.shared.now < longestWait {
		g.slow = e
	}
	return Forward
}

func (g *login) answered(e *exchange) {
	if e == g.slow {
		g.slow = nil
		g.release()
	}
}

// renew runs off the loop.
func (g *login) renew(client Identity, address string) {
	s, c := g.link.loop.server, g.link.conn
	ctx, cancel := context.WithTimeout(g.ctx, s.config.Limits.AuthTimeout)
	defer cancel()
	credentials, err := s.config.Authentication.LogIn(ctx, client)
	var exchange *sasl.Login
	if err == nil && credentials.SASL == nil {
		err = Refuse("its credentials are no longer for SASL")
	} else if err == nil {
		exchange, err = sasl.Prepare(ctx, credentials.SASL, address)
	}
	var began, lifetime time.Duration
	if err == nil {
		lifetime, err = exchange.Run(func(request kmsg.Request) (kmsg.Response, error) {
			began = time.Since(s.started)
			return g.ask(request)
		})
		err = credentials.explain(err)
	}
	s.metrics.renewals.count(err)
	if err != nil {
		err = fmt.Errorf("logging in again for %s: %w", client.Principal, err)
	}
	c.Resume(func() { g.renewed(began, lifetime, err) })
}

// ask makes one step of the exchange. The first may wait long, behind the client's requests.
func (g *login) ask(request kmsg.Request) (kmsg.Response, error) {
	c, answer := g.link.conn, make(chan kmsg.Response, 1)
	c.post(func() {
		if c.requests.stopped {
			g.cancel()
			return
		}
		g.exchanging = true
		c.asks = append(c.asks, ask{request: request, clientID: ownClientID, done: func(reply kmsg.Response) { answer <- reply }, renewal: true})
		c.sendAsks()
	})
	select {
	case reply := <-answer:
		return reply, nil
	case <-g.ctx.Done():
		return nil, g.ctx.Err()
	}
}

func (g *login) renewed(began, lifetime time.Duration, err error) {
	c := g.link.conn
	switch {
	case err == nil:
		g.renewing, g.exchanging = false, false
		g.begin(began, lifetime)
		g.release()
	case refusalIn(err) != nil:
		c.requests.fail(reasonLoginRefused, err)
	case g.exchanging || g.ctx.Err() != nil:
		c.requests.fail(reasonLoginFailed, err)
	default: // the old session still stands
		c.Logger().Warn("cannot renew a login; will try again", zap.Error(err))
		time.AfterFunc(renewalPause, func() {
			c.Resume(func() {
				g.renewing = false
				g.release()
			})
		})
	}
}
