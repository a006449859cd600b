package brokers

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/wake"
	"penstock/wire"
)

func versionsReply() []byte { return wire.AppendReply(nil, -1, new(kmsg.ApiVersionsResponse)) }

// garbage is a frame that no broker would send.
func garbage() []byte { return []byte{0xff, 0, 0, 0} }

// startBroker answers the requests of each connection with replies, in turn, and hangs up at the next.
func startBroker(t *testing.T, replies ...[]byte) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer conn.Close()
				for i, size := 0, int32(0); binary.Read(conn, binary.BigEndian, &size) == nil && i < len(replies); i++ {
					_, _ = io.CopyN(io.Discard, conn, int64(size))
					_, _ = conn.Write(replies[i])
				}
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func newDiscovery(t *testing.T, seeds ...string) *Discovery {
	return &Discovery{Directory: openDirectory(t, seeds...), Soon: wake.New(), Log: zap.NewNop()}
}

func TestOneFaultyBrokerDoesNotMakeTheProxyUnready(t *testing.T) {
	healthy := startBroker(t, versionsReply(), wire.AppendReply(nil, -1, &kmsg.MetadataResponse{Version: 4}))
	for _, faulty := range []string{startBroker(t, garbage()), startBroker(t, versionsReply(), garbage())} {
		d := newDiscovery(t, faulty, healthy)
		for range 6 {
			must(t, d.round(t.Context()))
		}
	}
}

func TestOnlyAHangUpIsTakenToMeanSASL(t *testing.T) {
	d := newDiscovery(t, startBroker(t, versionsReply(), garbage()))
	for round := range 4 {
		if d.round(t.Context()) == nil {
			t.Fatalf("round %d takes the cluster for a healthy one", round)
		}
	}
}

func TestDiscoveryKeepsItsPaceWhenAClientIsFirstToShowThatSASLIsNeeded(t *testing.T) {
	t.Parallel()
	d, rounds := newDiscovery(t, startBroker(t, versionsReply())), make(chan time.Time)
	d.List = func(ctx context.Context) (map[int32]string, error) {
		select {
		case rounds <- time.Now():
		case <-ctx.Done():
		}
		return nil, errors.New("no identity")
	}
	d.SASLRequired.Store(true)
	var running sync.WaitGroup
	running.Go(func() { d.Run(t.Context()) })
	t.Cleanup(running.Wait)
	first, second := <-rounds, <-rounds
	if pause := second.Sub(first); pause < discoveryInterval {
		t.Errorf("the brokers were dialled again after %v", pause)
	}
}
