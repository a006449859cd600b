package socket

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"syscall"
)

var (
	// ErrProxyHeader is a PROXY protocol header where none is expected.
	ErrProxyHeader = errors.New("it sent a PROXY protocol header, and its address is not listed in proxy_protocol.from")
	// ErrPlainText is a client without TLS on a port that has it.
	ErrPlainText = errors.New("the client speaks plain text, and this port needs TLS; turn TLS on in the client")

	errSpeaksTLS = errors.New("speaks TLS")
)

// OtherProtocol recognises TLS, a PROXY header and HTTP by their first four bytes. It is nil for anything else.
func OtherProtocol(start []byte) error {
	const tlsAlert, tlsHandshake, tlsMajorVersion = 0x15, 0x16, 3
	opens := func(text string) bool { return bytes.HasPrefix(start, []byte(text)) }
	switch {
	case (start[0] == tlsHandshake || start[0] == tlsAlert) && start[1] == tlsMajorVersion:
		return errSpeaksTLS
	case opens("PROX") || opens("\r\n\r\n"):
		return ErrProxyHeader
	case opens("GET ") || opens("POST") || opens("HEAD") || opens("HTTP"):
		return errors.New("it speaks HTTP, not Kafka; check the port")
	}
	return nil
}

// BadInput says that the peer, "client" or "broker", has sent what cause describes.
func BadInput(peer string, cause error) error {
	switch {
	case !errors.Is(cause, errSpeaksTLS):
		return fmt.Errorf("from the %s: %w", peer, cause)
	case peer == "client":
		return errors.New("the client speaks TLS, and this port is plain; set tls on the proxy, or turn TLS off in the client")
	}
	return errors.New("the broker speaks TLS, and the proxy reaches it in plain text; set upstream.tls")
}

// IsHangUp reports whether the peer has closed or reset the connection.
func IsHangUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// OutOfDescriptors reports whether the process or the system has no file descriptor left.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
