package proxy

import (
	"bytes"
	"errors"
	"fmt"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/wire"
)

// closeReason names why a connection ended, in logs and in metrics.
type closeReason uint8

const (
	reasonNone closeReason = iota
	reasonClientClosed
	reasonBrokerClosed
	reasonShutdown
	reasonIdle
	reasonWrongBroker
	reasonRefused
	reasonInterceptor
	reasonBrokerUnreachable
	reasonMalformed
	reasonOversized
	reasonUnsupported
	reasonWrongProtocol
	reasonTLSHandshake
	reasonProxyHeader
	reasonTooManyConnections
	reasonTooManyFromAddress
	reasonAuthTimeout
	reasonSASLRequired
	reasonFrameTimeout
	reasonBufferLimit
	reasonNoDescriptors
	reasonPanic
	reasonCount
)

var reasons = [reasonCount]struct {
	name  string
	level zapcore.Level
}{
	reasonClientClosed:       {"client_closed", zap.DebugLevel},
	reasonBrokerClosed:       {"broker_closed", zap.DebugLevel},
	reasonShutdown:           {"shutdown", zap.DebugLevel},
	reasonIdle:               {"idle_timeout", zap.InfoLevel},
	reasonWrongBroker:        {"wrong_broker", zap.InfoLevel},
	reasonRefused:            {"refused_without_acks", zap.WarnLevel},
	reasonInterceptor:        {"interceptor", zap.WarnLevel},
	reasonBrokerUnreachable:  {"broker_unreachable", zap.WarnLevel},
	reasonMalformed:          {"malformed_frame", zap.WarnLevel},
	reasonOversized:          {"oversized_frame", zap.WarnLevel},
	reasonUnsupported:        {"unsupported_request", zap.WarnLevel},
	reasonWrongProtocol:      {"wrong_protocol", zap.WarnLevel},
	reasonTLSHandshake:       {"tls_handshake", zap.WarnLevel},
	reasonProxyHeader:        {"proxy_header", zap.WarnLevel},
	reasonTooManyConnections: {"max_connections", zap.WarnLevel},
	reasonTooManyFromAddress: {"max_connections_per_address", zap.WarnLevel},
	reasonAuthTimeout:        {"auth_timeout", zap.WarnLevel},
	reasonSASLRequired:       {"sasl_required", zap.WarnLevel},
	reasonFrameTimeout:       {"frame_timeout", zap.WarnLevel},
	reasonBufferLimit:        {"max_buffered_bytes", zap.WarnLevel},
	reasonNoDescriptors:      {"out_of_descriptors", zap.ErrorLevel},
	reasonPanic:              {"panic", zap.ErrorLevel},
}

func (r closeReason) String() string { return reasons[r].name }

// logClose puts the reason in the message, so that each has its own rate limit.
func logClose(log *zap.Logger, reason closeReason, cause error) {
	level := reasons[reason].level
	if errors.Is(cause, errTLSAlert) {
		level = zap.WarnLevel
	}
	if log.Core().Enabled(level) {
		log.Log(level, "connection closed: "+reason.String(), zap.Stringer("reason", reason), zap.Error(cause))
	}
}

var errSpeaksTLS = errors.New("speaks TLS")

// explainSize recognises other protocols, whose first bytes read as a huge size.
func explainSize(start []byte, err error) (closeReason, error) {
	const tlsAlert, tlsHandshake, tlsMajorVersion = 0x15, 0x16, 3
	opens := func(text string) bool { return bytes.HasPrefix(start, []byte(text)) }
	switch {
	case (start[0] == tlsHandshake || start[0] == tlsAlert) && start[1] == tlsMajorVersion:
		return reasonWrongProtocol, errSpeaksTLS
	case opens("PROX") || opens("\r\n\r\n"):
		return reasonWrongProtocol, errUnexpectedProxyHeader
	case opens("GET ") || opens("POST") || opens("HEAD") || opens("HTTP"):
		return reasonWrongProtocol, errors.New("it speaks HTTP, not Kafka; check the port")
	}
	if size, ok := errors.AsType[*wire.SizeError](err); ok && size.Size > 0 {
		return reasonOversized, fmt.Errorf("%w; see limits.max_frame_bytes", err)
	}
	return reasonMalformed, err
}

var errUnexpectedProxyHeader = errors.New("it sent a PROXY protocol header, and its address is not listed in proxy_protocol.from")

// explainPeer says which side is at fault.
func explainPeer(peer string, reason closeReason, cause error) error {
	switch {
	case errors.Is(cause, errSpeaksTLS) && peer == "client":
		return errors.New("the client speaks TLS, and this port is plain; set tls on the proxy, or turn TLS off in the client")
	case errors.Is(cause, errSpeaksTLS):
		return errors.New("the broker speaks TLS, and the proxy reaches it in plain text; set upstream.tls")
	case reason == reasonMalformed || reason == reasonOversized || reason == reasonWrongProtocol:
		return fmt.Errorf("from the %s: %w", peer, cause)
	}
	return cause
}
