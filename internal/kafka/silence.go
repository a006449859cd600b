package kafka

import (
	"context"
	"errors"
	"maps"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/probe"
)

const (
	// A silence is forgotten after silenceLifetime, unless a probe finds it again.
	silenceLifetime = 30 * time.Second
	// A new probe has probeHeadStart to clear an address for the dial that began it.
	probeHeadStart, probeTimeout = 250 * time.Millisecond, 10 * time.Second
)

var errSilent = errors.New("the broker has stopped answering")

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// silences makes a frozen or unreachable broker look like a dead one to all of
// the proxy's own clients. franz-go leaves a broker that refuses connections at
// once. But it goes back to a silent seed or coordinator again and again, and
// each time waits for longer than its callers do.
type silences struct {
	connect dialer
	running context.Context
	stop    context.CancelFunc

	mu        sync.Mutex
	byAddress map[string]*silence
}

type silence struct {
	lastSeen time.Time
	// probed is closed when the running probe ends, and nil if there is none.
	probed    chan struct{}
	probeFrom time.Time
}

func (s *silence) lapsed() bool { return s.probed == nil && time.Since(s.lastSeen) > silenceLifetime }

func newSilences(connect dialer) *silences {
	s := &silences{connect: connect, byAddress: make(map[string]*silence)}
	s.running, s.stop = context.WithCancel(context.Background())
	return s
}

// OnBrokerConnect is franz-go's hook, and notes a connection that was slow to fail. took includes the wait for the first reply.
func (s *silences) OnBrokerConnect(broker kgo.BrokerMetadata, took time.Duration, _ net.Conn, err error) {
	if err == nil || took < probe.SilentAfter {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byAddress, func(_ string, known *silence) bool { return known.lapsed() })
	if address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))); s.byAddress[address] == nil {
		s.byAddress[address] = &silence{lastSeen: time.Now()}
	}
}

func (s *silences) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if probed, until := s.ensureProbe(address); probed != nil {
		select {
		case <-probed:
		case <-time.After(time.Until(until)):
		}
		if still, _ := s.ensureProbe(address); still != nil {
			return nil, &net.OpError{Op: "dial", Net: network + " " + address, Err: errSilent}
		}
	}
	return s.connect(ctx, network, address)
}

// ensureProbe makes sure that a silent address is being probed. It returns nil for any other.
func (s *silences) ensureProbe(address string) (probed <-chan struct{}, worthWaitingUntil time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byAddress[address]
	if known == nil || known.lapsed() {
		return nil, time.Time{}
	}
	if known.probed == nil {
		known.probed, known.probeFrom = make(chan struct{}), time.Now()
		go s.runProbe(address, known)
	}
	return known.probed, known.probeFrom.Add(probeHeadStart)
}

func (s *silences) runProbe(address string, known *silence) {
	silent := probe.IsSilent(s.running, probeTimeout, func(ctx context.Context) (net.Conn, error) { return s.connect(ctx, "tcp", address) })
	s.mu.Lock()
	defer s.mu.Unlock()
	close(known.probed)
	if known.probed, known.lastSeen = nil, time.Now(); !silent {
		delete(s.byAddress, address)
	}
}
