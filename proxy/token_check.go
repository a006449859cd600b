package proxy

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/sasl"
)

// tokenCheck has a client's OAuth token checked off the loop, while the message that holds it is parked.
type tokenCheck struct {
	link           *link
	started, ended bool
	holder         Identity
	err            error
}

// check returns Forward once the token in an OAUTHBEARER message has been found good.
func (t *tokenCheck) check(message []byte) Verdict {
	c, s := t.link.conn, t.link.loop.server
	if !t.started {
		t.started = true
		token := sasl.BearerToken(message)
		if token == "" {
			return t.refuse(Refuse("the SASL message holds no bearer token"))
		}
		s.dialling.Go(func() {
			ctx, cancel := context.WithTimeout(s.running, s.config.Limits.AuthTimeout)
			defer cancel()
			holder, err := s.config.Authentication.Token(ctx, token)
			c.Resume(func() { t.ended, t.holder, t.err = true, holder, err })
		})
	}
	switch {
	case !t.ended:
		return Park
	case t.err != nil:
		return t.refuse(t.err)
	}
	return Forward
}

// accept makes ready for the next token.
func (t *tokenCheck) accept() {
	if t.link.conn.login == nil { // which counts for itself
		t.link.loop.server.metrics.logins.count(nil)
	}
	*t = tokenCheck{link: t.link}
}

func (t *tokenCheck) refuse(err error) Verdict {
	t.link.loop.server.metrics.logins.count(err)
	return t.link.conn.requests.failLogin(err)
}

// failLogin ends the connection. The client learns why if it was refused, and its request is a SaslAuthenticate.
func (q *requests) failLogin(err error) Verdict {
	refusal := refusalIn(err)
	if refusal == nil {
		return q.stream.fail(reasonLoginFailed, err)
	}
	if e := q.current.exchange; e.key != kmsg.SASLAuthenticate || e.bareToken {
		return q.stream.fail(reasonLoginRefused, err)
	}
	return q.refuseLogin(&kmsg.SASLAuthenticateResponse{
		ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: new("Authentication failed: " + refusal.Reason),
	}, err)
}

// refuseLogin answers and then closes, as a broker does.
func (q *requests) refuseLogin(reply kmsg.Response, cause error) Verdict {
	q.current.Answer(reply)
	q.current.conn.awaiting.push(q.current.exchange)
	return q.stream.fail(reasonLoginRefused, cause)
}
