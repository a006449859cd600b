package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/setting"
	"penstock/proxy/internal/brokers"
)

// Config describes a Server. Only Listen and Upstream are required.
type Config struct {
	// Listen is the bootstrap address. Broker N is served on its port + 1 + N -
	// NodeIDBase. With port 0, the kernel picks every port.
	Listen string
	// Advertise is the host that clients are given; by default, Listen's. With a
	// port, it names the bootstrap port as clients see it, and the brokers' ports
	// move along with that.
	Advertise string
	// NodeIDBase brings large node ids within reach of the ports.
	NodeIDBase int32
	// BrokerPorts gives single brokers a port outright.
	BrokerPorts map[int32]int
	// BrokerHost, a host name with "{id}" in it, serves every broker on the
	// bootstrap port and tells them apart by SNI. It needs TLS.
	BrokerHost string
	// TLS is for clients. Its callbacks can renew certificates.
	TLS *tls.Config
	// ProxyProtocolFrom lists the load balancers. Each of their connections must
	// open with a PROXY protocol header, and no other may.
	ProxyProtocolFrom []netip.Prefix

	// Upstream lists bootstrap addresses of the cluster.
	Upstream []string
	// UpstreamTLS, if set, is asked for the TLS settings at each dial.
	UpstreamTLS func() *tls.Config
	// RequireSASL, if set, is asked about each request of a client whose SASL login no broker
	// has accepted, and true closes the connection. It keeps a certificate in UpstreamTLS
	// from speaking for such clients. It runs on the loops, and does not bind a LocalClient.
	RequireSASL func() bool
	// DiscoveryTLS, if set, replaces UpstreamTLS where the proxy asks only for brokers and their
	// versions, for a listener that wants a certificate. No client's request is sent that way.
	DiscoveryTLS func() *tls.Config
	// Authentication has clients prove who they are to the proxy, and the proxy log in for them.
	Authentication Authentication
	// Nodes gives brokers' addresses ahead of time, for a cluster that will not
	// list them without credentials. What the cluster says later wins.
	Nodes map[int32]string
	// Discover, if set, lists the brokers by node id, with credentials.
	Discover func(context.Context) (map[int32]string, error)

	// Interceptors see each request in this order.
	Interceptors []Interceptor
	// TopicName, if set, names a topic id for Request.Produce and for Selective
	// interceptors. It runs on the loops, for each topic of a Produce from v13 on.
	TopicName func(id [16]byte) (name string, known bool)
	// Loops is the number of event loops; by default, one for each core. Each keeps a Go processor while
	// it waits, so a program with other urgent work should add this many to GOMAXPROCS, as penstock does.
	Loops  int
	Limits Limits

	Logger  *zap.Logger
	Metrics prometheus.Registerer
}

// Limits bound what clients can make the proxy hold. Zero means the default.
type Limits struct {
	// MaxFrameBytes bounds a request or a reply: 100 MiB.
	MaxFrameBytes int `yaml:"max_frame_bytes"`
	// MaxConnections bounds clients' connections: 50,000.
	MaxConnections int `yaml:"max_connections"`
	// MaxConnectionsPerAddress bounds those of one IP address: 20,000.
	MaxConnectionsPerAddress int `yaml:"max_connections_per_address"`
	// MaxBufferedBytes bounds the buffers of all connections: 512 MiB, or four
	// of the largest frames if that is more. Past it, the largest holders are closed.
	MaxBufferedBytes int64 `yaml:"max_buffered_bytes"`
	// AuthTimeout bounds the PROXY header and TLS, then SASL, and TLS and a login at the broker: 30 seconds each.
	AuthTimeout time.Duration `yaml:"auth_timeout"`
	// FrameTimeout bounds the time that a client takes to send one request: a minute.
	FrameTimeout time.Duration `yaml:"frame_timeout"`
	// IdleTimeout ends a connection that is silent and awaits no reply: 15 minutes.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// LingerTimeout bounds the wait for a peer that takes or sends nothing while
	// its connection is ending: 30 seconds.
	LingerTimeout time.Duration `yaml:"linger_timeout"`
}

func (l Limits) withDefaults() Limits {
	l.MaxFrameBytes = cmp.Or(l.MaxFrameBytes, 100<<20)
	l.MaxConnections = cmp.Or(l.MaxConnections, 50_000)
	l.MaxConnectionsPerAddress = cmp.Or(l.MaxConnectionsPerAddress, 20_000)
	l.MaxBufferedBytes = cmp.Or(l.MaxBufferedBytes, max(512<<20, 4*int64(l.MaxFrameBytes)))
	l.AuthTimeout = cmp.Or(l.AuthTimeout, 30*time.Second)
	l.FrameTimeout = cmp.Or(l.FrameTimeout, time.Minute)
	l.IdleTimeout = cmp.Or(l.IdleTimeout, 15*time.Minute)
	l.LingerTimeout = cmp.Or(l.LingerTimeout, 30*time.Second)
	return l
}

func (l Limits) validate() error {
	for _, limit := range []struct {
		key   string
		value int64
	}{
		{"max_frame_bytes", int64(l.MaxFrameBytes)}, {"max_connections", int64(l.MaxConnections)},
		{"max_connections_per_address", int64(l.MaxConnectionsPerAddress)}, {"max_buffered_bytes", l.MaxBufferedBytes},
		{"auth_timeout", int64(l.AuthTimeout)}, {"frame_timeout", int64(l.FrameTimeout)},
		{"idle_timeout", int64(l.IdleTimeout)}, {"linger_timeout", int64(l.LingerTimeout)},
	} {
		if limit.value < 0 {
			return setting.Invalid(limit.key, "cannot be negative; leave it out for the default")
		}
	}
	if l.MaxFrameBytes != 0 && (l.MaxFrameBytes < firstLookBytes || l.MaxFrameBytes > math.MaxInt32) {
		return setting.Invalid("max_frame_bytes", "must be from %d to %d", firstLookBytes, math.MaxInt32)
	}
	return nil
}

// Validate reports the first mistake, under its key in Penstock's config file.
func (c Config) Validate() error {
	const maxLoops = 1024
	if err := c.addresses().Validate(); err != nil {
		return err
	}
	if c.Loops < 0 || c.Loops > maxLoops {
		return setting.Invalid("loops", "must be from 1 to %d; leave it out for one for each core", maxLoops)
	}
	return setting.Under(c.Limits.validate(), "limits")
}

func (c Config) addresses() brokers.Config {
	return brokers.Config{
		Listen: c.Listen, Advertise: c.Advertise, NodeIDBase: c.NodeIDBase, BrokerPorts: c.BrokerPorts,
		BrokerHost: c.BrokerHost, HasTLS: c.TLS != nil, Seeds: c.Upstream, Nodes: c.Nodes,
	}
}
