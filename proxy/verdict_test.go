package proxy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (r *rig) expectEnded(reason closeReason, cause string) {
	r.t.Helper()
	if r.reason != reason || r.cause == nil || !strings.Contains(r.cause.Error(), cause) {
		r.t.Errorf("the connection's end is %q (%v), want %q with %q", r.reason, r.cause, reason, cause)
	}
}

func TestAVerdictThatIsNotForRepliesClosesTheConnection(t *testing.T) {
	for _, verdict := range []Verdict{Bypass, needMore, consumed, 200} {
		for name, watch := range map[string]func(*Request, func(*Reply) Verdict){"OnReply": (*Request).OnReply, "OnReplyStart": (*Request).OnReplyStart} {
			t.Run(fmt.Sprint(name, verdict), func(t *testing.T) {
				r := newRig(t, on(kmsg.Heartbeat, Whole, func(_ *Conn, r *Request) Verdict {
					if groupOf(r) == "second" {
						watch(r, func(*Reply) Verdict { return verdict })
					}
					return Forward
				}))
				r.clientSends(heartbeat(1, "first"), heartbeat(2, "second"), heartbeat(3, "third"))
				r.brokerSends(heartbeatReply(1, 0), heartbeatReply(2, 0), heartbeatReply(3, 0))
				r.expectClientGot(heartbeatReply(1, 0))
				r.expectEnded(reasonInterceptor, "Heartbeat reply")
				if !r.doneWithClient() {
					t.Error("the client is kept waiting")
				}
			})
		}
	}
}

func TestAVerdictThatNoMethodMadeClosesTheConnection(t *testing.T) {
	for _, verdict := range []Verdict{needMore, consumed, 200} {
		r := newRig(t, on(kmsg.Heartbeat, Whole, func(*Conn, *Request) Verdict { return verdict }))
		r.clientSends(heartbeat(1, "g"))
		r.expectBrokerGot()
		r.expectEnded(reasonInterceptor, "Heartbeat request")
		if !r.doneWithClient() {
			t.Errorf("after verdict %d the client is kept waiting", verdict)
		}
	}
}

func TestTypedDecodingWaitsForTheRestAndClosesOnGarbage(t *testing.T) {
	long := strings.Repeat("g", 3*firstLookBytes)
	r := newRig(t, on(kmsg.Heartbeat, Early, func(_ *Conn, r *Request) Verdict {
		request, verdict := DecodeRequest[*kmsg.HeartbeatRequest](r)
		if request == nil {
			return verdict
		}
		r.OnReply(EditReply(func(reply *kmsg.HeartbeatResponse) bool {
			reply.ErrorCode = 7
			return request.Group == long
		}))
		return Forward
	}))
	frame := heartbeat(1, long)
	r.clientSends(frame[:2*firstLookBytes])
	r.expectBrokerGot()
	r.clientSends(frame[2*firstLookBytes:], heartbeat(2, "g"))
	r.expectBrokerGot(frame, heartbeat(2, "g"))
	r.brokerSends(heartbeatReply(1, 0), heartbeatReply(2, 0))
	r.expectClientGot(heartbeatReply(1, 7), heartbeatReply(2, 0))

	r.clientSends(bareFrame(string(frame[4:40])))
	r.expectBrokerGot()
	r.expectEnded(reasonInterceptor, "decoding a Heartbeat v4 request")
}

func TestHandlersShareAValueWithinAConnectionOnly(t *testing.T) {
	type tally int
	var last tally
	count := func() *script {
		return on(kmsg.Heartbeat, Whole, func(c *Conn, _ *Request) Verdict {
			*Shared[int](c) += 100
			*Shared[tally](c)++
			last = *Shared[tally](c)
			return Forward
		})
	}
	first, second := count(), count()
	for range 2 {
		if newRig(t, first, second).clientSends(heartbeat(1, "g"), heartbeat(2, "g")); last != 4 {
			t.Errorf("two handlers of two requests counted %d", last)
		}
	}
}
