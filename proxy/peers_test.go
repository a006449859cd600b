package proxy

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// peer is a test's end of a connection, plain or TLS.
type peer struct {
	net.Conn
	t testing.TB
}

func newPeer(t testing.TB, conn net.Conn) peer {
	_ = conn.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { _ = conn.Close() })
	return peer{conn, t}
}

func connect(t testing.TB, address string) peer {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(deadline(t), "tcp", address)
	must(t, err)
	return newPeer(t, conn)
}

func (p peer) send(frames ...[]byte) {
	p.t.Helper()
	_, err := p.Write(slices.Concat(frames...))
	must(p.t, err)
}

func (p peer) expect(frames ...[]byte) {
	p.t.Helper()
	got := make([]byte, len(slices.Concat(frames...)))
	_, err := io.ReadFull(p, got)
	must(p.t, err)
	expectBytes(p.t, "the peer", got, frames)
}

// expectEnd wants a clean close, with nothing more before it.
func (p peer) expectEnd() {
	p.t.Helper()
	rest, err := io.ReadAll(p)
	must(p.t, err)
	expectBytes(p.t, "the peer", rest, nil)
}

func (p peer) closeWrite() {
	p.t.Helper()
	must(p.t, p.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

func (p peer) readFrame() ([]byte, error) {
	frame := make([]byte, wire.SizeBytes)
	if _, err := io.ReadFull(p, frame); err != nil {
		return nil, err
	}
	size, err := wire.FrameSize(frame, 1<<30)
	if err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, size-wire.SizeBytes)...)
	_, err = io.ReadFull(p, frame[wire.SizeBytes:])
	return frame, err
}

// puppetBroker answers the proxy's own questions, and hands every forwarded
// connection to the test, to be played by hand.
type puppetBroker struct {
	t         testing.TB
	address   string
	forwarded chan peer
}

// replayed is a connection whose first bytes have been looked at.
type replayed struct {
	net.Conn
	input io.Reader
}

func (r replayed) Read(b []byte) (int, error) { return r.input.Read(b) }

func (r replayed) CloseWrite() error { return r.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func startPuppet(t testing.TB, config *tls.Config) *puppetBroker {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	b := &puppetBroker{t: t, address: listener.Addr().String(), forwarded: make(chan peer, 64)}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { b.sort(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return b
}

func (b *puppetBroker) sort(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(patience))
	start := make([]byte, 12) // up to the end of the correlation id
	if _, err := io.ReadFull(conn, start); err != nil {
		_ = conn.Close()
		return
	}
	p := peer{replayed{conn, io.MultiReader(bytes.NewReader(start), conn)}, b.t}
	probing := string(start[wire.SizeBytes:]) == "\x00\x12\x00\x00\x00\x00\x00\x00" // ApiVersions v0, with id 0
	if !probing && !bytes.HasSuffix(start, []byte{0xff, 0xff, 0xff, 0xff}) {
		b.forwarded <- p
		return
	}
	for frame, err := p.readFrame(); err == nil; frame, err = p.readFrame() {
		header, _, _ := wire.ParseRequestHeader(frame[wire.SizeBytes:])
		if header.Key == kmsg.SASLHandshake { // a login for a client
			b.forwarded <- peer{replayed{conn, io.MultiReader(bytes.NewReader(frame), conn)}, b.t}
			return
		}
		reply := header.Key.Response()
		reply.SetVersion(header.Version)
		_, _ = p.Write(replyFrame(header.CorrelationID, reply))
	}
	_ = conn.Close()
}

func (b *puppetBroker) accept() peer {
	b.t.Helper()
	select {
	case p := <-b.forwarded:
		return newPeer(b.t, p.Conn)
	case <-time.After(patience):
		b.t.Fatal("no connection was forwarded")
		return peer{}
	}
}

// stage is a proxy between a test's clients and its puppet broker.
type stage struct {
	testServer
	t         *testing.T
	broker    *puppetBroker
	clientTLS *tls.Config
}

func newStage(t *testing.T, secure bool, config Config) stage {
	s := stage{t: t}
	if secure {
		s.clientTLS = selfSigned(t, "stage")
		config.TLS, config.UpstreamTLS = s.clientTLS, func() *tls.Config { return s.clientTLS }
	}
	s.broker = startPuppet(t, s.clientTLS)
	config.Upstream = []string{s.broker.address}
	s.testServer = startServer(t, config)
	return s
}

// plainAndTLS runs a scenario on each kind of socket.
func plainAndTLS(t *testing.T, config Config, scenario func(*testing.T, stage)) {
	t.Parallel()
	for name, secure := range map[string]bool{"plain": false, "tls": true} {
		t.Run(name, func(t *testing.T) { scenario(t, newStage(t, secure, config)) })
	}
}

func (s stage) connect() peer {
	s.t.Helper()
	p := connect(s.t, s.Addr())
	if s.clientTLS != nil {
		config := s.clientTLS.Clone()
		config.ServerName = "localhost"
		p.Conn = tls.Client(p.Conn, config)
	}
	return p
}

// pair returns the two ends of a connection that has served one request.
func (s stage) pair() (client, broker peer) {
	s.t.Helper()
	client = s.connect()
	client.send(heartbeat(0, "g"))
	broker = s.broker.accept()
	broker.expect(heartbeat(0, "g"))
	broker.send(heartbeatReply(0, 0))
	client.expect(heartbeatReply(0, 0))
	return client, broker
}

func expectRelaying(client, broker peer) {
	client.t.Helper()
	client.send(heartbeat(7, "g"))
	broker.expect(heartbeat(7, "g"))
	broker.send(heartbeatReply(7, 0))
	client.expect(heartbeatReply(7, 0))
}

// inBackground runs a blocking write beside the test. The result waits for it.
func inBackground(t testing.TB, work func() error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return func() {
		t.Helper()
		must(t, <-done)
	}
}

func (p peer) sendThenClose(b []byte) error {
	_, err := p.Write(b)
	return errors.Join(err, p.Close())
}

// selfSigned returns settings that present, and trust, one new certificate.
func selfSigned(t testing.TB, name string) *tls.Config {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{"localhost", "*.kafka.localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(leaf)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, RootCAs: pool, ClientCAs: pool}
}

// identifying answers a DescribeGroups with what the proxy knows of the client.
func identifying() *script {
	return on(kmsg.DescribeGroups, Whole, func(c *Conn, r *Request) Verdict {
		return r.Answer(&kmsg.DescribeGroupsResponse{Groups: []kmsg.DescribeGroupsResponseGroup{
			{Group: c.Principal(), State: c.RemoteAddr().String()},
		}})
	})
}

func (p peer) whoAmI(before ...[]byte) (principal, address string) {
	p.t.Helper()
	request := new(kmsg.DescribeGroupsRequest)
	p.send(append(before, requestFrame(1, request))...)
	frame, err := p.readFrame()
	must(p.t, err)
	group := decodeReply(p.t, frame, request).(*kmsg.DescribeGroupsResponse).Groups[0]
	return group.Group, group.State
}
