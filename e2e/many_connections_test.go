//go:build kafka

package e2e

import (
	"encoding/binary"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// openMany opens connections, and has each one do something first.
func openMany(t *testing.T, address string, size int, first func(net.Conn) error) []net.Conn {
	t.Helper()
	conns := make([]net.Conn, size)
	t.Cleanup(func() { closeAll(conns) })
	var group errgroup.Group
	group.SetLimit(32)
	for i := range conns {
		group.Go(func() (err error) {
			if conns[i], err = new(net.Dialer).DialContext(t.Context(), "tcp", address); err != nil {
				return err
			}
			_ = conns[i].SetDeadline(time.Now().Add(5 * client.Patience))
			return first(conns[i])
		})
	}
	harness.Must(t, group.Wait())
	return conns
}

func closeAll(conns []net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func staySilent(net.Conn) error { return nil }

func askVersions(conn net.Conn) error {
	if _, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 1)); err != nil {
		return err
	}
	var size int32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	_, err := io.CopyN(io.Discard, conn, int64(size))
	return err
}

// joinFrame is a request that an exclusive subscription makes the proxy buffer whole.
func joinFrame(size int) []byte {
	request := &kmsg.JoinGroupRequest{Version: 5, Protocols: []kmsg.JoinGroupRequestProtocol{{Metadata: make([]byte, size)}}}
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
}

// It runs alone, and needs 20,000 file descriptors. A connection that has made a
// request takes two, so the rest stay silent.
func TestAnHonestClientIsServedAmongIdleAndDribblingConnections(t *testing.T) {
	const spoken, silent, dribblers, hogs, memoryCap = 8000, 2000, 1000, 100, 256 << 20
	s := suite.Alone(t)
	p := s.StartProxy(`{limits: {max_buffered_bytes: 67108864, frame_timeout: 10m}, subscriptions: [{group: g-$ID, type: exclusive}]}`)
	topic, honest := s.Topic("honest", 3), suite.Client(t, client.Java)
	producer := honest.Producer(t, client.ProducerConfig{Conn: p.Conn(), Delivery: client.Idempotent})
	consumer := honest.Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Group: s.Name("g"), Topics: []string{topic}})
	var sent []client.Record
	var peak int64
	serveHonestClient := func() {
		records := numberedRecords(topic, 3, int64(len(sent)/3), 100)
		producer.MustSend(records...)
		sent = append(sent, records...)
		expectSameRecords(t, sent, consumer.AwaitRecords(len(sent)))
		peak = max(peak, p.RSS())
	}
	serveHonestClient()
	atRest := p.RSS()

	idle := append(openMany(t, p.Addr, spoken, askVersions), openMany(t, p.Addr, silent, staySilent)...)
	serveHonestClient()
	t.Logf("resident memory: %d MiB at rest, %d MiB with %d idle connections", atRest>>20, p.RSS()>>20, len(idle))

	dribbling, frame := openMany(t, p.Addr, dribblers, staySilent), joinFrame(30<<10)
	for piece := 0; piece < len(frame)/2; piece += 3000 {
		for _, conn := range dribbling {
			_, err := conn.Write(frame[piece : piece+3000])
			harness.Must(t, err)
		}
		serveHonestClient()
	}

	large := joinFrame(8 << 20)
	openMany(t, p.Addr, hogs, func(conn net.Conn) error {
		_, _ = conn.Write(large[:len(large)/2]) // most are cut off
		return nil
	})
	serveHonestClient()
	t.Logf("resident memory: at most %d MiB", peak>>20)
	if peak > memoryCap {
		t.Errorf("the proxy grew to %d MiB", peak>>20)
	}
	if shed := p.Metric("penstock_connections_closed_total", `reason="max_buffered_bytes"`); shed < hogs*0.9 || shed > hogs {
		t.Errorf("%v connections were closed to keep the buffer limit, and %d sent large frames", shed, hogs)
	}
	if open := p.Metric("penstock_connections"); open < spoken+silent+dribblers {
		t.Errorf("only %v connections are open", open)
	}
	closeAll(append(idle, dribbling...))
	s.Until("the connections to be gone", func() bool { return p.Metric("penstock_connections") < 50 })
}

func TestRunningOutOfDescriptorsDoesNotStopTheProxy(t *testing.T) {
	s := suite.Begin(t)
	p := s.NewProxy()
	p.Configure("")
	limited := exec.Command("sh", append([]string{"-c", `ulimit -n 64 && exec "$@"`, "sh"}, s.Command(p.Args...).Args...)...)
	process := s.Spawn(limited)
	logged := func(text string) func() bool {
		return func() bool { return strings.Contains(process.Stderr.String(), text) }
	}
	s.Until("the proxy to reach the cluster", logged("the cluster is reachable"))
	topic, franz := s.Topic("descriptors", 3), suite.Client(t, client.FranzGo)
	sent := numberedRecords(topic, 3, 0, 3)
	producer := franz.Producer(t, client.ProducerConfig{Conn: p.Conn()})
	producer.MustSend(sent[0], sent[3], sent[6])

	// The proxy may reset some of these before the dial has returned.
	var conns []net.Conn
	defer func() { closeAll(conns) }()
	for range 200 {
		conn, _ := new(net.Dialer).DialContext(t.Context(), "tcp", p.Addr)
		conns = append(conns, conn)
	}
	s.Until("the proxy to say what it lacks", logged("too many open files"))
	producer.MustSend(sent[1], sent[4], sent[7])

	closeAll(conns)
	franz.Producer(t, client.ProducerConfig{Conn: p.Conn()}).MustSend(sent[2], sent[5], sent[8])
	expectSameRecords(t, sent, s.ReadAll(topic, client.ReadUncommitted))
}
