package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/backoff"
	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/sasl"
	"penstock/proxy/internal/socket"
)

// login is the state of a connection on which the proxy logs in for the client. The
// upstream connection is opened and logged in off the loop, and only then joins the link.
type login struct {
	link   *link
	ctx    context.Context // ends with the connection
	cancel context.CancelFunc

	identity             *Identity // nil until the client has proved one
	started, established bool
	failure              error
	check                func() error // Credentials.Check

	// The client's side.
	askedVersions          bool
	versions               *kmsg.ApiVersionsResponse
	handshaken             bool // its token is due
	tokenEnds, pausedUntil time.Duration

	session
}

func newLogin(l *link, identity *Identity) *login {
	g := &login{link: l, identity: identity}
	g.ctx, g.cancel = context.WithCancel(l.loop.server.running)
	l.dialling = true // nothing may be sent on a connection that has not logged in
	return g
}

// await returns Forward if a request may go on to the interceptors.
func (g *login) await(key kmsg.Key) Verdict {
	q := &g.link.conn.requests
	switch {
	case g.handshaken && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate:
		return q.stream.fail(reasonLoginRefused, fmt.Errorf("the client sent a %s request in the middle of its SASL exchange", key.Name()))
	case g.established:
		return Forward
	case g.link.conn.auth.tokens != nil && precedesAuthentication(key): // a token may yet say who it is
		return Forward
	case g.identity == nil:
		return q.stream.fail(reasonSASLRequired, errUnidentified)
	}
	return g.establish()
}

// establish parks the request until the upstream connection has logged in.
func (g *login) establish() Verdict {
	switch {
	case g.failure != nil:
		return g.link.conn.requests.failLogin(g.failure)
	case g.established:
		return Forward
	case !g.started:
		g.started = true
		client := *g.identity
		g.link.loop.server.withTargets(g.link, func(addresses []string) { g.connect(client, addresses) })
	}
	return Park
}

// connect runs off the loop.
func (g *login) connect(client Identity, addresses []string) {
	l, s := g.link, g.link.loop.server
	ctx, cancel := context.WithTimeout(g.ctx, s.config.Limits.AuthTimeout)
	defer cancel()
	var err error
	// Clients take a close during their login for bad credentials, so rejected ones are tried again here.
	for attempt := range (backoff.Policy{First: 250 * time.Millisecond, Max: 2 * time.Second}).Attempts(ctx) {
		var credentials Credentials
		if credentials, err = s.config.Authentication.LogIn(ctx, client); err != nil {
			break
		}
		if err = g.open(ctx, addresses, credentials); err == nil {
			return
		}
		if attempt == maxRejections || !errors.Is(err, errRejected) {
			break
		}
	}
	s.metrics.logins.count(err)
	l.conn.Resume(func() { g.failure = fmt.Errorf("logging in for %s: %w", client.Principal, err) })
}

// open gives the link its upstream connection, or ends it if the broker is down. It fails only if the login does.
func (g *login) open(ctx context.Context, addresses []string, credentials Credentials) error {
	l, s := g.link, g.link.loop.server
	var secure func() *tls.Config
	if credentials.TLS != nil {
		secure = func() *tls.Config { return credentials.TLS }
	}
	conn, err := socket.DialAny(ctx, addresses, secure)
	if err != nil {
		s.dialFailed(l, err)
		return nil
	}
	began, lifetime, err := s.logIn(ctx, conn, credentials)
	if err != nil {
		_ = conn.Close()
		return err
	}
	s.metrics.logins.count(nil)
	s.handOver(l, conn, func() {
		g.check = credentials.Check
		if g.failure = l.reauthorize(); g.failure == nil { // one may have come since LogIn
			g.established = true
			g.begin(began, lifetime)
		}
		g.release()
	})
	return nil
}

func (s *Server) logIn(ctx context.Context, conn *socket.Conn, credentials Credentials) (began, lifetime time.Duration, _ error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	ask := func(request kmsg.Request) (kmsg.Response, error) { return brokers.Exchange(conn, request) }
	// In TLS 1.3, only an answer shows that the broker has accepted a certificate.
	if _, err := ask(kmsg.NewPtrApiVersionsRequest()); err != nil {
		return 0, 0, fmt.Errorf("the broker at %s did not answer; if it wants a certificate, does it trust the issuer? %w", conn.Dialled, err)
	}
	if credentials.SASL == nil {
		return 0, 0, nil
	}
	return s.runSASL(ctx, credentials, conn.Dialled, ask)
}

// runSASL returns a time no later than the session's start, and how long it lasts.
func (s *Server) runSASL(ctx context.Context, credentials Credentials, address string, ask func(kmsg.Request) (kmsg.Response, error)) (began, lifetime time.Duration, _ error) {
	exchange, err := sasl.Prepare(ctx, credentials.SASL, address)
	if err != nil {
		return 0, 0, err
	}
	lifetime, err = exchange.Run(func(request kmsg.Request) (kmsg.Response, error) {
		began = time.Since(s.started)
		return ask(request)
	})
	return began, lifetime, credentials.explain(err)
}

const maxRejections = 4

var errRejected = errors.New("the broker did not accept the credentials")

// explain makes a Refusal of the broker's. Its words are about the proxy's credentials, so they go only to the log.
func (c Credentials) explain(err error) error {
	switch refusal, ok := errors.AsType[*kerr.Error](err); {
	case !ok:
		return err
	case c.Rejected != nil && refusal == kerr.SaslAuthenticationFailed:
		c.Rejected()
		return fmt.Errorf("%w: %w", errRejected, err)
	}
	return fmt.Errorf("%w: %w", Refuse("the broker refused the proxy's login for this client"), err)
}
