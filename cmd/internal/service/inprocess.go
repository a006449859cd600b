package service

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature"
	"penstock/internal/credential"
	"penstock/internal/leased"
	"penstock/internal/publish"
	"penstock/proxy"
)

// dial connects to the running proxy. The brokers see the proxy's own identity,
// and the policies see the principal.
func (s *Service) dial(address string, client proxy.LocalClient) (net.Conn, error) {
	if s.config.Load().Upstream.Credentials.TLS != nil {
		client.UpstreamTLS = func() *tls.Config { return s.config.Load().Upstream.Credentials.OwnTLS() }
	}
	return s.proxy.Dial(address, client)
}

// dialForFeature uses an address that no client has, and so takes from no client's limit.
func (s *Service) dialForFeature(address, principal string) (net.Conn, error) {
	return s.dial(address, proxy.LocalClient{Principal: principal, Address: netip.AddrPortFrom(netip.IPv4Unspecified(), 0), Internal: true})
}

func (s *Service) newPublisher() *publish.Publisher {
	return publish.New(publish.Deps{
		Cluster: s.cluster, Metrics: s.registry,
		IsSource: func(topic string) bool {
			return slices.ContainsFunc(s.instances, func(i instance) bool { return i.Reads != nil && i.Reads(topic) })
		},
		Exclusive: func(topic string) bool {
			return feature.Find[leased.Rules](s.config.Load().Features.Settings).Leases(topic)
		},
		Dial: func(address string, caller publish.Caller) (net.Conn, error) {
			return s.dial(address, proxy.LocalClient{Principal: leased.TokenPrefix + caller.Token, Address: caller.Address})
		},
	})
}

// newSessions is for HTTP callers with Kafka credentials. Their connections are a client's, so they bypass dial.
func (s *Service) newSessions() *sessions.Pool {
	return sessions.New(sessions.Deps{
		Logger: s.logs.main.Named("admin"), Config: func() sessions.Config { return s.config.Load().Admin.KafkaCallers },
		Accepts: s.callerKinds, Identify: s.identifyCaller, LogIn: s.logins.Authentication().LogIn, Dial: s.proxy.Dial,
		TopicOperations: s.host.Copies.Operations, Revision: s.host.Copies.Revision, HasAuthorizer: s.cluster.HasAuthorizer,
	})
}

// callerKinds lists the credentials by which the brokers can tell HTTP callers apart.
func (s *Service) callerKinds() (kinds []sessions.Kind) {
	settings := s.config.Load()
	switch upstream := &settings.Upstream.Credentials; {
	case upstream.Login.Mode == credential.LoginShared:
		return nil
	case upstream.LogsIn():
	case upstream.Identity.SASL == nil && (upstream.HasIdentity() || settings.Fingerprint() != ""):
		return nil // the proxy's own client gets by without SASL, so the listener takes none
	default:
		return []sessions.Kind{sessions.Password, sessions.Token}
	}
	if settings.Authentication.OIDC != nil {
		kinds = append(kinds, sessions.Token)
	}
	asks := func(listener *credential.Listener) bool { return listener != nil && listener.ClientCA != nil }
	if asks(settings.TLS) && asks(settings.Admin.TLS) {
		kinds = append(kinds, sessions.Certificate)
	}
	return kinds
}

func (s *Service) identifyCaller(ctx context.Context, presented sessions.Credential) (_ *proxy.Identity, err error) {
	settings := s.config.Load()
	var identity proxy.Identity
	// Where a Kafka client needs a certificate beside its secret, a secret alone must not do here.
	if presented.Kind == sessions.Certificate || settings.TLS.RequiresCertificate() {
		if identity, err = s.certificateHolder(presented.Chain); err != nil {
			return nil, err
		}
	}
	switch {
	case presented.Kind == sessions.Certificate:
	case presented.Kind == sessions.Token && settings.Authentication.OIDC != nil:
		identity, err = s.logins.Token(ctx, string(presented.Secret))
	default:
		return nil, nil
	}
	return &identity, err
}

// certificateHolder goes by the Kafka side's authorities. Those of admin.tls say nothing of who a Kafka client is.
func (s *Service) certificateHolder(presented []*x509.Certificate) (proxy.Identity, error) {
	settings := s.config.Load()
	if len(presented) == 0 {
		return proxy.Identity{}, proxy.Refuse("this proxy's Kafka clients must also present a certificate, and so must you; " +
			"admin.tls.client_ca has the HTTP side ask for it, and tls.client_auth: optional does without")
	}
	chain, err := settings.TLS.Verify(presented)
	if err == nil {
		err = settings.Admin.TLS.Check(chain)
	}
	if err != nil {
		return proxy.Identity{}, proxy.Refuse("%v", err)
	}
	return s.logins.Certificate(chain)
}
