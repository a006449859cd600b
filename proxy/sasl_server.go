package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

const bearerMechanism = "OAUTHBEARER"

// saslServer is the interceptor that takes the broker's part in the authentication of a client that the proxy logs in for.
type saslServer struct{}

func (saslServer) Wants(key kmsg.Key) Interest {
	if precedesAuthentication(key) || key >= kmsg.CreateDelegationToken && key <= kmsg.DescribeDelegationToken {
		return Early
	}
	return Ignore
}

func (s saslServer) Open(*Conn) Handler { return s }

func (saslServer) Close() {}

func (saslServer) Request(r *Request) Verdict {
	g := r.conn.login
	switch {
	case g == nil, r.Key() == kmsg.ApiVersions && g.established:
		return Forward
	case r.Key() == kmsg.ApiVersions:
		return g.answerVersions(r)
	}
	request, verdict := r.decodeSASL()
	if request == nil {
		return verdict
	}
	switch request := request.(type) {
	case *kmsg.SASLHandshakeRequest:
		return g.handshake(r, request.Mechanism)
	case *kmsg.SASLAuthenticateRequest:
		return g.authenticate(request.SASLAuthBytes)
	}
	return r.Answer(refuseDelegation(request))
}

// refuseDelegation keeps a client from getting a credential that would work without the proxy, and outlast its own.
func refuseDelegation(request kmsg.Request) kmsg.Response {
	code := kerr.DelegationTokenRequestNotAllowed.Code
	switch request.(type) {
	case *kmsg.CreateDelegationTokenRequest:
		return &kmsg.CreateDelegationTokenResponse{ErrorCode: code}
	case *kmsg.RenewDelegationTokenRequest:
		return &kmsg.RenewDelegationTokenResponse{ErrorCode: code}
	case *kmsg.ExpireDelegationTokenRequest:
		return &kmsg.ExpireDelegationTokenResponse{ErrorCode: code}
	}
	return &kmsg.DescribeDelegationTokenResponse{ErrorCode: code}
}

// answerVersions serves a client that has yet to say who it is, and so has no upstream connection.
func (g *login) answerVersions(r *Request) Verdict {
	if versions := g.versions; versions != nil {
		g.versions, g.askedVersions = nil, false
		return r.Answer(versions)
	}
	if s := g.link.loop.server; !g.askedVersions {
		g.askedVersions = true
		s.withTargets(g.link, func(addresses []string) {
			if versions, err := s.versions.Of(s.running, addresses); err != nil {
				s.dialFailed(g.link, err)
			} else {
				g.link.conn.Resume(func() { g.versions = &versions })
			}
		})
	}
	return Park
}

func (g *login) handshake(r *Request, mechanism string) Verdict {
	c, reply := r.conn, &kmsg.SASLHandshakeResponse{SupportedMechanisms: []string{bearerMechanism}}
	switch {
	case c.auth.tokens == nil:
		return c.requests.refuseLogin(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code},
			fmt.Errorf("the client asked for SASL %.40q, but the proxy logs in for its clients; turn its SASL off, or set authentication.oidc", mechanism))
	case mechanism != bearerMechanism:
		reply.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return c.requests.refuseLogin(reply, fmt.Errorf("the client asked for SASL %.40q, and the proxy takes only %s", mechanism, bearerMechanism))
	case g.handshaken || g.started && !c.auth.accepted:
		reply.ErrorCode = kerr.IllegalSaslState.Code
		return c.requests.refuseLogin(reply, errors.New("the client began a SASL exchange out of turn"))
	}
	g.handshaken, c.auth.bareTokens = true, r.Version() == 0
	return r.Answer(reply)
}

// authenticate answers an OAUTHBEARER message, once the token is good and the broker has let the proxy in for its holder.
func (g *login) authenticate(message []byte) Verdict {
	c := g.link.conn
	r, tokens := &c.requests.current, c.auth.tokens
	if !g.handshaken {
		return c.requests.refuseLogin(&kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code},
			errors.New("the client sent a SASL message with no handshake"))
	}
	if verdict := tokens.check(message); verdict != Forward {
		return verdict
	}
	holder := tokens.holder
	if g.established && holder.Principal != g.identity.Principal {
		return tokens.refuse(Refuse("a connection of %s cannot log in again as %s", g.identity.Principal, holder.Principal))
	}
	g.identity = &holder
	if verdict := g.establish(); verdict != Forward {
		return verdict
	}
	tokens.accept()
	c.auth.principal.Store(&holder.Principal)
	g.handshaken, c.auth.bareTokens, c.auth.accepted = false, false, true

	reply := new(kmsg.SASLAuthenticateResponse)
	if g.tokenEnds, g.pausedUntil = 0, 0; !holder.Expires.IsZero() {
		left := max(time.Until(holder.Expires), time.Millisecond)
		g.tokenEnds, reply.SessionLifetimeMillis = c.shared.now+left, left.Milliseconds()
	}
	if r.exchange.bareToken {
		r.exchange.answer = make([]byte, wire.SizeBytes) // success is an empty message
		return consumed
	}
	return r.Answer(reply)
}

var errTokenExpired = errors.New("the client's token has expired, and it has not logged in again")

// expired reports that a request has come too late, as a broker would (KIP-368).
func (g *login) expired(key kmsg.Key) bool {
	return g.tokenEnds != 0 && g.link.conn.shared.now > max(g.tokenEnds, g.pausedUntil) && key != kmsg.SASLHandshake && !g.handshaken
}

// allowForPause excuses requests that may have been sent in time, while the proxy was not reading.
func (g *login) allowForPause() {
	const toCatchUp, longest = 2 * time.Second, time.Minute
	if c := g.link.conn; g.tokenEnds != 0 && !c.requests.wantsInput() {
		g.pausedUntil = min(c.shared.now+toCatchUp, g.tokenEnds+longest)
	}
}
