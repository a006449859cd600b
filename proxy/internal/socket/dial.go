package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// How long one bootstrap address has before the next is tried beside it.
	dialHeadStart = 250 * time.Millisecond
)

// DialAny returns the first address that answers. One that is silent delays
// the next only by its head start.
func DialAny(ctx context.Context, addresses []string, secure func() *tls.Config) (*Conn, error) {
	if len(addresses) == 1 {
		return Dial(ctx, addresses[0], secure)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn *Conn
		err  error
	}
	results := make(chan attempt)
	var winner *Conn
	var failures []error
	for started, ended := 0, 0; ended < started || ctx.Err() == nil && started < len(addresses); {
		var headStart <-chan time.Time
		if ctx.Err() == nil && started < len(addresses) {
			go func(address string) {
				conn, err := Dial(ctx, address, secure)
				results <- attempt{conn, err}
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
			case winner == nil:
				winner = result.conn
				cancel()
			default:
				_ = result.conn.Close()
			}
		}
	}
	if winner == nil {
		return nil, errors.Join(append(failures, context.Cause(ctx))...)
	}
	return winner, nil
}

// Dial connects to a broker, with TLS if secure is set. If ctx has a deadline, the handshake may take until then.
// A broker that a crowd has turned to is slow over each, and one that is given up is work wasted.
func Dial(ctx context.Context, address string, secure func() *tls.Config) (*Conn, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, dialTimeout)
		defer cancel()
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive()}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: conn, Dialled: address}
	if secure == nil {
		return c, nil
	}
	config := secure().Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	if err := c.startTLS(tls.Client, config).HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, explainUpstreamHandshake(address, err)
	}
	return c, nil
}

// A plain broker reads a TLS hello as an oversized frame, and hangs up.
func explainUpstreamHandshake(address string, err error) error {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if notTLS || IsHangUp(err) {
		return fmt.Errorf("the proxy speaks TLS, and the broker at %s seems to be plain; remove upstream.tls, or use the broker's TLS port: %w", address, err)
	}
	return fmt.Errorf("TLS handshake with the broker at %s: %w", address, err)
}
