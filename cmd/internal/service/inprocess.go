package service

import (
	"crypto/tls"
	"net"
	"net/netip"

	"penstock/internal/publish"
	"penstock/policy/lease"
	"penstock/proxy"
)

// dial connects to the running proxy. The brokers see the proxy's own identity,
// and the policies see the principal.
func (s *Service) dial(address, principal string, from netip.AddrPort) (net.Conn, error) {
	client := proxy.LocalClient{Principal: principal, Address: from}
	if s.config.Load().Upstream.Credentials.TLS != nil {
		client.UpstreamTLS = func() *tls.Config { return s.config.Load().Upstream.Credentials.OwnTLS() }
	}
	return s.proxy.Dial(address, client)
}

// dialForRoute uses an address that no client has, and so takes from no client's limit.
func (s *Service) dialForRoute(address, principal string) (net.Conn, error) {
	return s.dial(address, principal, netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
}

func (s *Service) newPublisher() *publish.Publisher {
	return publish.New(publish.Deps{
		Cluster: s.cluster, Metrics: s.registry, IsSource: s.isSource,
		Leased: func(topic string) bool { return s.config.Load().Leases.Leases(topic) },
		Dial: func(address string, caller publish.Caller) (net.Conn, error) {
			return s.dial(address, lease.TokenPrincipal(caller.Token), caller.Address)
		},
	})
}
