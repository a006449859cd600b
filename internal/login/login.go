// Package login decides who a client is, and gives the credentials that stand for it at the
// brokers, in each mode of upstream.login. Any goroutine may use a Logins, but the methods
// that take a context wait for the network.
package login

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/internal/credential"
	"penstock/internal/kafka"
	"penstock/internal/oidc"
	"penstock/internal/renewal"
	"penstock/internal/x500"
	"penstock/proxy"
)

// Logins follows the running config through reloads.
type Logins struct {
	current  func() Settings
	cluster  *kafka.Client
	verifier atomic.Pointer[oidc.Verifier] // nil without authentication.oidc

	certificates renewal.Cache[string, *tls.Certificate]
	tokens       renewal.Cache[string, *token]
	issued       prometheus.Counter
}

// New does no I/O. metrics may be nil.
func New(current func() Settings, cluster *kafka.Client, metrics prometheus.Registerer) *Logins {
	l := &Logins{current: current, cluster: cluster}
	l.certificates.Spawn, l.tokens.Spawn = cluster.Go, cluster.Go
	l.Reload()
	l.issued = promauto.With(metrics).NewCounter(prometheus.CounterOpts{
		Name: "penstock_login_credentials_issued_total", Help: "Certificates and delegation tokens made for clients.",
	})
	return l
}

// Reload follows a change of the config. The caller then has the proxy Reauthorize.
func (l *Logins) Reload() { l.verifier.Store(l.verifier.Load().Renew(l.current().Authentication.OIDC)) }

// Authentication gives the proxy the functions that the config calls for.
func (l *Logins) Authentication() proxy.Authentication {
	all := proxy.Authentication{Certificate: l.Certificate}
	if l.verifier.Load() != nil {
		all.Token = l.Token
	}
	if l.current().Upstream.LogsIn() {
		all.LogIn = l.LogIn
	}
	return all
}

// Certificate names the holder of a verified chain, or refuses it.
func (l *Logins) Certificate(chain []*x509.Certificate) (client proxy.Identity, err error) {
	s := l.current()
	client.Chain = chain
	if err = s.Listener.Check(chain); err == nil {
		client.Principal, err = s.Authentication.Principal(chain[0].RawSubject)
	}
	if err != nil {
		return proxy.Identity{}, proxy.Refuse("%v", err)
	}
	if s.Authentication.OIDC == nil { // otherwise a token may yet take the certificate's place
		_, err = s.account(client)
	}
	return client, err
}

// Token names the holder of an OIDC token, or refuses it.
func (l *Logins) Token(ctx context.Context, token string) (proxy.Identity, error) {
	verifier := l.verifier.Load()
	if verifier == nil {
		return proxy.Identity{}, proxy.Refuse("the proxy has no authentication.oidc")
	}
	claims, err := verifier.Verify(ctx, token)
	switch {
	case err != nil && (errors.Is(err, oidc.ErrUnavailable) || ctx.Err() != nil):
		return proxy.Identity{}, err
	case err != nil:
		return proxy.Identity{}, proxy.Refuse("%v", err)
	}
	client := proxy.Identity{Principal: "User:" + claims.Name, Expires: claims.Expires}
	if s := l.current(); s.Upstream.Login.Mode == credential.LoginReissue {
		// Policies must know the client by the name that the broker will.
		subject := pkix.Name{Names: []pkix.AttributeTypeAndValue{{Type: commonName(), Value: claims.Name}}}
		client.Chain = []*x509.Certificate{{RawSubject: x500.CommonName(claims.Name), Subject: subject}}
		if client.Principal, err = s.Authentication.Principal(client.Chain[0].RawSubject); err != nil {
			return proxy.Identity{}, proxy.Refuse("%v", err)
		}
	}
	return client, nil
}

// LogIn gives the credentials that stand for a client.
func (l *Logins) LogIn(ctx context.Context, client proxy.Identity) (credentials proxy.Credentials, err error) {
	s := l.current()
	account, err := s.account(client)
	if err != nil {
		return credentials, err
	}
	switch upstream := s.Upstream; upstream.Login.Mode {
	case credential.LoginReissue:
		credentials, err = l.reissue(ctx, upstream, client.Chain[0].RawSubject)
	case credential.LoginDelegate:
		credentials, err = l.delegate(ctx, upstream, client.Principal)
	case credential.LoginMap, credential.LoginShared:
		user := upstream.UserFor(client.Principal)
		credentials = proxy.Credentials{TLS: upstream.TLSWith(user.TLS.Certificate()), SASL: user.SASL.Login()}
	case credential.LoginPass:
		return credentials, errors.New("upstream.login.mode is pass, so the proxy logs in for nobody")
	}
	credentials.Check = func() error { return l.current().stillGives(client, account) }
	return credentials, err
}
