package proxy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	maxBrokers = 4096
	// A broker keeps its port through a restart, and loses it once it has been
	// missing from the cluster's list for this long.
	brokerRetention = 30 * time.Minute
	// refusalTime outlasts a client's next attempt, and little delays a broker's return.
	refusalTime = 500 * time.Millisecond
)

// directory knows where each broker is, and keeps a port open for it. Any
// goroutine may use it.
type directory struct {
	naming naming
	seeds  []string
	listen func(node int32, port int) (*net.TCPListener, error)
	log    *zap.Logger

	mu      sync.Mutex
	brokers map[int32]*broker
	stuck   []string // seeds that accepted discovery's last connection, and did not answer on it
	turn    int
	closed  bool
}

type broker struct {
	address    string // empty while unknown
	listener   *net.TCPListener
	refusing   bool // the listener is closed for the moment
	seen       time.Time
	configured bool
	unlisted   bool // by the cluster, when it was last asked
	watched    bool // by watchDropped
	silent     bool // unlisted, and not answering
}

// front is the frontFunc of a server.
func (d *directory) front(node int32, host *string, port *int32) bool {
	if node < 0 {
		return false
	}
	servedOn, err := d.learn(node, net.JoinHostPort(*host, strconv.Itoa(int(*port))))
	if err != nil {
		return false
	}
	*host, *port = d.naming.advertised(node, servedOn)
	return true
}

// learnAll takes the cluster's whole list of brokers.
func (d *directory) learnAll(addresses map[int32]string) {
	for node, address := range addresses {
		_, _ = d.learn(node, address) // which logs a failure
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.brokers, func(node int32, b *broker) bool {
		_, listed := addresses[node]
		b.unlisted = len(addresses) > 0 && !listed
		b.silent = b.silent && b.unlisted
		gone := len(addresses) > 0 && !b.configured && time.Since(b.seen) > brokerRetention
		if gone {
			d.log.Info("broker left", zap.Int32("node", node))
			b.stopListening()
		}
		return gone
	})
}

// learn notes a broker's address, and returns the port on which it is served.
func (d *directory) learn(node int32, address string) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b, port, err := d.serve(node)
	if b != nil && b.address != address {
		d.move(node, b, address)
	}
	if err != nil && !d.closed {
		d.log.Error("cannot serve a broker, so clients are not told of it", zap.Int32("node", node), zap.Error(err))
	}
	return port, err
}

// expect opens the port of a broker that the config names.
func (d *directory) expect(node int32, address string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	b, _, err := d.serve(node)
	if err != nil {
		return fmt.Errorf("serving broker %d: %w", node, err)
	}
	b.address, b.configured = address, true
	return nil
}

func (d *directory) serve(node int32) (*broker, int, error) {
	b := d.brokers[node]
	if b == nil {
		if len(d.brokers) >= maxBrokers {
			return nil, 0, fmt.Errorf("the proxy already serves %d brokers", maxBrokers)
		}
		b = new(broker)
		d.brokers[node] = b
	}
	b.seen = time.Now()
	if d.naming.brokerHost != "" {
		return b, d.naming.port, nil
	}
	if b.listener != nil {
		return b, b.listener.Addr().(*net.TCPAddr).Port, nil
	}
	port, err := d.naming.listenPort(node)
	switch {
	case err != nil:
		return b, 0, err
	case d.closed && port == 0:
		return b, 0, errors.New("the proxy is shutting down")
	case d.closed: // another proxy behind the same load balancer has this port
		return b, port, nil
	}
	if b.listener, err = d.listen(node, port); err != nil {
		return b, 0, err
	}
	return b, b.listener.Addr().(*net.TCPAddr).Port, nil
}

func (d *directory) move(node int32, b *broker, address string) {
	// A port must reach its own broker, and not another that took over the address.
	for _, other := range d.brokers {
		if other.address == address {
			other.address = ""
		}
	}
	b.address, b.silent = address, false
	d.log.Info("broker found", zap.Int32("node", node), zap.String("address", address))
}

// refuse closes for a moment the port of a broker that is down. franz-go looks for
// a new coordinator only if its dial fails, and not if a connection is reset.
func (d *directory) refuse(node int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil && b.listener != nil && !b.refusing && !d.closed {
		b.refusing = true
		b.stopListening()
		time.AfterFunc(refusalTime, func() { d.reopen(node, b) })
	}
}

func (d *directory) reopen(node int32, b *broker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.brokers[node] != b {
		return
	}
	listener, err := d.listen(node, b.listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		d.log.Error("cannot open a broker's port again; will keep trying", zap.Int32("node", node), zap.Error(err))
		time.AfterFunc(refusalTime, func() { d.reopen(node, b) })
		return
	}
	b.listener, b.refusing = listener, false
}

func (d *directory) address(node int32) (string, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil && b.address != "" {
		return b.address, true
	}
	return "", false
}

func (d *directory) known() map[int32]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	addresses := map[int32]string{}
	for node, b := range d.brokers {
		if b.address != "" {
			addresses[node] = b.address
		}
	}
	return addresses
}

// entrances lists the addresses for a client that wants any broker: the
// configured ones, taking turns, and then a few of those learnt since. A broker
// that the cluster has dropped comes last, since a frozen one still accepts connections.
func (d *directory) entrances() []string {
	const spares = 3
	d.mu.Lock()
	defer d.mu.Unlock()
	d.turn = (d.turn + 1) % len(d.seeds)
	addresses := slices.Concat(d.seeds[d.turn:], d.seeds[:d.turn])
	for _, b := range d.brokers {
		if b.address != "" && len(addresses) < len(d.seeds)+spares && !slices.Contains(addresses, b.address) {
			addresses = append(addresses, b.address)
		}
	}
	for _, b := range d.brokers {
		if !b.unlisted {
			continue
		}
		if at := slices.Index(addresses, b.address); at >= 0 {
			addresses = append(slices.Delete(addresses, at, at+1), b.address)
		}
	}
	return addresses
}

// clientEntrances also puts the stuck seeds last, which the cluster may know by
// other names or not at all. Discovery goes on trying those in their turn.
func (d *directory) clientEntrances() []string {
	addresses := d.entrances()
	d.mu.Lock()
	defer d.mu.Unlock()
	return append(slices.DeleteFunc(addresses, func(address string) bool { return slices.Contains(d.stuck, address) }), d.stuck...)
}

func (d *directory) noteStuck(address string, stuck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stuck = slices.DeleteFunc(d.stuck, func(other string) bool { return other == address })
	if stuck && slices.Contains(d.seeds, address) {
		d.stuck = append(d.stuck, address)
	}
}

// close stops listening. Replies in flight are still rewritten.
func (d *directory) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, b := range d.brokers {
		b.stopListening()
	}
}

func (b *broker) stopListening() {
	if b.listener != nil {
		_ = b.listener.Close()
	}
}
