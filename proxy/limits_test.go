package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const brief = 200 * time.Millisecond

func expectTurnedAway(t *testing.T, address string, opening []byte) {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(deadline(t), "tcp", address)
	if err == nil {
		if _, err = newPeer(t, conn).Write(opening); err == nil {
			_, err = io.ReadAll(conn)
		}
	}
	if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("got %v, want a reset", err)
	}
}

func TestConnectionsAreLimitedInAll(t *testing.T) {
	s := newStage(t, false, Config{Limits: Limits{MaxConnections: 2}})
	s.pair()
	client, broker := s.pair()
	expectTurnedAway(t, s.Addr(), nil)
	s.expectClose(t, reasonTooManyConnections, "limits.max_connections")
	must(t, errors.Join(client.Close(), broker.Close()))
	s.expectOpen(t, 1)
	s.pair()
}

func proxyHeader(source string) []byte {
	return []byte("PROXY TCP4 " + source + " 127.0.0.1 4000 9092\r\n")
}

func fromLoopback() []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")} }

func TestConnectionsAreLimitedByTheAddressThatALoadBalancerGives(t *testing.T) {
	s := newStage(t, false, Config{
		Limits: Limits{MaxConnectionsPerAddress: 1}, ProxyProtocolFrom: fromLoopback(), Interceptors: []Interceptor{identifying()},
	})
	for _, source := range []string{"127.0.0.7", "127.0.0.8"} {
		if _, address := s.connect().whoAmI(proxyHeader(source)); address != source+":4000" {
			t.Errorf("the client is taken for %s", address)
		}
	}
	expectTurnedAway(t, s.Addr(), proxyHeader("127.0.0.7"))
	s.expectClose(t, reasonTooManyFromAddress, "127.0.0.7")
}

func TestAProxyHeaderIsRequiredOfListedAddressesAndRefusedOfOthers(t *testing.T) {
	listed := newStage(t, false, Config{ProxyProtocolFrom: fromLoopback()})
	expectTurnedAway(t, listed.Addr(), heartbeat(1, "g"))
	listed.expectClose(t, reasonProxyHeader, "no valid PROXY header")

	plainAndTLS(t, Config{ProxyProtocolFrom: []netip.Prefix{netip.MustParsePrefix("127.0.0.9/32")}}, func(t *testing.T, s stage) {
		connect(t, s.Addr()).send(proxyHeader("127.0.0.7"))
		s.expectClose(t, reasonWrongProtocol, "not listed in proxy_protocol.from")
	})
}

func TestIdleConnectionsEndButNotThoseThatAwaitAReply(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Limits: Limits{IdleTimeout: 5 * brief}})
	waiting := s.connect()
	waiting.send(fetch(1))
	broker := s.broker.accept()
	s.connect().expectEnd() // by which time the first has been silent for longer
	s.expectClose(t, reasonIdle, "limits.idle_timeout")
	broker.send(replyFrame(1, fetchResponse(9)))
	waiting.expect(replyFrame(1, fetchResponse(9)))
}

func TestAFrameMustBeFinishedInTimeHoweverItDribbles(t *testing.T) {
	plainAndTLS(t, Config{Limits: Limits{FrameTimeout: brief}}, func(t *testing.T, s stage) {
		client, frame := s.connect(), produce(1, 1, 1<<20)
		eventually(t, "the dribbler is cut off", func() bool {
			_, err := client.Write(frame[:1])
			frame = frame[1:]
			return err != nil
		})
		s.expectClose(t, reasonFrameTimeout, "limits.frame_timeout")
	})
}

func TestTimeBehindAStalledBrokerDoesNotCountAgainstAFrame(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Limits: Limits{FrameTimeout: 10 * brief}})
	client, broker := s.pair()
	frame := produce(1, 0, 64<<20)
	sent := inBackground(t, func() error { return client.sendThenClose(frame) })
	s.awaitPause(pausedByBroker)
	clock := s.connect()
	clock.send(frame[:2])
	clock.expectEnd()
	broker.expect(frame)
	sent()
}

func TestAuthenticationMustBeFinishedInTime(t *testing.T) {
	t.Parallel()
	secure := newStage(t, true, Config{Limits: Limits{AuthTimeout: brief}})
	expectTurnedAway(t, secure.Addr(), nil)
	secure.expectClose(t, reasonAuthTimeout, "")

	// The puppet would list its brokers to anyone, which says that SASL is not needed.
	withIdentity := func(context.Context) (map[int32]string, error) { return nil, nil }
	s := newStage(t, false, Config{Limits: Limits{AuthTimeout: brief}, Discover: withIdentity})
	client := s.connect()
	client.send(handshake(1, "PLAIN"))
	s.broker.accept().send(handshakeReply(1, 0))
	client.expect(handshakeReply(1, 0))
	client.expectEnd()
	s.expectClose(t, reasonAuthTimeout, "limits.auth_timeout")
	s.connect().expectEnd() // the cluster is now known to need SASL, so silence counts too
}

func TestPastTheBufferLimitTheLargestHolderIsClosed(t *testing.T) {
	buffering := on(kmsg.Produce, Whole, func(*Conn, *Request) Verdict { return Forward })
	s := newStage(t, false, Config{Loops: 2, Limits: Limits{MaxBufferedBytes: 8<<20 + 4096}, Interceptors: []Interceptor{buffering}})
	hog := s.connect()
	hog.send(produce(1, 1, 7<<20)[:6<<20])
	eventually(t, "the hog's frame is held", func() bool { return s.budget.Used() == 8<<20 })
	client, broker := s.pair()
	frame := produce(1, 1, 100_000)
	client.send(frame[:50_000])
	s.expectClose(t, reasonBufferLimit, hog.LocalAddr().String())
	client.send(frame[50_000:])
	broker.expect(frame)
}

func TestAPeerThatNeverClosesIsNotWaitedForForever(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Limits: Limits{LingerTimeout: brief}})
	client, broker := s.pair()
	client.send(fetch(1))
	broker.expect(fetch(1))
	must(t, client.Close())
	s.expectOpen(t, 0)
}

func TestAClientThatLeftUnreadRequestsBehindASilentBrokerIsKeptOnlyForTheLinger(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Limits: Limits{LingerTimeout: 5 * brief}})
	client := s.connect()
	client.send(slices.Repeat(heartbeat(1, "g"), maxExchanges+1))
	s.broker.accept().expect(slices.Repeat(heartbeat(1, "g"), maxExchanges))
	must(t, client.Close())
	s.expectOpen(t, 0)
}

func TestAHeldWriteWithoutAcksOutlastsTheLingerOfAClientThatLeft(t *testing.T) {
	t.Parallel()
	var released atomic.Bool
	parked := make(chan *Conn, 2)
	holding := on(kmsg.Produce, Whole, func(c *Conn, _ *Request) Verdict {
		if released.Load() {
			return Forward
		}
		parked <- c
		return Park
	})
	s := newStage(t, false, Config{Limits: Limits{LingerTimeout: 2 * brief}, Interceptors: []Interceptor{holding}})
	leave := func(acks int16) *Conn {
		client := s.connect()
		client.send(produce(1, acks, 100))
		conn := <-parked
		must(t, client.Close())
		return conn
	}
	withoutAcks := leave(0)
	leave(1)
	s.expectOpen(t, 1)
	released.Store(true)
	withoutAcks.Resume(nil)
	s.broker.accept().expect(produce(1, 0, 100))
}

func TestMetricsCountRequestsBytesAndCloses(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	s := newStage(t, false, Config{Metrics: registry})
	client, broker := s.pair()
	expectRelaying(client, broker)
	must(t, client.Close())
	s.expectOpen(t, 0)
	text, err := testutil.CollectAndFormat(s.metrics, expfmt.TypeTextPlain,
		"penstock_requests_total", "penstock_request_bytes_total", "penstock_reply_bytes_total",
		"penstock_request_duration_seconds", "penstock_connections_closed_total", "penstock_connections")
	must(t, err)
	for _, want := range []string{
		`penstock_requests_total{api="Heartbeat"} 2`, `penstock_request_bytes_total{api="Heartbeat"} 56`,
		`penstock_reply_bytes_total{api="Heartbeat"} 32`, `penstock_request_duration_seconds_count{api="Heartbeat"} 2`,
		`penstock_connections_closed_total{reason="client_closed"} 1`, `penstock_connections 0`,
	} {
		if !slices.Contains(strings.Split(string(text), "\n"), want) {
			t.Errorf("%s is missing from\n%s", want, text)
		}
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("got %v, %v", problems, err)
	}
}

func TestAConnectionToABrokerThatTakesNoBytesEndsWhenIdle(t *testing.T) {
	t.Parallel()
	s := newStage(t, false, Config{Limits: Limits{IdleTimeout: 5 * brief}})
	client, _ := s.pair()
	flooded := make(chan struct{})
	go func() {
		defer close(flooded)
		_, _ = client.Write(slices.Repeat(produce(1, 1, 1<<20), 64)) // It fails when the proxy gives up.
	}()
	s.expectOpen(t, 0)
	<-flooded
}
