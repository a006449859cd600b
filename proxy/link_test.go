package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/socket"
)

// More than the kernel's buffers on both sides can hide.
const floodFrames, floodFrameBytes = 48, 1 << 20

func (s stage) awaitPause(cause int) {
	s.t.Helper()
	eventually(s.t, "reading pauses", func() bool {
		return s.metrics.sum(func(t *traffic) uint64 { return t.pauses[cause].Load() }) > 0
	})
}

func (s stage) expectLittleHeld() {
	s.t.Helper()
	if held := s.budget.Used(); held > 4*socket.ReadBytes {
		s.t.Fatalf("%d bytes are held", held)
	}
}

func TestAllThatAClientSentBeforeClosingReachesASlowBroker(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, s stage) {
		client, broker := s.pair()
		frame := produce(1, 0, floodFrameBytes)
		sent := inBackground(t, func() error { return client.sendThenClose(bytes.Repeat(frame, floodFrames)) })
		s.awaitPause(pausedByBroker)
		for range floodFrames {
			s.expectLittleHeld()
			broker.expect(frame)
		}
		sent()
		broker.expectEnd()
		must(t, broker.Close())
		s.expectOpen(t, 0)
	})
}

func TestAllThatABrokerSentBeforeClosingReachesASlowClient(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, s stage) {
		client, broker := s.pair()
		requests, reply := bytes.Repeat(fetch(1), floodFrames+1), replyFrame(1, fetchResponse(floodFrameBytes))
		client.send(requests)
		broker.expect(requests)
		sent := inBackground(t, func() error { return broker.sendThenClose(bytes.Repeat(reply, floodFrames)) })
		s.awaitPause(pausedByClient)
		for range floodFrames {
			s.expectLittleHeld()
			client.expect(reply)
		}
		sent()
		client.expectEnd()
		must(t, client.Close())
		s.expectClose(t, reasonBrokerClosed, "")
		s.expectOpen(t, 0)
	})
}

// Closing the socket would have the client's next request reset the connection.
func TestAReplyThatIsStillInTheKernelSurvivesASlowClientsNextRequest(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Loops: 1, Limits: Limits{LingerTimeout: patience}})
	client, broker := s.pair()
	must(t, client.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	reply := replyFrame(1, fetchResponse(400_000))
	client.send(fetch(1))
	broker.expect(fetch(1))
	must(t, broker.sendThenClose(reply))
	for range 2 { // each is let go after closeTimeout
		clock, itsBroker := s.pair()
		must(t, itsBroker.Close())
		s.expectClose(t, reasonBrokerClosed, clock.LocalAddr().String())
	}
	client.send(fetch(2))
	client.expect(reply)
	client.expectEnd()
}

func TestAClientThatHalfClosesStillGetsItsReplies(t *testing.T) {
	handler := answering()
	plainAndTLS(t, Config{Interceptors: []Interceptor{handler}}, func(t *testing.T, s stage) {
		closedBefore := handler.closed.Load()
		client, unfinished := s.connect(), produce(3, 1, 50_000)[:20_000]
		client.send(heartbeat(1, "g"), heartbeat(2, "local"), unfinished)
		client.closeWrite()
		broker := s.broker.accept()
		broker.expect(heartbeat(1, "g"), unfinished)
		if handler.closed.Load() != closedBefore {
			t.Error("the handler was closed with a request in flight")
		}
		broker.send(heartbeatReply(1, 0))
		client.expect(heartbeatReply(1, 0), heartbeatReply(2, 99))
		client.expectEnd()
		broker.expectEnd()
		must(t, broker.Close())
		s.expectOpen(t, 0)
		if closes := handler.closed.Load() - closedBefore; closes != 1 {
			t.Errorf("the handler was closed %d times", closes)
		}
	})
}

func TestRequestsParkedWhenAClientResetsAreStillForwarded(t *testing.T) {
	parked, released := make(chan *Conn, 1), false
	s := newStage(t, false, Config{Interceptors: []Interceptor{on(kmsg.Produce, Whole, func(c *Conn, _ *Request) Verdict {
		if released {
			return Forward
		}
		parked <- c
		return Park
	})}})
	client, broker := s.pair()
	client.send(produce(1, 1, 10), produce(2, 0, 10))
	conn := <-parked
	(&socket.Conn{Conn: client.Conn}).Reset()
	eventually(t, "the hang-up shows while the frame is parked", conn.ClientHungUp)
	conn.Resume(func() { released = true })
	broker.expect(produce(1, 1, 10), produce(2, 0, 10))
	broker.send(produceReply(1))
	broker.expectEnd()
}

func TestABadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	panicking := on(kmsg.Produce, Early, func(*Conn, *Request) Verdict { panic("boom") })
	plainAndTLS(t, Config{Loops: 1, Interceptors: []Interceptor{panicking}}, func(t *testing.T, s stage) {
		bystander, itsBroker := s.pair()
		for reason, frame := range map[closeReason][]byte{
			reasonOversized: {0x06, 0x40, 0, 1}, reasonMalformed: {0x80, 0, 0, 0}, reasonPanic: produce(1, 1, 10),
		} {
			client, broker := s.pair()
			client.send(heartbeat(1, "g"), frame, bytes.Repeat([]byte{1}, 1<<20))
			broker.expect(heartbeat(1, "g"))
			broker.send(heartbeatReply(1, 0))
			client.expect(heartbeatReply(1, 0))
			client.expectEnd()
			broker.expectEnd()
			must(t, errors.Join(client.Close(), broker.Close()))
			s.expectClose(t, reason, client.LocalAddr().String())
			expectRelaying(bystander, itsBroker)
		}
	})
}

func TestShutdownLetsRepliesInFlightFinish(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, s stage) {
		idle, _ := s.pair()
		client, broker := s.pair()
		client.send(produce(1, -1, 10))
		broker.expect(produce(1, -1, 10))
		stopped := inBackground(t, func() error { return s.Shutdown(deadline(t)) })
		idle.expectEnd()
		if _, err := new(net.Dialer).DialContext(deadline(t), "tcp", s.Addr()); s.Ready() == nil || err == nil {
			t.Error("the server still takes clients")
		}
		broker.send(produceReply(1))
		client.expect(produceReply(1))
		client.expectEnd()
		client.send(produce(2, 0, 10)) // it has not noticed yet
		broker.expect(produce(2, 0, 10))
		stopped()
	})
}

func TestShutdownGivesUpAtItsDeadline(t *testing.T) {
	s := newStage(t, false, Config{})
	client, broker := s.pair()
	client.send(fetch(1))
	broker.expect(fetch(1))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := s.Shutdown(ctx); err == nil || err.Error() != "1 connections had not finished: context deadline exceeded" {
		t.Errorf("got %v", err)
	}
	client.expectEnd()
}

func unusedAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

func TestAnUnreachableBrokerShowsAsAReset(t *testing.T) {
	server := startServer(t, Config{Upstream: []string{unusedAddress(t), unusedAddress(t)}})
	for _, opening := range [][]byte{heartbeat(1, "g"), produce(1, 1, 50_000)[:2000]} {
		client := connect(t, server.Addr())
		client.send(opening)
		if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("after %d bytes: got %v", len(opening), err)
		}
	}
	server.expectClose(t, reasonBrokerUnreachable, "connection refused")
	if server.Ready() == nil {
		t.Error("the server says that it is ready")
	}
}

func TestDeadBootstrapAddressesAreSkipped(t *testing.T) {
	broker := startPuppet(t, nil)
	s := stage{t: t, broker: broker}
	s.testServer = startServer(t, Config{Upstream: slices.Concat([]string{unusedAddress(t), broker.address, unusedAddress(t)})})
	for range 4 {
		s.pair()
	}
}
