// Package report writes the log lines about groups and their members, at a bounded rate.
package report

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"penstock/policy/subscription/internal/membership"
)

// Logger is safe for any goroutine.
type Logger struct {
	logger     *zap.Logger
	limit      *rate.Limiter
	suppressed atomic.Int64
}

// New allows a burst of 20 lines, and then one a second.
func New(logger *zap.Logger) *Logger {
	return &Logger{logger: logger, limit: rate.NewLimiter(rate.Every(time.Second), 20)}
}

// Write logs a line unless there have been too many, and reports whether it did.
func (l *Logger) Write(level zapcore.Level, message string, fields ...zap.Field) bool {
	if !l.limit.Allow() {
		l.suppressed.Add(1)
		return false
	}
	if lines := l.suppressed.Swap(0); lines > 0 {
		fields = append(fields, zap.Int64("suppressed", lines))
	}
	l.logger.Log(level, message, fields...)
	return true
}

// Failure logs the error, if there is one, of an update that nobody waits for.
func (l *Logger) Failure(group string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		l.Write(zap.WarnLevel, "cannot update a group's members in the control log", zap.String("group", group), zap.Error(err))
	}
}

// Member is a member as a log line names it.
type Member membership.Member

// MarshalLogObject leaves out what is not known.
func (m Member) MarshalLogObject(line zapcore.ObjectEncoder) error {
	for _, field := range [][2]string{
		{"member_id", m.ID}, {"instance_id", m.Instance}, {"client_id", m.Client},
		{"principal", m.Principal}, {"address", m.Address}, {"proxy", m.Proxy},
	} {
		if field[1] != "" {
			line.AddString(field[0], field[1])
		}
	}
	return nil
}
