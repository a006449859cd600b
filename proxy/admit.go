package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/pires/go-proxyproto"
	"go.uber.org/zap"

	"penstock/internal/x500"
)

// admitted is a client that has passed the limits, the PROXY header and TLS.
type admitted struct {
	transport
	node      int32
	remote    netip.AddrPort
	principal string
	early     []byte // read along with the PROXY header
	local     *local
}

// accept serves one listener until it is closed.
func (s *Server) accept(listener *net.TCPListener, node int32) {
	const shortestPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	pause := shortestPause
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Usually out of descriptors. The client waits in the kernel's queue.
			s.metrics.acceptErrors.Inc()
			s.connectionLog.Error("cannot accept a connection; will try again", zap.Error(err))
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
			continue
		}
		pause = shortestPause
		s.metrics.accepted.Inc()
		client := admitted{node: node, remote: addressOf(conn.RemoteAddr())}
		switch {
		case !s.census.enter():
			s.turnAway(conn, client, reasonTooManyConnections,
				fmt.Errorf("%d connections are open; see limits.max_connections", s.census.limit))
		case s.config.TLS != nil || s.expectsProxyHeader(client.remote):
			s.admitting.Go(func() { s.admit(conn, client) })
		default:
			s.admit(conn, client)
		}
	}
}

func (s *Server) admit(conn *net.TCPConn, client admitted) {
	defer context.AfterFunc(s.accepting, func() { reset(conn) })()
	_ = conn.SetDeadline(time.Now().Add(s.config.Limits.AuthTimeout))
	refuse := func(reason closeReason, err error) {
		s.census.leave()
		s.turnAway(conn, client, s.admissionReason(reason, err), err)
	}
	if s.expectsProxyHeader(client.remote) {
		if err := readProxyHeader(conn, &client); err != nil {
			refuse(reasonProxyHeader, err)
			return
		}
	}
	if !s.census.enterFrom(client.remote.Addr()) {
		refuse(reasonTooManyFromAddress,
			fmt.Errorf("%d connections from this address are open; see limits.max_connections_per_address", s.census.addressLimit))
		return
	}
	layer, reason, err := s.secure(conn, &client)
	if err == nil {
		reason = reasonNoDescriptors
		client.transport, err = detach(conn, layer)
	}
	if err != nil {
		s.census.leaveFrom(client.remote.Addr())
		refuse(reason, err)
		return
	}
	s.assign(client)
}

// assign hands a client to the loop that has the fewest.
func (s *Server) assign(client admitted) {
	loop := slices.MinFunc(s.loops, func(a, b *loop) int { return int(a.load.Load() - b.load.Load()) })
	loop.load.Add(1)
	loop.post(func() { loop.adopt(client) })
}

func (s *Server) admissionReason(reason closeReason, err error) closeReason {
	switch {
	case s.accepting.Err() != nil:
		return reasonShutdown
	case errors.Is(err, os.ErrDeadlineExceeded):
		return reasonAuthTimeout
	case isHangUp(err):
		return reasonClientClosed // as a load balancer's health check does
	}
	return reason
}

func (s *Server) turnAway(conn *net.TCPConn, client admitted, reason closeReason, cause error) {
	if reason == reasonTLSHandshake || reason == reasonWrongProtocol {
		_ = conn.Close() // the client should read the alert, or guess from the clean close
	} else {
		reset(conn)
	}
	s.metrics.closed[reason].Inc()
	logClose(s.connectionLog.WithLazy(zap.Stringer("client", client.remote), zap.Int32("node", client.node)), reason, cause)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (s *Server) expectsProxyHeader(from netip.AddrPort) bool {
	return slices.ContainsFunc(s.config.ProxyProtocolFrom, func(p netip.Prefix) bool { return p.Contains(from.Addr()) })
}

func readProxyHeader(conn net.Conn, client *admitted) error {
	reader := bufio.NewReader(conn)
	if _, err := reader.Peek(1); err != nil {
		return err
	}
	header, err := proxyproto.Read(reader)
	if err != nil {
		return fmt.Errorf("this address is listed in proxy_protocol.from, and sent no valid PROXY header: %w", err)
	}
	if source, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		client.remote = addressOf(source)
	}
	early, _ := reader.Peek(reader.Buffered())
	client.early = slices.Clone(early)
	return nil
}

// secure shakes hands, if the server has TLS, and routes by the name asked for.
func (s *Server) secure(conn net.Conn, client *admitted) (*tlsLayer, closeReason, error) {
	if s.config.TLS == nil {
		return nil, reasonNone, nil
	}
	layer := &tlsLayer{Conn: conn, arrived: client.early}
	client.early = nil
	layer.session = tls.Server(layer, s.config.TLS)
	if err := layer.session.Handshake(); err != nil {
		if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
			if _, cause := explainSize(header.RecordHeader[:], nil); errors.Is(cause, errUnexpectedProxyHeader) {
				return nil, reasonWrongProtocol, cause
			}
			return nil, reasonWrongProtocol, errors.New("the client speaks plain text, and this port needs TLS; turn TLS on in the client")
		}
		return nil, reasonTLSHandshake, err
	}
	state := layer.session.ConnectionState()
	if len(state.VerifiedChains) > 0 {
		subject, err := x500.Name(state.PeerCertificates[0].RawSubject)
		if err != nil {
			return nil, reasonTLSHandshake, err
		}
		client.principal = "User:" + subject
	}
	if node, ok := s.brokers.naming.nodeNamed(state.ServerName); ok {
		client.node = node
	}
	return layer, reasonNone, nil
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(tcp.Addr().Unmap().WithZone(""), tcp.Port())
}
