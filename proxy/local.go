package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/socket"
)

// LocalBootstrap is the bootstrap address for Server.Dial. It means nothing on a network.
const LocalBootstrap = "bootstrap" + localSuffix

const (
	localDomain = ".in-process.invalid"
	localSuffix = localDomain + ":1"
)

// LocalClient describes a Kafka client in the server's own process.
type LocalClient struct {
	// Principal and Address are what interceptors are told, whoever the broker
	// then takes the client for.
	Principal string
	Address   netip.AddrPort
	// Internal says that the client does the program's own work, and not that of
	// a remote user. Interceptors may allow it more.
	Internal bool
	// UpstreamTLS, if set, replaces Config.UpstreamTLS for this client.
	UpstreamTLS func() *tls.Config
	// Identity, if set, is who the client has proved to be, and Authentication.LogIn
	// is asked for its credentials. Otherwise its own SASL passes through.
	Identity *Identity
}

// local is what sets an in-process connection apart.
type local struct {
	LocalClient
	brokers *brokers.Directory
}

// Dial connects a client in this process, which is then served like any other:
// through every interceptor, within the limits, and until the drain. It speaks
// plain Kafka, whatever the listeners ask for. address is LocalBootstrap, or a
// broker's address from a reply on such a connection.
func (s *Server) Dial(address string, client LocalClient) (net.Conn, error) {
	node, err := localNode(address)
	if err != nil {
		return nil, err
	}
	if client.Identity != nil && s.config.Authentication.LogIn == nil {
		return nil, errors.New("the proxy does not log in for its clients")
	}
	s.dialledLocally.RLock()
	defer s.dialledLocally.RUnlock()
	if s.accepting.Err() != nil {
		return nil, errDraining
	}
	if err := s.connections.enter(); err != nil {
		return nil, err
	}
	if err := s.connections.enterFrom(client.Address.Addr()); err != nil {
		s.connections.leave()
		return nil, err
	}
	conn, served, err := socket.Pair()
	if err != nil {
		s.connections.leaveFrom(client.Address.Addr())
		s.connections.leave()
		return nil, fmt.Errorf("opening an in-process connection: %w", err)
	}
	s.metrics.accepted.Inc()
	s.assign(admitted{detached: served, node: node, remote: client.Address, local: &local{client, s.brokers}})
	return conn, nil
}

func localNode(address string) (int32, error) {
	if address == LocalBootstrap {
		return brokers.Bootstrap, nil
	}
	digits, isLocal := strings.CutSuffix(address, localSuffix)
	node, err := strconv.ParseUint(digits, 10, 31)
	if !isLocal || err != nil {
		return 0, fmt.Errorf("%q is not an in-process address", address)
	}
	return int32(node), nil
}

// advertise is the advertiseFunc of an in-process connection, which needs no port.
func (l *local) advertise(node int32, host *string, port *int32) bool {
	if node < 0 {
		return false
	}
	l.brokers.Advertise(node, host, port)
	*host, *port = strconv.Itoa(int(node))+localDomain, 1
	return true
}
