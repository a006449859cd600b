package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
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
}

// local is what sets an in-process connection apart.
type local struct {
	LocalClient
	brokers *directory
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
	s.dialledLocally.RLock()
	defer s.dialledLocally.RUnlock()
	switch {
	case s.accepting.Err() != nil:
		return nil, errDraining
	case !s.census.enter():
		return nil, fmt.Errorf("%d connections are open; see limits.max_connections", s.census.limit)
	case !s.census.enterFrom(client.Address.Addr()):
		s.census.leave()
		return nil, fmt.Errorf("%d connections from this address are open; see limits.max_connections_per_address", s.census.addressLimit)
	}
	conn, served, err := socketPair()
	if err != nil {
		s.census.leaveFrom(client.Address.Addr())
		s.census.leave()
		return nil, fmt.Errorf("opening an in-process connection: %w", err)
	}
	s.metrics.accepted.Inc()
	s.assign(admitted{transport: served, node: node, remote: client.Address, local: &local{client, s.brokers}})
	return conn, nil
}

func localNode(address string) (int32, error) {
	if address == LocalBootstrap {
		return bootstrapNode, nil
	}
	digits, isLocal := strings.CutSuffix(address, localSuffix)
	node, err := strconv.ParseUint(digits, 10, 31)
	if !isLocal || err != nil {
		return 0, fmt.Errorf("%q is not an in-process address", address)
	}
	return int32(node), nil
}

// front is the frontFunc of an in-process connection, which needs no port.
func (l *local) front(node int32, host *string, port *int32) bool {
	if node < 0 {
		return false
	}
	l.brokers.front(node, host, port)
	*host, *port = strconv.Itoa(int(node))+localDomain, 1
	return true
}

// socketPair gives a connection with one end for Go's poller and one for a loop.
func socketPair() (net.Conn, transport, error) {
	syscall.ForkLock.RLock() // macOS cannot set close-on-exec in the same call
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, transport{}, os.NewSyscallError("socketpair", err)
	}
	file := os.NewFile(uintptr(fds[0]), "in-process")
	defer func() { _ = file.Close() }() // the connection has a copy
	var conn net.Conn
	if err = unix.SetNonblock(fds[1], true); err == nil {
		conn, err = net.FileConn(file)
	}
	if err != nil {
		return nil, transport{}, errors.Join(err, unix.Close(fds[1]))
	}
	return conn, transport{fd: fds[1]}, nil
}
