package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"penstock/proxy/internal/brokers"
	"penstock/proxy/internal/socket"
)

// freezer stands before a broker. While it is frozen, new connections are accepted and go no further.
type freezer struct {
	address string
	frozen  atomic.Bool

	held, ended atomic.Int64 // connections
}

func startFreezer(t *testing.T, broker string) *freezer {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	f := &freezer{address: listener.Addr().String()}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer f.ended.Add(1)
				defer conn.Close()
				if f.frozen.Load() {
					f.held.Add(1)
					_, _ = io.Copy(io.Discard, conn)
				} else if far, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker); err == nil {
					defer far.Close()
					serving.Go(func() { _, _ = io.Copy(conn, far) })
					_, _ = io.Copy(far, conn)
				}
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return f
}

// droppable is a proxy whose broker 1 a test can freeze, and take off the cluster's list.
type droppable struct {
	testServer
	*freezer
	broker  *puppetBroker
	front   string
	dropped atomic.Bool
}

func startDroppable(t *testing.T, secure *tls.Config) *droppable {
	t.Parallel()
	seed, d := startPuppet(t, secure), &droppable{broker: startPuppet(t, secure)}
	d.freezer = startFreezer(t, d.broker.address)
	config := Config{Upstream: []string{seed.address}, Discover: func(context.Context) (map[int32]string, error) {
		if d.dropped.Load() {
			return map[int32]string{0: seed.address}, nil
		}
		return map[int32]string{0: seed.address, 1: d.address}, nil
	}}
	if secure != nil {
		config.UpstreamTLS = func() *tls.Config { return secure }
	}
	d.testServer = startServer(t, config)
	port, err := d.brokers.Learn(1, d.address)
	must(t, err)
	d.front = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	return d
}

// awaitingReply returns the two ends of a connection to broker 1, which has read a request and not answered it.
func (d *droppable) awaitingReply(t *testing.T) (client, broker peer) {
	client = connect(t, d.front)
	client.send(heartbeat(1, "g"))
	broker = d.broker.accept()
	broker.expect(heartbeat(1, "g"))
	return client, broker
}

func (d *droppable) drop() {
	d.dropped.Store(true)
	d.discovery.Soon.Send()
}

func TestABrokerThatIsDroppedAndSilentLooksDeadUntilItAnswers(t *testing.T) {
	d := startDroppable(t, nil)
	waiting, _ := d.awaitingReply(t)
	idle, idleBroker := d.awaitingReply(t)
	idleBroker.send(heartbeatReply(1, 0))
	idle.expect(heartbeatReply(1, 0))

	d.frozen.Store(true)
	d.drop()
	if _, err := waiting.readFrame(); err == nil || !socket.IsHangUp(err) {
		t.Fatalf("the client that waited for a reply got %v", err)
	}
	d.expectClose(t, reasonBrokerUnreachable, brokers.ErrSilent.Error())
	eventually(t, "the port to refuse", func() bool { return portRefuses(t, d.front) })

	d.frozen.Store(false)
	eventually(t, "the broker's port to open", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", d.front)
		return err == nil && conn.Close() == nil && !d.brokers.IsSilent(1)
	})
	expectRelaying(idle, idleBroker)
	d.awaitingReply(t)
}

func TestAClientDoesNotWaitOutAHandshakeWithABrokerThatIsDroppedAndSilent(t *testing.T) {
	d := startDroppable(t, selfSigned(t, "broker"))
	d.frozen.Store(true)
	client := connect(t, d.front)
	client.send(heartbeat(1, "g"))
	eventually(t, "the handshake to begin", func() bool { return d.held.Load() > 0 })
	d.drop()
	if _, err := client.readFrame(); err == nil || !socket.IsHangUp(err) {
		t.Fatalf("the client got %v", err)
	}
	d.expectClose(t, reasonBrokerUnreachable, brokers.ErrSilent.Error())
}

func TestABrokerThatIsMissingFromAListButAnswersKeepsItsClients(t *testing.T) {
	d := startDroppable(t, nil)
	client, broker := d.awaitingReply(t)
	before := d.ended.Load()
	d.drop()
	eventually(t, "the broker to be asked twice", func() bool { return d.ended.Load() >= before+2 })
	broker.send(heartbeatReply(1, 0))
	client.expect(heartbeatReply(1, 0))
}

// portRefuses sends a request if it can, and waits until the proxy has tried the broker.
func portRefuses(t *testing.T, address string) bool {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err == nil {
		defer conn.Close()
		_, _ = conn.Write(heartbeat(1, "g"))
		_, _ = io.Copy(io.Discard, conn)
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
