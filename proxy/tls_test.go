package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// dribbling hands its writes to the network a few bytes at a time.
type dribbling struct{ net.Conn }

func (d dribbling) Write(b []byte) (int, error) {
	for piece := range slices.Chunk(b, 7) {
		if _, err := d.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}

func TestTLSRecordsMayArriveInPiecesAndBehindAProxyHeader(t *testing.T) {
	s := newStage(t, true, Config{ProxyProtocolFrom: fromLoopback()})
	raw := connect(t, s.Addr())
	raw.send(proxyHeader("127.0.0.7"))
	config := s.clientTLS.Clone()
	config.ServerName = "localhost"
	client := peer{tls.Client(dribbling{raw}, config), t}
	client.send(produce(1, 1, 40_000))
	s.broker.accept().expect(produce(1, 1, 40_000))
}

func TestAMismatchOfTLSIsNamedOnEitherSide(t *testing.T) {
	settings := selfSigned(t, "mismatch")
	settings.ServerName = "localhost"
	upstreamTLS := func() *tls.Config { return settings }

	secure := newStage(t, true, Config{})
	connect(t, secure.Addr()).send(heartbeat(1, "g"))
	secure.expectClose(t, reasonWrongProtocol, "the client speaks plain text, and this port needs TLS")

	plain := newStage(t, false, Config{})
	client := tls.Client(connect(t, plain.Addr()), settings)
	if client.HandshakeContext(deadline(t)) == nil {
		t.Error("a plain port shook hands")
	}
	must(t, client.Close())
	plain.expectClose(t, reasonWrongProtocol, "the client speaks TLS, and this port is plain")

	// Like Kafka, this one hangs up on what it takes for an oversized frame.
	rude := answerWith(t, "")
	startServer(t, Config{Upstream: []string{rude}, UpstreamTLS: upstreamTLS}).expectLog(t, "not reachable", "seems to be plain; remove upstream.tls")

	alerting := answerWith(t, "\x15\x03\x03\x00\x02\x02\x50")
	startServer(t, Config{Upstream: []string{alerting}}).expectLog(t, "not reachable", "the broker speaks TLS")

	stranger := startPuppet(t, selfSigned(t, "stranger"))
	startServer(t, Config{Upstream: []string{stranger.address}, UpstreamTLS: upstreamTLS}).expectLog(t, "not reachable", "unknown authority")
}

// answerWith listens, and gives every connection one answer to its first bytes.
func answerWith(t *testing.T, answer string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 1<<16))
			_, _ = io.WriteString(conn, answer)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestMutualTLSNamesTheClientAndKeepsOthersOut(t *testing.T) {
	trusted := selfSigned(t, "writer")
	trusted.ClientAuth, trusted.ServerName = tls.RequireAndVerifyClientCert, "localhost"
	server := startServer(t, Config{Upstream: []string{unusedAddress(t)}, TLS: trusted, Interceptors: []Interceptor{identifying()}})
	if principal, _ := (peer{tls.Client(connect(t, server.Addr()), trusted), t}).whoAmI(); principal != "User:CN=writer" {
		t.Errorf("the principal is %s", principal)
	}
	nameless := trusted.Clone()
	nameless.Certificates = nil
	if _, err := io.ReadAll(tls.Client(connect(t, server.Addr()), nameless)); err == nil {
		t.Error("a client with no certificate was let in")
	}
	server.expectClose(t, reasonTLSHandshake, "didn't provide a certificate")
}

// Behind a load balancer, a client may learn of a broker from one proxy and then
// ask another, which has no credentials and has seen no list of brokers.
func TestOnePortServesEveryBrokerEvenOnAProxyThatHasYetToLearnThem(t *testing.T) {
	settings := selfSigned(t, "sni")
	cluster, login := securedCluster(t, kfake.TLS(settings))
	config := Config{
		Upstream: cluster.ListenAddrs()[:1], UpstreamTLS: func() *tls.Config { return settings },
		TLS: settings, BrokerHost: "B{id}.kafka.localhost",
	}
	informed, ignorant := startServer(t, config), startServer(t, config)
	for partition := range int32(3) {
		must(t, cluster.MoveTopicPartition("t", partition, partition))
	}
	var dials dialRecorder
	balancer := kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		named := settings.Clone()
		named.ServerName, _, _ = net.SplitHostPort(address)
		// Each proxy advertises its own port, and either may be asked for metadata.
		_, port, _ := net.SplitHostPort(address)
		if !strings.HasSuffix(informed.Addr(), ":"+port) && !strings.HasSuffix(ignorant.Addr(), ":"+port) {
			t.Errorf("a client was sent to %s", address)
		}
		if address != informed.Addr() {
			address = ignorant.Addr()
		}
		conn, err := dials.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return tls.Client(conn, named), nil
	})
	produceRange(t, newClient(t, informed.Addr(), login, balancer), 0, 300)
	expectRange(t, informed.Addr(), 300, login, balancer)
	if brokers := ignorant.Brokers(); len(brokers) != 3 {
		t.Errorf("the second proxy knows %v", brokers)
	}
}
