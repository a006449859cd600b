package proxy

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/backoff"
	"penstock/proxy/internal/socket"
)

// admitted is a client that has passed the limits, the PROXY header and TLS.
type admitted struct {
	detached socket.Detached
	node     int32
	remote   netip.AddrPort
	chain    []*x509.Certificate
	local    *local
}

// accept serves one listener until it is closed.
func (s *Server) accept(listener net.Listener, node int32) {
	retry, failures := backoff.Policy{First: 5 * time.Millisecond, Max: 250 * time.Millisecond}, 0
	for {
		tcp, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Usually out of descriptors. The client waits in the kernel's queue.
			s.metrics.acceptErrors.Inc()
			s.connectionLog.Error("cannot accept a connection; will try again", zap.Error(err))
			time.Sleep(retry.Delay(failures))
			failures++
			continue
		}
		failures = 0
		s.metrics.accepted.Inc()
		conn, client := &socket.Conn{Conn: tcp}, admitted{node: node, remote: socket.AddressOf(tcp.RemoteAddr())}
		switch err := s.connections.enter(); {
		case err != nil:
			s.reject(conn, client, reasonTooManyConnections, err)
		case s.config.TLS != nil || s.expectsProxyHeader(client.remote):
			s.admitting.Go(func() { s.admit(conn, client) })
		default:
			s.admit(conn, client)
		}
	}
}

func (s *Server) admit(conn *socket.Conn, client admitted) {
	defer context.AfterFunc(s.accepting, conn.Reset)()
	_ = conn.SetDeadline(time.Now().Add(s.config.Limits.AuthTimeout))
	refuse := func(reason closeReason, err error) {
		s.connections.leave()
		s.reject(conn, client, s.admissionReason(reason, err), err)
	}
	if s.expectsProxyHeader(client.remote) {
		var err error
		if client.remote, err = conn.ReadProxyHeader(); err != nil {
			refuse(reasonProxyHeader, err)
			return
		}
	}
	if err := s.connections.enterFrom(client.remote.Addr()); err != nil {
		refuse(reasonTooManyFromAddress, err)
		return
	}
	reason, err := s.secure(conn, &client)
	if err == nil {
		reason = reasonNoDescriptors
		client.detached, err = conn.Detach()
	}
	if err != nil {
		s.connections.leaveFrom(client.remote.Addr())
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
	case socket.IsHangUp(err):
		return reasonClientClosed // as a load balancer's health check does
	}
	return reason
}

func (s *Server) reject(conn *socket.Conn, client admitted, reason closeReason, cause error) {
	if reason == reasonTLSHandshake || reason == reasonWrongProtocol {
		_ = conn.Close() // the client should read the alert, or guess from the clean close
	} else {
		conn.Reset()
	}
	s.metrics.closed[reason].Inc()
	logClose(s.connectionLog.WithLazy(zap.Stringer("client", client.remote), zap.Int32("node", client.node)), reason, cause)
}

func (s *Server) expectsProxyHeader(from netip.AddrPort) bool {
	return slices.ContainsFunc(s.config.ProxyProtocolFrom, func(p netip.Prefix) bool { return p.Contains(from.Addr()) })
}

// secure shakes hands, if the server has TLS, and routes by the name asked for.
func (s *Server) secure(conn *socket.Conn, client *admitted) (closeReason, error) {
	if s.config.TLS == nil {
		return reasonNone, nil
	}
	state, err := conn.AcceptTLS(s.config.TLS)
	switch {
	case errors.Is(err, socket.ErrProxyHeader) || errors.Is(err, socket.ErrPlainText):
		return reasonWrongProtocol, err
	case err != nil:
		return reasonTLSHandshake, err
	case len(state.VerifiedChains) > 0:
		client.chain = state.VerifiedChains[0]
	}
	if node, ok := s.brokers.NodeNamed(state.ServerName); ok {
		client.node = node
	}
	return reasonNone, nil
}
