package sasl

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// A Login is an exchange that is ready to begin.
type Login struct {
	mechanism string
	session   sasl.Session
	first     []byte
}

// Prepare does all that may fail before the broker is involved, such as fetching a token.
// Once a handshake has been sent, a connection must complete the exchange or end.
func Prepare(ctx context.Context, mechanism sasl.Mechanism, address string) (*Login, error) {
	session, first, err := mechanism.Authenticate(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("preparing a %s login: %w", mechanism.Name(), err)
	}
	return &Login{mechanism.Name(), session, first}, nil
}

// Run makes the exchange, and returns how long the session lasts, or 0 if it has no end.
// A broker's refusal is a *kerr.Error.
func (l *Login) Run(ask func(kmsg.Request) (kmsg.Response, error)) (time.Duration, error) {
	reply, err := ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: l.mechanism})
	if err != nil {
		return 0, err
	}
	if handshake := reply.(*kmsg.SASLHandshakeResponse); handshake.ErrorCode != 0 {
		return 0, fmt.Errorf("the broker's listener takes the SASL mechanisms %v, and not %s: %w",
			handshake.SupportedMechanisms, l.mechanism, kerr.ErrorForCode(handshake.ErrorCode))
	}
	const year = 365 * 24 * time.Hour // keeps sums of durations from overflowing
	var lifetime time.Duration
	for message, done := l.first, false; !done || len(message) > 0; {
		// v1 is the first that tells of the session's lifetime (KIP-368).
		if reply, err = ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}); err != nil {
			return 0, err
		}
		step := reply.(*kmsg.SASLAuthenticateResponse)
		if step.ErrorCode != 0 {
			return 0, fmt.Errorf("the broker said %.300q: %w", *cmp.Or(step.ErrorMessage, new("")), kerr.ErrorForCode(step.ErrorCode))
		}
		lifetime, message = time.Duration(min(step.SessionLifetimeMillis, year.Milliseconds()))*time.Millisecond, nil
		if !done {
			if done, message, err = l.session.Challenge(step.SASLAuthBytes); err != nil {
				return 0, fmt.Errorf("%s: %w", l.mechanism, err)
			}
		}
	}
	return lifetime, nil
}
