package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/socket"
)

// dial connects a link to its broker, off the loop.
func (s *Server) dial(l *link) {
	secure := s.config.UpstreamTLS
	if own := l.conn.local; own != nil && own.UpstreamTLS != nil {
		secure = own.UpstreamTLS
	}
	ctx, cancel := context.WithTimeout(s.running, s.config.Limits.AuthTimeout)
	l.endDial = cancel
	s.withTargets(l, func(addresses []string) {
		defer cancel()
		if conn, err := socket.DialAny(ctx, addresses, secure); err != nil {
			s.dialFailed(l, err)
		} else {
			s.handOver(l, conn, func() {})
		}
	})
}

// withTargets runs work off the loop, with the addresses at which to find a link's broker.
func (s *Server) withTargets(l *link, work func(addresses []string)) {
	switch addresses, err := s.brokers.Targets(l.conn.node, l.conn.check != nil); {
	case err != nil:
		l.loseBroker(reasonBrokerUnreachable, err)
	case addresses == nil: // with no brokerCheck, nothing would notice that another broker had answered
		l.loseBroker(reasonWrongBroker, fmt.Errorf("broker %d has lost its address since the client connected", l.conn.node))
	default:
		l.targets = addresses
		s.dialling.Go(func() { work(addresses) })
	}
}

func (s *Server) dialFailed(l *link, err error) {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !socket.OutOfDescriptors(err) && !errors.Is(err, context.Canceled) {
		s.brokers.Refuse(l.conn.node)
	}
	s.discovery.Soon.Send() // the broker may have moved
	l.post(func() { l.loseBroker(reasonBrokerUnreachable, err) })
}

// handOver moves a broker's connection to the link's loop, and runs attached there.
func (s *Server) handOver(l *link, conn *socket.Conn, attached func()) {
	detached, err := conn.Detach()
	if err != nil {
		s.dialFailed(l, err)
		return
	}
	l.loop.post(func() {
		if l.closed {
			detached.Close()
		} else if l.conn.upstream = conn.Dialled; l.loop.attach(l, &l.broker, detached) {
			l.endDial, l.targets = nil, nil
			l.loop.tick()
			attached()
			l.pump()
		}
	})
}

func (l *link) loseBroker(reason closeReason, err error) {
	l.targets = nil
	if socket.OutOfDescriptors(err) {
		reason = reasonNoDescriptors
	}
	l.conn.requests.out.Abandon()
	l.conn.endOfReplies(reason, err)
}

// leaveBroker ends the connections that depend on a silent broker. An idle one stays, since it may hold a lease.
func (s *Server) leaveBroker(address string) {
	s.forEachLink(func(k *link) {
		c, stillDialling := k.conn, slices.Equal(k.targets, []string{address})
		if stillDialling || c.upstream == address && (c.owesReplies() || c.sentWithoutAcks || !c.requests.out.Empty()) {
			k.loseBroker(reasonBrokerUnreachable, brokers.ErrSilent)
			k.pump()
		}
	})
}
