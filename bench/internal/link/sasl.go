package link

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// maxChallenges is well above what any mechanism needs: SCRAM takes two.
const maxChallenges = 8

func (c *Conn) authenticate(ctx context.Context, address string, mechanism sasl.Mechanism) error {
	handshake := kmsg.NewPtrSASLHandshakeRequest()
	handshake.Mechanism = mechanism.Name()
	var offer kmsg.SASLHandshakeResponse
	if err := c.Call(handshake, 1, &offer); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(offer.ErrorCode); err != nil {
		return fmt.Errorf("SASL %s, where the broker offers %q: %w", mechanism.Name(), offer.SupportedMechanisms, err)
	}
	session, token, err := mechanism.Authenticate(ctx, address)
	if err == nil {
		err = c.answerChallenges(session, token)
	}
	if err != nil {
		return fmt.Errorf("SASL %s: %w", mechanism.Name(), err)
	}
	return nil
}

func (c *Conn) answerChallenges(session sasl.Session, token []byte) error {
	done := false
	for range maxChallenges {
		request := kmsg.NewPtrSASLAuthenticateRequest()
		request.SASLAuthBytes = token
		var reply kmsg.SASLAuthenticateResponse
		if err := c.Call(request, 0, &reply); err != nil {
			return err
		}
		err := kerr.ErrorForCode(reply.ErrorCode)
		if err != nil || done {
			return err
		}
		// GSSAPI is done with one token still to send.
		if done, token, err = session.Challenge(reply.SASLAuthBytes); err != nil || done && len(token) == 0 {
			return err
		}
	}
	return fmt.Errorf("not finished after %d challenges", maxChallenges)
}
