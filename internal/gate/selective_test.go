package gate_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/gate"
	"penstock/internal/testkit"
	"penstock/proxy"
)

// countedGuard counts the requests that the guard is offered.
type countedGuard struct {
	proxy.Selective
	offers *atomic.Int32
}

type countedHandler struct {
	proxy.IdleHandler
	offers *atomic.Int32
}

func (g countedGuard) Open(conn *proxy.Conn) proxy.Handler {
	return countedHandler{g.Selective.Open(conn).(proxy.IdleHandler), g.offers}
}

func (h countedHandler) Request(r *proxy.Request) proxy.Verdict {
	h.offers.Add(1)
	return h.IdleHandler.Request(r)
}

// guardedServer has only the guard, with the topic "owned" owned.
type guardedServer struct {
	*testkit.Node
	t      *testing.T
	server *proxy.Server
	offers atomic.Int32
}

func startGuardedServer(t *testing.T) *guardedServer {
	fake := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "owned", "free"))
	s := &guardedServer{Node: testkit.NewNode(t, fake), t: t}
	s.Cluster.Own("test", "owned")
	s.server = testkit.Must(proxy.Start(proxy.Config{
		Listen: "127.0.0.1:0", Upstream: fake.ListenAddrs(), TopicName: s.Cluster.TopicName,
		Interceptors: []proxy.Interceptor{countedGuard{gate.Guard(s.Cluster), &s.offers}},
	}))(t)
	t.Cleanup(s.server.Close)
	return s
}

// write sends one batch to each topic, and returns the last one's error. The batches
// have no checksum, so the broker's answer to those that reach it is CORRUPT_MESSAGE.
func (s *guardedServer) write(broker *kgo.Broker, sequence int32, topics ...string) error {
	ctx, request := testkit.Context(s.t), kmsg.NewPtrProduceRequest()
	batch := kmsg.RecordBatch{Length: 49, PartitionLeaderEpoch: -1, Magic: 2, ProducerID: 7, FirstSequence: sequence}
	for _, name := range topics {
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{
			Topic: name, TopicID: testkit.Must(s.Cluster.Describe(ctx, name))(s.t).ID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}},
		})
	}
	return kerr.ErrorForCode(testkit.Must(request.RequestWith(ctx, broker))(s.t).Topics[len(topics)-1].Partitions[0].ErrorCode)
}

func TestTheGuardSeesAWriteToAFreeTopicOnlyWhileItMust(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"by name": kversion.V2_7_0(), "by id": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			s := startGuardedServer(t)
			broker := testkit.Client(t, []string{s.server.Addr()}, kgo.MaxVersions(versions)).Broker(0)
			expectUnseen := func(what string) {
				t.Helper()
				s.offers.Store(0)
				if expect(t, what, s.write(broker, 0, "free"), kerr.CorruptMessage); s.offers.Load() != 0 {
					t.Errorf("the guard was offered %s", what)
				}
			}
			expectUnseen("the first write")

			expect(t, "a write beside a refused one", s.write(broker, 5, "owned", "free"), kerr.NotEnoughReplicas)
			expect(t, "the batch behind it", s.write(broker, 6, "free"), kerr.NotEnoughReplicas)
			expect(t, "its retry", s.write(broker, 5, "free"), kerr.CorruptMessage)
			expectUnseen("a write after the retry")

			s.Cluster.Own("another", "free")
			expect(t, "the first write once the topic is owned", s.write(broker, 0, "free"), kerr.PolicyViolation)
			s.Cluster.Own("another")
			expectUnseen("a write once the topic is free again")
		})
	}
}

func TestOnlyAnInternalClientIsExemptFromTheGuardWhateverItsPrincipal(t *testing.T) {
	s := startGuardedServer(t)
	for _, c := range []struct {
		local proxy.LocalClient
		want  error
	}{
		{proxy.LocalClient{Principal: "Job:a", Internal: true}, nil},
		{proxy.LocalClient{Principal: "Route:a"}, kerr.TransactionalIDAuthorizationFailed},
	} {
		dial := kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) { return s.server.Dial(address, c.local) })
		client := testkit.Client(t, []string{proxy.LocalBootstrap}, dial, kgo.TransactionalID(s.Cluster.TransactionalID("a")))
		_, _, err := client.ProducerID(testkit.Context(t))
		expect(t, c.local.Principal, err, c.want)
	}
}
