package service

import (
	"crypto/tls"
	"net"
	"net/netip"
	"slices"

	"penstock/feature"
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
