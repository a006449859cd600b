package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	dialTimeout = 5 * time.Second
	// How long one bootstrap address has before the next is tried beside it.
	dialHeadStart = 250 * time.Millisecond
)

// upstream is a connection to a broker, before it moves to a loop.
type upstream struct {
	address string
	tcp     *net.TCPConn
	tls     *tlsLayer
}

func (u upstream) stream() io.ReadWriter {
	if u.tls != nil {
		return u.tls.session
	}
	return u.tcp
}

// dial connects a link to its broker, off the loop.
func (s *Server) dial(l *link) {
	var addresses []string
	switch address, known := s.brokers.address(l.conn.node); {
	case s.brokers.isSilent(l.conn.node):
		s.brokers.refuse(l.conn.node)
		l.loseBroker(reasonBrokerUnreachable, errSilent)
		return
	case known:
		addresses = []string{address}
	case l.conn.node == bootstrapNode || l.conn.scout != nil:
		addresses = s.brokers.clientEntrances()
	default: // with no scout, nothing would notice that another broker had answered
		l.loseBroker(reasonWrongBroker, fmt.Errorf("broker %d has lost its address since the client connected", l.conn.node))
		return
	}
	node, secure := l.conn.node, s.config.UpstreamTLS
	if own := l.conn.local; own != nil && own.UpstreamTLS != nil {
		secure = own.UpstreamTLS
	}
	s.dialling.Go(func() {
		var t transport
		u, err := connectToAny(s.running, addresses, secure)
		if err == nil {
			t, err = detach(u.tcp, u.tls)
		}
		if err != nil {
			if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !outOfDescriptors(err) {
				s.brokers.refuse(node)
			}
			s.rediscover.Send() // the broker may have moved
			l.post(func() { l.loseBroker(reasonBrokerUnreachable, err) })
			return
		}
		l.loop.post(func() {
			if l.closed {
				_ = unix.Close(t.fd)
			} else if l.conn.upstream = u.address; l.loop.attach(l, &l.broker, t) {
				l.pump()
			}
		})
	})
}

func (l *link) loseBroker(reason closeReason, err error) {
	if outOfDescriptors(err) {
		reason = reasonNoDescriptors
	}
	l.conn.requests.out.abandon()
	l.conn.endOfReplies(reason, err)
}

// connectToAny returns the first address that answers. One that is silent delays
// the next only by its head start.
func connectToAny(ctx context.Context, addresses []string, secure func() *tls.Config) (upstream, error) {
	if len(addresses) == 1 {
		return connectTo(ctx, addresses[0], secure)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		upstream
		err error
	}
	results := make(chan attempt)
	var winner upstream
	var failures []error
	for started, ended := 0, 0; ended < started || ctx.Err() == nil && started < len(addresses); {
		var headStart <-chan time.Time
		if ctx.Err() == nil && started < len(addresses) {
			go func(address string) {
				u, err := connectTo(ctx, address, secure)
				results <- attempt{u, err}
			}(addresses[started])
			started++
			headStart = time.After(dialHeadStart)
		}
		select {
		case <-headStart:
		case result := <-results:
			ended++
			switch {
			case result.err != nil:
				failures = append(failures, result.err)
			case winner.tcp == nil:
				winner = result.upstream
				cancel()
			default:
				_ = result.tcp.Close()
			}
		}
	}
	if winner.tcp == nil {
		return upstream{}, errors.Join(append(failures, context.Cause(ctx))...)
	}
	return winner, nil
}

func connectTo(ctx context.Context, address string, secure func() *tls.Config) (upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := (&net.Dialer{KeepAliveConfig: keepAlive()}).DialContext(ctx, "tcp", address)
	if err != nil {
		return upstream{}, err
	}
	u := upstream{address: address, tcp: conn.(*net.TCPConn)}
	if secure == nil {
		return u, nil
	}
	config := secure().Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	u.tls = &tlsLayer{Conn: conn}
	u.tls.session = tls.Client(u.tls, config)
	if err := u.tls.session.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return upstream{}, explainUpstreamHandshake(address, err)
	}
	return u, nil
}

// A plain broker reads a TLS hello as an oversized frame, and hangs up.
func explainUpstreamHandshake(address string, err error) error {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if notTLS || isHangUp(err) {
		return fmt.Errorf("the proxy speaks TLS, and the broker at %s seems to be plain; remove upstream.tls, or use the broker's TLS port: %w", address, err)
	}
	return fmt.Errorf("TLS handshake with the broker at %s: %w", address, err)
}
