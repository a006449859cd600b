// Package brokers knows where each broker is and at which address clients reach
// it through the proxy. A Directory keeps the ports open, and a Discovery keeps
// the Directory up to date. Any goroutine may use either.
package brokers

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

	"penstock/proxy/internal/socket"
)

// Bootstrap stands in for a node id where a client wants any broker.
const Bootstrap = -1

const (
	maxBrokers = 4096
	// A broker keeps its port through a restart, and loses it once it has been
	// missing from the cluster's list for this long.
	brokerRetention = 30 * time.Minute
	// refusalTime outlasts a client's next attempt, and little delays a broker's return.
	refusalTime = 500 * time.Millisecond
)

// Directory knows where each broker is, and keeps a port open for it.
type Directory struct {
	naming naming
	config Config
	accept func(listener net.Listener, node int32)
	log    *zap.Logger
	// Open sets these. host is an IP address, since brokers' ports are opened on a loop, which must not wait for DNS.
	bootstrap net.Listener
	host      string

	mu           sync.Mutex
	brokers      map[int32]*broker
	unresponsive []string // seeds that accepted discovery's last connection, and did not answer on it
	turn         int
	closed       bool
}

type broker struct {
	address    string // empty while unknown
	listener   net.Listener
	refusing   bool // the listener is closed for the moment
	seen       time.Time
	configured bool
	unlisted   bool // by the cluster, when it was last asked
	watched    bool // by watchDropped
	silent     bool // unlisted, and not answering
}

// NewDirectory takes a valid config. accept is given each port as it opens, and must not block.
func NewDirectory(config Config, accept func(listener net.Listener, node int32), log *zap.Logger) *Directory {
	naming, _ := config.naming()
	return &Directory{naming: naming, config: config, accept: accept, log: log, brokers: map[int32]*broker{}}
}

// Open opens the bootstrap port, and those of the brokers that the config names.
func (d *Directory) Open() (err error) {
	host, _, _ := net.SplitHostPort(d.config.Listen)
	if d.bootstrap, err = socket.Listen(host, d.naming.port); err != nil {
		return err
	}
	address := socket.AddressOf(d.bootstrap.Addr())
	d.host, d.naming.port = address.Addr().String(), int(address.Port())
	for node := range d.config.BrokerPorts {
		if err := d.expect(node, ""); err != nil {
			return err
		}
	}
	for node, address := range d.config.Nodes {
		if err := d.expect(node, address); err != nil {
			return err
		}
	}
	d.accept(d.bootstrap, Bootstrap)
	return nil
}

// Addr returns the address of the bootstrap port.
func (d *Directory) Addr() string { return d.bootstrap.Addr().String() }

func (d *Directory) listen(node int32, port int) (net.Listener, error) {
	listener, err := socket.Listen(d.host, port)
	if err == nil {
		d.accept(listener, node)
	}
	return listener, err
}

// Advertise notes where a broker is, and overwrites host and port with the
// proxy's address for it. It reports false if there is none.
func (d *Directory) Advertise(node int32, host *string, port *int32) bool {
	if node < 0 {
		return false
	}
	servedOn, err := d.Learn(node, net.JoinHostPort(*host, strconv.Itoa(int(*port))))
	if err != nil {
		return false
	}
	*host, *port = d.naming.advertised(node, servedOn)
	return true
}

// LearnAll takes the cluster's whole list of brokers.
func (d *Directory) LearnAll(addresses map[int32]string) {
	for node, address := range addresses {
		_, _ = d.Learn(node, address) // which logs a failure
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

// Learn notes a broker's address, and returns the port on which it is served.
func (d *Directory) Learn(node int32, address string) (int, error) {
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
func (d *Directory) expect(node int32, address string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	b, _, err := d.serve(node)
	if err != nil {
		return fmt.Errorf("serving broker %d: %w", node, err)
	}
	b.address, b.configured = address, true
	return nil
}

func (d *Directory) serve(node int32) (*broker, int, error) {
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

func (d *Directory) move(node int32, b *broker, address string) {
	// A port must reach its own broker, and not another that took over the address.
	for _, other := range d.brokers {
		if other.address == address {
			other.address = ""
		}
	}
	b.address, b.silent = address, false
	d.log.Info("broker found", zap.Int32("node", node), zap.String("address", address))
}

// Refuse closes for a moment the port of a broker that is down. franz-go looks for
// a new coordinator only if its dial fails, and not if a connection is reset.
func (d *Directory) Refuse(node int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil && b.listener != nil && !b.refusing && !d.closed {
		b.refusing = true
		b.stopListening()
		time.AfterFunc(refusalTime, func() { d.reopen(node, b) })
	}
}

func (d *Directory) reopen(node int32, b *broker) {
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

// Address returns a broker's own address, if it is known.
func (d *Directory) Address(node int32) (string, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := d.brokers[node]; b != nil && b.address != "" {
		return b.address, true
	}
	return "", false
}

// Targets lists the addresses to dial for a client that asks for a node. If a broker's address is
// unknown, they are those of any broker if mayGuess is set, and none otherwise. It fails for a silent broker.
func (d *Directory) Targets(node int32, mayGuess bool) ([]string, error) {
	switch address, known := d.Address(node); {
	case d.IsSilent(node):
		d.Refuse(node)
		return nil, ErrSilent
	case known:
		return []string{address}, nil
	case node == Bootstrap || mayGuess:
		return d.clientBootstrapAddresses(), nil
	}
	return nil, nil
}

// Known returns the brokers' own addresses, by node id.
func (d *Directory) Known() map[int32]string {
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

// bootstrapAddresses lists the addresses for a client that wants any broker: the
// configured ones, taking turns, and then a few of those learnt since. A broker
// that the cluster has dropped comes last, since a frozen one still accepts connections.
func (d *Directory) bootstrapAddresses() []string {
	const spares = 3
	d.mu.Lock()
	defer d.mu.Unlock()
	d.turn = (d.turn + 1) % len(d.config.Seeds)
	addresses := slices.Concat(d.config.Seeds[d.turn:], d.config.Seeds[:d.turn])
	for _, b := range d.brokers {
		if b.address != "" && len(addresses) < len(d.config.Seeds)+spares && !slices.Contains(addresses, b.address) {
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

// clientBootstrapAddresses also puts the unresponsive seeds last, which the cluster may know by
// other names or not at all. Discovery goes on trying those in their turn.
func (d *Directory) clientBootstrapAddresses() []string {
	addresses := d.bootstrapAddresses()
	d.mu.Lock()
	defer d.mu.Unlock()
	return append(slices.DeleteFunc(addresses, func(address string) bool { return slices.Contains(d.unresponsive, address) }), d.unresponsive...)
}

func (d *Directory) noteUnresponsive(address string, unresponsive bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unresponsive = slices.DeleteFunc(d.unresponsive, func(other string) bool { return other == address })
	if unresponsive && slices.Contains(d.config.Seeds, address) {
		d.unresponsive = append(d.unresponsive, address)
	}
}

// Close stops listening. Replies in flight are still rewritten.
func (d *Directory) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	if d.bootstrap != nil {
		_ = d.bootstrap.Close()
	}
	for _, b := range d.brokers {
		b.stopListening()
	}
}

func (b *broker) stopListening() {
	if b.listener != nil {
		_ = b.listener.Close()
	}
}
