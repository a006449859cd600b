package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"penstock/internal/x500"
)

// Anonymous is the principal of a client that has proved nothing.
const Anonymous = "User:ANONYMOUS"

// Authentication says who a client is, and who it is to the broker. Each function may be nil.
// An error with a Refusal in it is told to the client, where the protocol has a way. After any
// other, the client finds the broker down, and tries again.
type Authentication struct {
	// Certificate names the holder of a verified chain; by default, after its subject. It runs on the loops.
	Certificate func(chain []*x509.Certificate) (Identity, error)
	// Token checks the token of a SASL OAUTHBEARER login. With it, a client needs a certificate or SASL.
	Token func(ctx context.Context, token string) (Identity, error)
	// LogIn gives the credentials that stand for a client. It is called before the client's first request
	// is forwarded, and again before each of the broker's sessions ends. With it, no SASL of the client's
	// reaches the broker, and the client can do nothing with delegation tokens.
	LogIn func(ctx context.Context, client Identity) (Credentials, error)
}

// Identity is who a client has proved to be.
type Identity struct {
	Principal string
	// Chain is the client's certificate and its issuers, if that is the proof.
	Chain []*x509.Certificate
	// Expires is when the client must have logged in again, if ever.
	Expires time.Time
}

// Credentials are how an upstream connection logs in. Any field may be nil.
type Credentials struct {
	TLS  *tls.Config
	SASL sasl.Mechanism
	// Check reports an error once they no longer stand for the client. It runs on the loops: see Server.Reauthorize.
	Check func() error
	// Rejected is called if the broker does not accept them. With it, that is a passing failure, and LogIn is asked again.
	Rejected func()
}

// A Refusal is a reason to turn a client away that is fit for the client to read.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// Refuse makes a Refusal.
func Refuse(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }

func refusalIn(err error) *Refusal {
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}

func (a *Authentication) certificate(chain []*x509.Certificate) (Identity, error) {
	if a.Certificate != nil {
		return a.Certificate(chain)
	}
	subject, err := x500.Name(chain[0].RawSubject)
	return Identity{Principal: "User:" + subject, Chain: chain}, err
}

// identify decides how a new client is to log in. It runs on the loop, so that no Reauthorize can miss the client.
func (l *link) identify(chain []*x509.Certificate) {
	c, config := l.conn, &l.loop.server.config
	if c.local != nil {
		if c.local.Identity != nil {
			c.login = newLogin(l, c.local.Identity)
		}
		return
	}
	a := &c.auth
	if chain != nil {
		holder, err := config.Authentication.certificate(chain)
		if err != nil {
			c.requests.fail(reasonLoginRefused, err)
			return
		}
		holder.Chain = chain
		a.certificate = &holder
		a.principal.Store(&holder.Principal)
	}
	if config.Authentication.Token != nil {
		a.tokens = &tokenCheck{link: l}
	}
	switch {
	case config.Authentication.LogIn == nil:
		a.required = config.RequireSASL
	case a.certificate == nil && a.tokens == nil:
		c.login = newLogin(l, &Identity{Principal: Anonymous})
	default:
		c.login = newLogin(l, a.certificate)
	}
}

// Reauthorize asks Authentication.Certificate and Credentials.Check about every open connection again, and ends
// those that they refuse or name differently. Call it after a change to what they go by. It does not wait.
func (s *Server) Reauthorize() {
	s.forEachLink(func(l *link) {
		if err := l.reauthorize(); err != nil && l.conn.reason == reasonNone {
			l.giveUp(reasonLoginRefused, err)
		}
	})
}

func (l *link) reauthorize() error {
	c := l.conn
	if before := c.auth.certificate; before != nil {
		now, err := l.loop.server.config.Authentication.certificate(before.Chain)
		if err != nil {
			return err
		}
		if now.Principal != before.Principal {
			return fmt.Errorf("the certificate of %s now stands for %s", before.Principal, now.Principal)
		}
	}
	if c.login != nil && c.login.check != nil {
		return c.login.check()
	}
	return nil
}
