package proxy

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheBrokerNamesAKerberosClientBeforeAnyPolicySeesIt(t *testing.T) {
	offer := []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.CreateDelegationToken.Int16(), MinVersion: 1, MaxVersion: 3}}
	for name, c := range map[string]struct {
		offer   []kmsg.ApiVersionsResponseApiKey
		refusal *kerr.Error
		want    string
	}{
		"Kafka":           {offer, kerr.InvalidPrincipalType, "User:ann"},
		"another refusal": {offer, kerr.IllegalSaslState, "Mechanism:GSSAPI"},
		"no such API":     {nil, nil, "Mechanism:GSSAPI"},
	} {
		var got []string
		r := newRig(t, on(kmsg.Heartbeat, Whole, func(c *Conn, _ *Request) Verdict {
			got = append(got, c.Principal())
			return Forward
		}))
		logInAndSend := func() {
			r.clientSends(handshake(1, "GSSAPI"), authenticate("ticket"), heartbeat(3, "g"))
			r.brokerSends(handshakeReply(1, 0), authenticated(0))
		}
		logInAndSend()
		r.expectBrokerGot(handshake(1, "GSSAPI"), authenticate("ticket"), ownRequest(kmsg.NewPtrApiVersionsRequest()))
		r.brokerSends(replyFrame(ownCorrelationID, &kmsg.ApiVersionsResponse{ApiKeys: c.offer}))
		if c.refusal != nil {
			r.brokerSends(replyFrame(ownCorrelationID,
				&kmsg.CreateDelegationTokenResponse{Version: 1, ErrorCode: c.refusal.Code, PrincipalType: "User", PrincipalName: "ann"}))
		}
		r.brokerSends(heartbeatReply(3, 0))
		r.expectClientGot(handshakeReply(1, 0), authenticated(0), heartbeatReply(3, 0))
		logInAndSend()
		if !slices.Equal(got, []string{c.want, c.want}) {
			t.Errorf("%s: before and after a second login, the principal is %q", name, got)
		}
	}
}
