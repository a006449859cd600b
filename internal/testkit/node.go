package testkit

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"penstock/internal/control"
	"penstock/internal/kafka"
)

// HeartbeatTimeout is that of a Node, unless it is told otherwise.
const HeartbeatTimeout = 3 * time.Second

// Node is the parts of one proxy that every feature stands on.
type Node struct {
	Cluster *kafka.Client
	Control *control.Log
	Logger  *zap.Logger
	Metrics *prometheus.Registry

	t       testing.TB
	brokers []string
	// stops run in reverse, so features end before the control log does.
	stops []func()
	// started ends when the control log may run.
	started context.Context
	start   context.CancelFunc

	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

// NewNode makes a node that has no policy yet, and runs jobs. As in a proxy, its control log
// runs only once the features are made: from the first call of Start, Join or Serve.
func NewNode(t testing.TB, fake *kfake.Cluster, adjust ...func(*control.Config)) *Node {
	t.Helper()
	n := &Node{
		t: t, brokers: fake.ListenAddrs(), Metrics: prometheus.NewRegistry(),
		Logger: zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel)),
	}
	var err error
	n.Cluster, err = kafka.New(kafka.Config{Brokers: n.brokers, Logger: n.Logger, Dial: n.dial})
	if err != nil {
		t.Fatal(err)
	}
	n.stops = append(n.stops, n.Cluster.Close)
	config := control.Config{Cluster: n.Cluster, HeartbeatTimeout: HeartbeatTimeout, RunsJobs: true, Logger: n.Logger, Metrics: n.Metrics}
	for _, fn := range adjust {
		fn(&config)
	}
	n.Control = control.New(config)
	n.started, n.start = context.WithCancel(context.Background())
	n.Go(func(ctx context.Context) error {
		select {
		case <-n.started.Done():
			return n.Control.Run(ctx)
		case <-ctx.Done():
			return nil
		}
	})
	t.Cleanup(n.Stop)
	return n
}

// Start has the node follow the control log. A second call does nothing.
func (n *Node) Start() *Node {
	n.start()
	return n
}

// Join gives the node a policy, and waits until it is a member.
func (n *Node) Join(governs ...control.Scope) (id control.ProxyID) {
	n.t.Helper()
	n.Control.Configure(control.Policy{Fingerprint: fmt.Sprint(governs), Governs: governs})
	n.Start()
	Eventually(n.t, "the node to join the control log", func() (ok bool) {
		id, ok = n.Control.Self()
		return ok
	})
	return id
}

// Go runs a feature until the node stops.
func (n *Node) Go(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil && !errors.Is(err, context.Canceled) {
			n.t.Errorf("a part of the node failed: %v", err)
		}
	})
	n.stops = append(n.stops, func() {
		cancel()
		running.Wait()
	})
}

// Stop shuts the node down cleanly. A second call does nothing.
func (n *Node) Stop() {
	for len(n.stops) > 0 {
		last := len(n.stops) - 1
		n.stops[last]()
		n.stops = n.stops[:last]
	}
}

// Cut parts the node's own clients from Kafka, which to its peers is a death.
// Forwarded connections stay.
func (n *Node) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		_ = conn.Close() // most are closed already
	}
	n.cut, n.conns = true, nil
}

// Mend undoes Cut.
func (n *Node) Mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = false
}

func (n *Node) dial(ctx context.Context, network, address string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut {
		return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("the test has cut this node off")}
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		n.conns = append(n.conns, conn)
	}
	return conn, err
}
