package proxy

import (
	"errors"
	"fmt"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"penstock/proxy/internal/socket"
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
	reasonLoginRefused
	reasonLoginFailed
	reasonSessionExpired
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
	reasonLoginRefused:       {"login_refused", zap.WarnLevel},
	reasonLoginFailed:        {"login_failed", zap.WarnLevel},
	reasonSessionExpired:     {"session_expired", zap.InfoLevel},
	reasonFrameTimeout:       {"frame_timeout", zap.WarnLevel},
	reasonBufferLimit:        {"max_buffered_bytes", zap.WarnLevel},
	reasonNoDescriptors:      {"out_of_descriptors", zap.ErrorLevel},
	reasonPanic:              {"panic", zap.ErrorLevel},
}

func (r closeReason) String() string { return reasons[r].name }

// logClose puts the reason in the message, so that each has its own rate limit.
func logClose(log *zap.Logger, reason closeReason, cause error) {
	level := reasons[reason].level
	if errors.Is(cause, socket.ErrTLSAlert) {
		level = zap.WarnLevel
	}
	if log.Core().Enabled(level) {
		log.Log(level, "connection closed: "+reason.String(), zap.Stringer("reason", reason), zap.Error(cause))
	}
}

// explainSize says why a frame's stated size is refused. The first bytes of other protocols read as a huge one.
func explainSize(start []byte, err error) (closeReason, error) {
	if other := socket.OtherProtocol(start); other != nil {
		return reasonWrongProtocol, other
	}
	if size, ok := errors.AsType[*wire.SizeError](err); ok && size.Size > 0 {
		return reasonOversized, fmt.Errorf("%w; see limits.max_frame_bytes", err)
	}
	return reasonMalformed, err
}

// explainPeer says which side is at fault.
func explainPeer(peer string, reason closeReason, cause error) error {
	if reason == reasonMalformed || reason == reasonOversized || reason == reasonWrongProtocol {
		return socket.BadInput(peer, cause)
	}
	return cause
}
