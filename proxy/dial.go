package proxy

import (
	"errors"
	"fmt"
	"net"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/socket"
)

// dial connects a link to its broker, off the loop.
func (s *Server) dial(l *link) {
	addresses, err := s.brokers.Targets(l.conn.node, l.conn.check != nil)
	if err != nil {
		l.loseBroker(reasonBrokerUnreachable, err)
		return
	}
	if addresses == nil { // with no brokerCheck, nothing would notice that another broker had answered
		l.loseBroker(reasonWrongBroker, fmt.Errorf("broker %d has lost its address since the client connected", l.conn.node))
		return
	}
	node, secure := l.conn.node, s.config.UpstreamTLS
	if own := l.conn.local; own != nil && own.UpstreamTLS != nil {
		secure = own.UpstreamTLS
	}
	s.dialling.Go(func() {
		var detached socket.Detached
		conn, err := socket.DialAny(s.running, addresses, secure)
		if err == nil {
			detached, err = conn.Detach()
		}
		if err != nil {
			if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !socket.OutOfDescriptors(err) {
				s.brokers.Refuse(node)
			}
			s.discovery.Soon.Send() // the broker may have moved
			l.post(func() { l.loseBroker(reasonBrokerUnreachable, err) })
			return
		}
		l.loop.post(func() {
			if l.closed {
				detached.Close()
			} else if l.conn.upstream = conn.Dialled; l.loop.attach(l, &l.broker, detached) {
				l.pump()
			}
		})
	})
}

func (l *link) loseBroker(reason closeReason, err error) {
	if socket.OutOfDescriptors(err) {
		reason = reasonNoDescriptors
	}
	l.conn.requests.out.Abandon()
	l.conn.endOfReplies(reason, err)
}

// leaveBroker ends the connections that depend on a silent broker. An idle one stays, since it may hold a lease.
func (s *Server) leaveBroker(address string) {
	s.forEachLink(func(k *link) {
		if c := k.conn; c.upstream == address && (c.owesReplies() || c.sentWithoutAcks || !c.requests.out.Empty()) {
			k.loseBroker(reasonBrokerUnreachable, brokers.ErrSilent)
			k.pump()
		}
	})
}
