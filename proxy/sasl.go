package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/sasl"
	"penstock/wire"
)

// The broker's default for sasl.server.max.receive.size. Anyone may send these
// frames, so they get far less room than others.
const maxSASLFrameBytes = 512 << 10

// authentication follows a SASL exchange that passes through, to learn whom the
// broker accepted. Where the proxy logs in for the client, none does: see login.
type authentication struct {
	principal   atomic.Pointer[string]
	dialogue    *sasl.Dialogue
	required    func() bool // Config.RequireSASL, if it binds this client
	certificate *Identity   // from the client's certificate, if it has one
	tokens      *tokenCheck // set if the proxy checks this client's OAuth tokens
	tokenHolder string      // by that check, until the broker has answered

	underway       bool // from a handshake to the end of its exchange
	awaitingBroker bool // the next frame's meaning depends on a reply
	bareTokens     bool // after a v0 handshake
	accepted       bool
	refused        bool
	unnamed        bool // accepted, but only the broker knows as whom
	askingName     bool
}

// Principal returns who the client is, in Kafka's form: the SASL user once the broker
// or Authentication.Token has accepted it, else that of a verified client certificate,
// else "User:ANONYMOUS". Where SASL does not show the user, the part before the
// colon is not "User". A LocalClient is who it says.
func (c *Conn) Principal() string {
	if c.local != nil {
		return c.local.Principal
	}
	if principal := c.auth.principal.Load(); principal != nil {
		return *principal
	}
	return Anonymous
}

var errNoSASL = errors.New("the client has not logged in with SASL, so the broker would give it the rights of upstream.tls.cert; " +
	"turn SASL on, or set upstream.login.mode to shared if all clients are meant to have those rights")

var errUnidentified = errors.New("the client has no certificate and has not logged in with SASL, and authentication.oidc requires one of the two")

func (a *authentication) needsToken() bool { return a.tokens != nil && a.certificate == nil }

// awaitLogin returns Forward if the client has logged in as far as a request needs.
func (c *Conn) awaitLogin(key kmsg.Key) Verdict {
	switch a := &c.auth; {
	case c.login != nil:
		return c.login.await(key)
	case a.unnamed && !precedesAuthentication(key):
		return c.awaitName()
	case a.accepted || precedesAuthentication(key):
	case a.needsToken():
		return c.requests.stream.fail(reasonSASLRequired, errUnidentified)
	case a.required != nil && a.required():
		return c.requests.stream.fail(reasonSASLRequired, errNoSASL)
	}
	return Forward
}

// noteResponse returns Forward once a client's SASL message may go to the broker.
func (c *Conn) noteResponse(message []byte) Verdict {
	a := &c.auth
	if a.dialogue == nil {
		return Forward
	}
	if a.tokens != nil && a.dialogue.AwaitsBearerToken() {
		if verdict := a.tokens.check(message); verdict != Forward {
			return verdict
		}
		a.tokenHolder = a.tokens.holder.Principal
		a.tokens.accept()
	}
	a.dialogue.ClientSent(message)
	return Forward
}

func (c *Conn) noteChallenge(challenge []byte) {
	c.auth.awaitingBroker = false
	if c.auth.dialogue != nil && c.auth.dialogue.BrokerSent(challenge) {
		c.concludeAuthentication()
	}
}

// concludeAuthentication also runs at the first other request, which is the only
// sign that an exchange in an unknown mechanism is over.
func (c *Conn) concludeAuthentication() {
	a := &c.auth
	if a.dialogue != nil {
		if principal, accepted := a.dialogue.Principal(); accepted && !a.askingName {
			a.principal.Store(new(cmp.Or(a.tokenHolder, principal)))
			a.accepted, a.unnamed = true, a.dialogue.IsKerberos()
		}
	}
	a.dialogue, a.tokenHolder, a.underway, a.awaitingBroker, a.bareTokens = nil, "", false, false, false
	c.sendAsks()
}

func (c *Conn) refuseAuthentication() {
	c.auth.dialogue, c.auth.refused = nil, true
	c.concludeAuthentication()
}

// saslObserver is the interceptor that feeds authentication.
type saslObserver struct {
	required *atomic.Bool // set once a broker has accepted a handshake
}

func (saslObserver) Wants(key kmsg.Key) Interest {
	if key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
		return Early
	}
	return Ignore
}

func (o saslObserver) Open(*Conn) Handler { return o }

func (saslObserver) Close() {}

func (o saslObserver) Request(r *Request) Verdict {
	c := r.conn
	request, verdict := r.decodeSASL()
	if request == nil {
		return verdict
	}
	switch request := request.(type) {
	case *kmsg.SASLHandshakeRequest:
		dialogue := sasl.Begin(request.Mechanism)
		if request.Version == 0 && !dialogue.Known() {
			return r.stream.fail(reasonUnsupported,
				fmt.Errorf("SASL mechanism %.40q needs SaslHandshake v1 to pass through a proxy", request.Mechanism))
		}
		c.auth.underway = true
		r.OnReply(func(r *Reply) Verdict { return o.handshakeReply(r, dialogue) })
	case *kmsg.SASLAuthenticateRequest:
		if verdict := c.noteResponse(request.SASLAuthBytes); verdict != Forward {
			return verdict
		}
		r.OnReply(authenticateReply)
	}
	c.auth.awaitingBroker = true
	return Forward
}

func (o saslObserver) handshakeReply(r *Reply, dialogue *sasl.Dialogue) Verdict {
	return edit(r, func(reply *kmsg.SASLHandshakeResponse) bool {
		if reply.ErrorCode != 0 {
			r.conn.refuseAuthentication()
			return false
		}
		o.required.Store(true)
		a := &r.conn.auth
		a.dialogue, a.awaitingBroker, a.bareTokens = dialogue, false, reply.Version == 0
		return false
	})
}

func authenticateReply(r *Reply) Verdict {
	return edit(r, func(reply *kmsg.SASLAuthenticateResponse) bool {
		if reply.ErrorCode != 0 {
			r.conn.refuseAuthentication()
		} else {
			r.conn.noteChallenge(reply.SASLAuthBytes)
		}
		return false
	})
}

// decodeSASL gives the request, or else the verdict to return.
func (r *Request) decodeSASL() (kmsg.Request, Verdict) {
	if verdict := r.stream.gatherSASL(); verdict != Forward {
		return nil, verdict
	}
	request, err := r.Decode()
	if err != nil {
		return nil, r.stream.fail(reasonMalformed, err)
	}
	return request, Forward
}

// gatherSASL returns Forward once the frame is complete.
func (s *stream) gatherSASL() Verdict {
	switch {
	case s.size > maxSASLFrameBytes:
		return s.fail(reasonOversized, fmt.Errorf("a SASL message of %d bytes is over the limit of %d", s.size, maxSASLFrameBytes))
	case !s.complete():
		return NeedWhole
	}
	return Forward
}

func (q *requests) judgeBareToken() Verdict {
	c := q.current.conn
	if verdict := q.gatherSASL(); verdict != Forward {
		return verdict
	}
	if q.current.exchange == nil {
		e := c.shared.exchanges.get()
		e.key, e.bareToken, e.expectsReply = kmsg.SASLAuthenticate, true, true
		q.current.exchange = e
	}
	if c.login != nil {
		return c.login.authenticate(q.frame[wire.SizeBytes:])
	}
	verdict := c.noteResponse(q.frame[wire.SizeBytes:])
	c.auth.awaitingBroker = verdict == Forward
	return verdict
}

// A broker refuses a bare token by closing, so any reply is a step forward.
func (p *replies) judgeBareToken() Verdict {
	if !p.complete() {
		return NeedWhole
	}
	p.current.conn.noteChallenge(p.frame[wire.SizeBytes:])
	return Forward
}

// mayBeOver reports an exchange in an unknown mechanism that may have succeeded.
func (a *authentication) mayBeOver() bool {
	if a.dialogue == nil || a.awaitingBroker {
		return false
	}
	_, accepted := a.dialogue.Principal()
	return accepted
}
