package proxy

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kmsgtest"
	"penstock/proxy/internal/socket"
	"penstock/wire"
)

func TestRepliesKeepTheirOrderWhoeverMakesThemAndHoweverBytesArrive(t *testing.T) {
	for seed := range uint64(300) {
		random := kmsgtest.Random(seed)
		var sent, forwarded, answered, want []byte
		for id := range int32(12) {
			size := random.IntN(1 << random.IntN(18))
			var request, reply []byte
			switch random.IntN(5) {
			case 0:
				sent, want = append(sent, heartbeat(id, "local")...), append(want, heartbeatReply(id, 99)...)
				continue
			case 1:
				request = produce(id, 0, size)
			case 2:
				request, reply = produce(id, -1, size), produceReply(id)
			case 3:
				request, reply = fetch(id), replyFrame(id, fetchResponse(size))
			default:
				request, reply = heartbeat(id, strings.Repeat("g", size%2000)), heartbeatReply(id, 0)
			}
			sent, forwarded = append(sent, request...), append(forwarded, request...)
			answered, want = append(answered, reply...), append(want, reply...)
		}
		offers := 0
		var r *rig
		fickle := func() Verdict {
			if offers++; offers%3 == 0 {
				return Park
			}
			return Forward
		}
		r = newRig(t, answering(),
			on(kmsg.Produce, Interest(random.IntN(3)), func(*Conn, *Request) Verdict { return fickle() }),
			on(kmsg.Fetch, Interest(random.IntN(3)), func(_ *Conn, request *Request) Verdict {
				request.OnReply(func(*Reply) Verdict { return fickle() })
				return fickle()
			}))
		settle := func() {
			for r.requests.parked || r.replies.parked {
				r.Resume(nil)
			}
		}
		r.clientSends(kmsgtest.Split(random, sent)...)
		settle()
		r.expectBrokerGot(forwarded)
		r.brokerSends(kmsgtest.Split(random, answered)...)
		settle()
		r.expectClientGot(want)
		if r.reason != reasonNone || r.awaiting.length != 0 || r.memory.Used() != 0 {
			t.Fatalf("seed %d: reason %v, %d replies awaited, %d bytes held", seed, r.reason, r.awaiting.length, r.memory.Used())
		}
	}
}

func TestALargeFrameStreamsUnlessAnInterceptorNeedsAllOfIt(t *testing.T) {
	frame := produce(1, -1, 1<<20)
	for name, c := range map[string]struct {
		interest Interest
		verdict  Verdict
		streams  bool
	}{
		"ignored":        {Ignore, Forward, true},
		"decided early":  {Early, Forward, true},
		"asked for rest": {Early, NeedWhole, false},
		"whole":          {Whole, Forward, false},
	} {
		r := newRig(t, on(kmsg.Produce, c.interest, func(_ *Conn, r *Request) Verdict {
			if r.Complete() {
				return Forward
			}
			return c.verdict
		}))
		r.clientSends(frame[:4096])
		if streams := len(r.toBroker) == 4096 && r.memory.Used() == 0; streams != c.streams || r.memory.Used() > 4096*growthFactor {
			t.Errorf("%s: %d bytes forwarded and %d held", name, len(r.toBroker), r.memory.Used())
		}
		r.clientSends(frame[4096:])
		r.expectBrokerGot(frame)
	}
}

func TestInterceptorsSeeEachOthersChangesAndRepliesInReverse(t *testing.T) {
	marking := func(letter string, digit int16) *script {
		return on(kmsg.Heartbeat, Whole, func(_ *Conn, r *Request) Verdict {
			r.Replace(&kmsg.HeartbeatRequest{Group: groupOf(r) + letter})
			r.OnReply(func(r *Reply) Verdict {
				return edit(r, func(reply *kmsg.HeartbeatResponse) bool {
					reply.ErrorCode = reply.ErrorCode*10 + digit
					return true
				})
			})
			return Forward
		})
	}
	r := newRig(t, marking("a", 1), marking("l", 2), answering())
	r.clientSends(slices.Concat(heartbeat(1, "g"), heartbeat(2, "loc")))
	r.expectBrokerGot(heartbeat(1, "gal"))
	r.brokerSends(heartbeatReply(1, 3))
	r.expectClientGot(heartbeatReply(1, 321), heartbeatReply(2, 9921))
}

func TestAnAskGoesBeforeItsRequestAndItsReplyStaysInTheProxy(t *testing.T) {
	question := &kmsg.HeartbeatRequest{Version: 4, Group: "own"}
	var asked bool
	var learned int16
	r := newRig(t, on(kmsg.Produce, Whole, func(c *Conn, _ *Request) Verdict {
		if !asked {
			asked = true
			c.Ask(question, func(reply kmsg.Response) { learned = reply.(*kmsg.HeartbeatResponse).ErrorCode })
		}
		if learned == 0 {
			return Park
		}
		return Forward
	}))
	r.clientSends(slices.Concat(heartbeat(1, "g"), produce(2, 1, 10), heartbeat(3, "g")))
	r.expectBrokerGot(heartbeat(1, "g"), ownRequest(question))
	r.brokerSends(slices.Concat(heartbeatReply(1, 0), heartbeatReply(ownCorrelationID, 7)))
	r.expectBrokerGot(produce(2, 1, 10), heartbeat(3, "g"))
	r.expectClientGot(heartbeatReply(1, 0))
	if learned != 7 {
		t.Errorf("the asker learnt %d", learned)
	}
}

func TestAnAskWaitsForTheEndOfAStreamingFrame(t *testing.T) {
	question, frame := &kmsg.HeartbeatRequest{Version: 4}, produce(1, 1, 100_000)
	r := newRig(t)
	r.clientSends(frame[:50_000])
	r.Resume(func() { r.Ask(question, func(kmsg.Response) {}) })
	r.clientSends(slices.Concat(frame[50_000:], heartbeat(2, "g")))
	r.expectBrokerGot(frame, ownRequest(question), heartbeat(2, "g"))
}

func TestReadingPausesWhileTooManyRepliesAreAwaited(t *testing.T) {
	r := newRig(t)
	r.clientSends(bytes.Repeat(heartbeat(1, "g"), maxExchanges+1))
	r.expectBrokerGot(bytes.Repeat(heartbeat(1, "g"), maxExchanges))
	if r.requests.wantsInput() {
		t.Error("the client is still read")
	}
	r.brokerSends(heartbeatReply(1, 0))
	r.expectBrokerGot(heartbeat(1, "g"))
}

func TestAClientThatReadsNoAnswersCannotPileThemUp(t *testing.T) {
	r := newRig(t, on(kmsg.Fetch, Whole, func(_ *Conn, r *Request) Verdict { return r.Answer(fetchResponse(100_000)) }))
	r.requests.receive(bytes.Repeat(fetch(1), 500))
	r.advance()
	if r.memory.Used() > 4*maxUnsentBytes {
		t.Errorf("%d bytes are held", r.memory.Used())
	}
	r.run()
	r.expectClientGot(bytes.Repeat(replyFrame(1, fetchResponse(100_000)), 500))
}

func TestAnswersThatWaitTheirTurnCountAgainstTheBufferLimit(t *testing.T) {
	r := newRig(t, on(kmsg.Fetch, Whole, func(_ *Conn, r *Request) Verdict { return r.Answer(fetchResponse(100_000)) }))
	r.clientSends(heartbeat(1, "g"), fetch(2), heartbeat(3, "g"), fetch(4))
	for _, waiting := range []int64{2, 1} {
		if r.memory.Used()/100_000 != waiting {
			t.Errorf("%d bytes are counted for %d answers", r.memory.Used(), waiting)
		}
		r.brokerSends(heartbeatReply(1, 0)) // the second time, this ends the connection with an answer left
	}
}

func TestABadRequestEndsTheConnectionAfterTheEarlierOnesAreAnswered(t *testing.T) {
	hostile := on(kmsg.Heartbeat, Whole, func(_ *Conn, r *Request) Verdict {
		switch groupOf(r) {
		case "panic":
			panic("boom")
		case "close":
			return r.Close(errors.New("not welcome"))
		}
		return Forward
	})
	refusing := on(kmsg.Produce, Early, func(_ *Conn, r *Request) Verdict { return r.Answer(new(kmsg.ProduceResponse)) })
	for _, c := range []struct {
		bytes  string
		reason closeReason
		says   string
	}{
		{"\xff\xff\xff\xfe", reasonMalformed, "from the client: a frame gives its size as -2"},
		{"\x00\x40\x00\x01", reasonOversized, "limits.max_frame_bytes"},
		{"\x00\x00\x00\x00", reasonMalformed, "ends too soon"},
		{string(bareFrame("\x00\x03\x00\x01\x00\x00\x00\x01\x00\x09short")), reasonMalformed, "ends too soon"},
		{string(bareFrame("\x00\x00\x00\x03\x00\x00\x00\x01\x00\x00\xff\xff\x00")), reasonMalformed, "ends too soon"},
		{string(bareFrame("\x03\xe7\x00\x00\x00\x00\x00\x01\x00\x00")), reasonUnsupported, "API key 999"},
		{"\x16\x03\x01\x02\x00", reasonWrongProtocol, "the client speaks TLS, and this port is plain"},
		{"PROXY TCP4 ", reasonWrongProtocol, "proxy_protocol.from"},
		{"GET / HTTP/1.1", reasonWrongProtocol, "HTTP"},
		{string(heartbeat(2, "panic")), reasonPanic, "boom"},
		{string(heartbeat(2, "close")), reasonInterceptor, "not welcome"},
		{string(produce(2, 0, 10)), reasonRefused, "acks=0"},
	} {
		for seed := range uint64(20) {
			r := newRig(t, hostile, refusing)
			r.clientSends(kmsgtest.Split(kmsgtest.Random(seed), slices.Concat(heartbeat(1, "g"), []byte(c.bytes), heartbeat(3, "g")))...)
			r.expectBrokerGot(heartbeat(1, "g"))
			if r.reason != c.reason || !strings.Contains(r.cause.Error(), c.says) || r.memory.Used() != 0 || r.doneWithClient() {
				t.Fatalf("%q: got %v: %v, with %d bytes held", c.bytes, r.reason, r.cause, r.memory.Used())
			}
			r.brokerSends(heartbeatReply(1, 0))
			r.expectClientGot(heartbeatReply(1, 0))
			if !r.doneWithClient() || !r.doneWithBroker() {
				t.Fatalf("%q: the connection goes on", c.bytes)
			}
		}
	}
}

func TestABadReplyEndsTheConnectionAfterTheEarlierOnes(t *testing.T) {
	for says, reply := range map[string][]byte{
		"correlation id 9, and 2 was due": produceReply(9),
		"the broker speaks TLS":           []byte("\x15\x03\x03\x00\x02"),
		"over the limit":                  []byte("\x7f\x00\x00\x00"),
		"decoding a Produce v13 reply":    bareFrame("\x00\x00\x00\x02\x00\x05"),
	} {
		r := newRig(t)
		r.clientSends(heartbeat(1, "g"), produce(2, 1, 10))
		r.brokerSends(slices.Concat(heartbeatReply(1, 0), reply))
		r.expectClientGot(heartbeatReply(1, 0))
		if r.cause == nil || !strings.Contains(r.cause.Error(), says) || !r.doneWithClient() {
			t.Errorf("got %v, want %q", r.cause, says)
		}
	}
}

func TestDrainingAnswersWhatIsInFlightAndForwardsOnlyWhatNobodyWouldRetry(t *testing.T) {
	r, begun := newRig(t), produce(1, -1, 50_000)
	r.clientSends(begun[:10_000])
	r.drain()
	r.clientSends(begun[10_000:], heartbeat(2, "g"), produce(3, 0, 10), produce(4, -1, 10), produce(5, 0, 10))
	r.expectBrokerGot(begun, produce(3, 0, 10))
	if r.doneWithClient() {
		t.Error("a reply is still owed")
	}
	r.brokerSends(produceReply(1))
	r.expectClientGot(produceReply(1))
	if !r.doneWithClient() {
		t.Error("the connection goes on")
	}
}

func TestPassThroughAllocatesNothing(t *testing.T) {
	r := newRig(t, on(kmsg.Produce, Early, func(*Conn, *Request) Verdict { return Forward }))
	requests := slices.Concat(produce(1, -1, 200), produce(2, -1, 1<<20), fetch(3), fetch(4))
	replies := slices.Concat(produceReply(1), produceReply(2), replyFrame(3, fetchResponse(200)), replyFrame(4, fetchResponse(1<<20)))
	relayed := 0
	relay := func(s *stream, input []byte) {
		for len(input) > 0 {
			n := min(len(input), socket.ReadBytes)
			s.receive(input[:n])
			relayed += len(s.out.Front())
			s.out.Sent(len(s.out.Front()))
			input = input[n:]
		}
	}
	allocations := testing.AllocsPerRun(9, func() {
		relay(&r.requests.stream, requests)
		relay(&r.replies.stream, replies)
	})
	if want := 10 * (len(requests) + len(replies)); allocations != 0 || relayed != want {
		t.Errorf("%v allocations, and %d of %d bytes left in one piece for each read", allocations, relayed, want)
	}
}

func FuzzConn(f *testing.F) {
	f.Add(slices.Concat(produce(1, 1, 2000), fetch(2), heartbeat(3, "local")), slices.Concat(produceReply(1), replyFrame(2, fetchResponse(9))), uint64(1))
	f.Add(slices.Concat(handshake(0, "PLAIN"), bareFrame("\x00u\x00p")), slices.Concat(handshakeReply(0, 0), bareFrame("")), uint64(2))
	f.Add(requestFrame(1, &kmsg.MetadataRequest{Version: 12}),
		replyFrame(1, &kmsg.MetadataResponse{Version: 12, Brokers: []kmsg.MetadataResponseBroker{{Host: "h"}}}), uint64(3))
	f.Fuzz(func(t *testing.T, fromClient, fromBroker []byte, seed uint64) {
		random, r := kmsgtest.Random(seed), newRig(t, answering())
		r.clientSends(kmsgtest.Split(random, fromClient)...)
		r.brokerSends(kmsgtest.Split(random, fromBroker)...)
		if r.reason == reasonPanic {
			t.Fatal(r.cause)
		}
		if r.memory.Used() > int64(2*growthFactor*(len(fromClient)+len(fromBroker))) {
			t.Fatalf("%d bytes are held for %d received", r.memory.Used(), len(fromClient)+len(fromBroker))
		}
		// Whatever comes, the broker gets only the client's own frames, in order.
		for rest, forwarded := fromClient, r.toBroker; len(forwarded) > 0; {
			size, err := wire.FrameSize(rest, r.shared.maxFrame)
			must(t, err)
			frame := rest[:min(size, len(rest))]
			forwarded, _ = bytes.CutPrefix(forwarded, frame)
			rest = rest[len(frame):]
		}
	})
}
