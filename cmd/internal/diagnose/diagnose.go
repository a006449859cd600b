// Package diagnose tries a broker one layer at a time, so that a failure can say
// which setting is wrong, and on which side. It keeps no state.
// Any goroutine may use it.
package diagnose

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	attemptTimeout = 10 * time.Second
	maxReplyBytes  = 1 << 20
	clientID       = "penstock-check"
)

// Broker connects to address, with TLS unless trust is nil. It returns the SASL
// mechanisms that the listener asks for, which are none on one without SASL.
func Broker(ctx context.Context, address string, trust *tls.Config) (mechanisms []string, err error) {
	if err = attempt(ctx, address, trust, askVersions); err == nil {
		return loginMechanisms(ctx, address, trust)
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return nil, fmt.Errorf("cannot connect: %w; check the address, and that the broker is up", failure.Err)
	}
	if trust == nil {
		return nil, explainPlain(ctx, address, err)
	}
	return nil, explainTLS(ctx, address, trust, err)
}

func explainPlain(ctx context.Context, address string, cause error) error {
	// No authority is trusted, so this ends at the broker's certificate, if it has one.
	err := attempt(ctx, address, &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}, askVersions)
	if _, speaksTLS := errors.AsType[*tls.CertificateVerificationError](err); speaksTLS {
		return errors.New("the broker speaks TLS and the proxy does not; add upstream.tls, or name a plain-text listener")
	}
	return fmt.Errorf("what listens there does not answer as Kafka does: %w", cause)
}

func explainTLS(ctx context.Context, address string, trust *tls.Config, cause error) error {
	if _, ok := errors.AsType[x509.HostnameError](cause); ok {
		return fmt.Errorf("the broker's certificate is for another host; use a name that it lists, or set upstream.tls.server_name: %w", cause)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](cause); ok {
		return errors.New("the proxy does not trust the broker's certificate; set upstream.tls.ca to the authority that signed it")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		return fmt.Errorf("the broker's certificate is not valid: %w", cause)
	}
	if attempt(ctx, address, nil, askVersions) == nil {
		return errors.New("the proxy speaks TLS and the broker does not; remove upstream.tls, or name a TLS listener")
	}
	if !errors.Is(cause, errCertificateWanted) {
		return fmt.Errorf("what listens there does not answer as Kafka over TLS does: %w", cause)
	}
	if trust.GetClientCertificate == nil {
		return errors.New("the broker asks for a client certificate and the proxy has none; set cert and key under upstream.tls, for clients' connections, and under upstream.identity.tls, for its own")
	}
	return fmt.Errorf("the broker does not accept the proxy's client certificate; have it signed by an authority in the broker's trust store: %w", cause)
}

var errCertificateWanted = errors.New("after a request for a client certificate")

func attempt(ctx context.Context, address string, trust *tls.Config, talk func(io.ReadWriter) error) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if trust == nil {
		return talk(conn)
	}
	// With TLS 1.3 a refused certificate shows only later, often as a bare reset.
	wanted := false
	watched := trust.Clone()
	watched.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if wanted = true; trust.GetClientCertificate == nil {
			return new(tls.Certificate), nil
		}
		return trust.GetClientCertificate(request)
	}
	if watched.ServerName == "" {
		watched.ServerName, _, _ = net.SplitHostPort(address)
	}
	err = talk(tls.Client(conn, watched))
	if err != nil && wanted {
		err = fmt.Errorf("%w %w", err, errCertificateWanted)
	}
	return err
}

func askVersions(conn io.ReadWriter) error {
	return exchange(conn, kmsg.NewPtrApiVersionsRequest(), kmsg.NewPtrApiVersionsResponse())
}

// loginMechanisms relies on a SASL listener closing the connection at any
// ordinary request, and listing its mechanisms when it is offered none.
func loginMechanisms(ctx context.Context, address string, trust *tls.Config) ([]string, error) {
	closed := attempt(ctx, address, trust, func(conn io.ReadWriter) error {
		noTopics := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
		return exchange(conn, noTopics, noTopics.ResponseKind())
	})
	if closed == nil {
		return nil, nil
	}
	answer := &kmsg.SASLHandshakeResponse{Version: 1}
	err := attempt(ctx, address, trust, func(conn io.ReadWriter) error {
		return exchange(conn, &kmsg.SASLHandshakeRequest{Version: 1}, answer)
	})
	if err != nil || answer.ErrorCode != kerr.UnsupportedSaslMechanism.Code {
		return nil, fmt.Errorf("it speaks Kafka but gives no metadata; is it a controller's listener? (%w)", closed)
	}
	return answer.SupportedMechanisms, nil
}

func exchange(conn io.ReadWriter, request kmsg.Request, response kmsg.Response) error {
	const correlationBytes = 4
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))
	if _, err := conn.Write(formatter.AppendRequest(nil, request, 0)); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	if size < correlationBytes || size > maxReplyBytes {
		return fmt.Errorf("the answer claims a length of %d bytes", size)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	return response.ReadFrom(reply[correlationBytes:])
}
