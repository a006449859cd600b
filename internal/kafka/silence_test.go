package kafka_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestAFrozenBrokerIsPassedOverByEveryClientUntilItAnswers(t *testing.T) {
	t.Parallel()
	fake := testkit.Kafka(t, kfake.NumBrokers(2))
	// The kernel accepts connections for a listener that never does, as for a stopped process.
	deaf := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = deaf.Close() })
	first := fake.ListenAddrs()[0]
	var thawed atomic.Bool
	var waits atomic.Int32
	c := testkit.Must(kafka.New(kafka.Config{
		Brokers: fake.ListenAddrs(),
		Options: []kgo.Opt{kgo.RequestTimeoutOverhead(4 * time.Second)},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == first && !thawed.Load() {
				address = deaf.Addr().String()
				waits.Add(1)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}))(t)
	t.Cleanup(c.Close)
	ping := func() error {
		client := testkit.Must(c.NewKafka(kgo.SeedBrokers(first)))(t)
		defer client.Close()
		return client.Ping(testkit.Context(t))
	}

	for range 3 {
		if err := ping(); err == nil || !strings.Contains(err.Error(), first+": the broker has stopped answering") {
			t.Fatalf("got %v, want a refusal", err)
		}
	}
	testkit.Eventually(t, "the probe to dial", func() bool { return waits.Load() > 1 })
	if got := waits.Load(); got != 2 {
		t.Errorf("%d connections waited for it, want the first client's and one probe", got)
	}
	if nodes := testkit.Must(c.Discover(testkit.Context(t)))(t); len(nodes) != 2 {
		t.Errorf("the other seed lists %v", nodes)
	}
	thawed.Store(true)
	_ = deaf.Close()
	testkit.Eventually(t, "the broker to be used again", func() bool { return ping() == nil })
}
