package publish_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature/api"
	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/publish"
	"penstock/internal/testkit"
	"penstock/proxy"
)

const topic = "orders"

// rig is a publisher behind a proxy whose one interceptor does as a test says.
type rig struct {
	*publish.Publisher
	t     *testing.T
	kafka *kfake.Cluster
	proxy *proxy.Server

	mu    sync.Mutex
	judge func(r *proxy.Request, conn *proxy.Conn) proxy.Verdict
}

func newRig(t *testing.T, partitions int32, configs map[string]*string) *rig {
	t.Helper()
	t.Parallel()
	g := &rig{t: t, kafka: testkit.Kafka(t)}
	_, err := kadm.NewClient(testkit.Client(t, g.kafka.ListenAddrs())).CreateTopic(testkit.Context(t), partitions, 1, configs, topic)
	g.must(err)
	own, err := kafka.New(kafka.Config{Brokers: g.kafka.ListenAddrs()})
	g.must(err)
	t.Cleanup(own.Close)
	own.Own("test", "orders.sow")
	server, err := proxy.Start(proxy.Config{Listen: "127.0.0.1:0", Upstream: g.kafka.ListenAddrs(), Interceptors: []proxy.Interceptor{g}, Loops: 1})
	g.must(err)
	t.Cleanup(server.Close)
	g.proxy = server
	g.Publisher = publish.New(publish.Deps{
		Cluster: own, Metrics: prometheus.NewRegistry(), Exclusive: func(string) bool { return false },
		Dial: func(address string, caller publish.Caller) (net.Conn, error) {
			return server.Dial(address, proxy.LocalClient{Principal: "Token:" + caller.Token, Address: caller.Address})
		},
	})
	t.Cleanup(func() { _ = g.Shutdown(context.Background()) })
	return g
}

func (g *rig) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *rig) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (g *rig) Open(conn *proxy.Conn) proxy.Handler { return handler{g, conn} }

type handler struct {
	*rig
	conn *proxy.Conn
}

func (h handler) Close() {}

func (h handler) Request(r *proxy.Request) proxy.Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.judge == nil {
		return proxy.Forward
	}
	return h.judge(r, h.conn)
}

// onProduce has judge decide each Produce request from now on, numbered from 0.
func (g *rig) onProduce(judge func(n int, r *proxy.Request, conn *proxy.Conn) proxy.Verdict) {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := -1
	g.judge = func(r *proxy.Request, conn *proxy.Conn) proxy.Verdict {
		n++
		return judge(n, r, conn)
	}
}

func refuse(r *proxy.Request, code int16, message string) proxy.Verdict {
	return gate.RefuseProduce(r, func(string, [16]byte, int32) gate.Refusal { return gate.Refusal{Code: code, Message: message} })
}

// loseReply lets a request reach the broker, and then ends the connection.
func loseReply(r *proxy.Request) proxy.Verdict {
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict { return reply.Close(net.ErrClosed) })
	return proxy.Forward
}

func caller() publish.Caller {
	return publish.Caller{Token: "loader", Address: netip.MustParseAddrPort("127.0.0.9:4000")}
}

// login is Kafka credentials that the brokers do not ask for.
type login struct {
	api.Login
	proxy *proxy.Server
	id    string
}

func (l login) ID() string { return l.id }

func (l login) Connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(proxy.LocalBootstrap), kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) {
		return l.proxy.Dial(address, proxy.LocalClient{Address: caller().Address})
	}))...)
}

func valued(partition int32, values ...string) (records []publish.Record) {
	for _, value := range values {
		records = append(records, publish.Record{Value: []byte(value), Partition: partition})
	}
	return records
}

func (g *rig) write(records ...publish.Record) ([]publish.Result, error) {
	return g.Write(testkit.Context(g.t), caller(), topic, records)
}

// log reads the whole topic from the brokers.
func (g *rig) log() (records []*kgo.Record) {
	g.t.Helper()
	ctx := testkit.Context(g.t)
	reader := testkit.Client(g.t, g.kafka.ListenAddrs(), kgo.ConsumeTopics(topic))
	defer reader.Close()
	ends, err := kadm.NewClient(reader).ListEndOffsets(ctx, topic)
	g.must(err)
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	for len(records) < total {
		fetches := reader.PollFetches(ctx)
		g.must(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// expectLog compares the first letters of the values of a topic with one partition.
func (g *rig) expectLog(want string) {
	g.t.Helper()
	var got strings.Builder
	for _, record := range g.log() {
		got.WriteByte(record.Value[0])
	}
	if got.String() != want {
		g.t.Errorf("the log holds %q, want %q", got.String(), want)
	}
}

func expectStatuses(t *testing.T, results []publish.Result, want string) {
	t.Helper()
	var got []publish.Status
	for _, result := range results {
		got = append(got, result.Status)
	}
	if fmt.Sprint(got) != "["+want+"]" {
		t.Errorf("the statuses are %v, want [%s]", got, want)
	}
}
