// Package config loads the config file and has each feature validate its own keys.
// A loaded Config is read-only and safe for any goroutine; a reload makes a new one.
package config

import (
	"time"

	"penstock/cmd/internal/admin"
	"penstock/feature"
	"penstock/internal/credential"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/internal/login"
	"penstock/proxy"
)

// Config is the whole file. A reload may change what is tagged live, here and
// in the sections; everything else needs a restart.
type Config struct {
	Listen         string                 `yaml:"listen"`
	Advertise      string                 `yaml:"advertise"`
	NodeIDBase     int32                  `yaml:"node_id_base"`
	BrokerPorts    map[int32]int          `yaml:"broker_ports"`
	Loops          int                    `yaml:"loops"`
	TLS            *credential.Listener   `yaml:"tls"`
	Authentication login.Authentication   `yaml:"authentication"`
	SNI            SNI                    `yaml:"sni"`
	ProxyProtocol  ProxyProtocol          `yaml:"proxy_protocol"`
	Limits         proxy.Limits           `yaml:"limits"`
	Upstream       Upstream               `yaml:"upstream"`
	Admin          Admin                  `yaml:"admin"`
	Cluster        Cluster                `yaml:"cluster"`
	OwnedTopics    kafka.TopicDefaults    `yaml:"owned_topics" reload:"live"`
	Drain          Drain                  `yaml:"drain"`
	Log            Log                    `yaml:"log"`
	SchemaRegistry *format.RegistryConfig `yaml:"schema_registry" reload:"live"`

	// Features has the features' own keys.
	Features feature.Config `json:"-"`
	// names has the name of the feature of each of Features.Settings.
	names []string
	// roles are those that cluster.roles may list.
	roles []string
}

// SNI serves every broker on the one port.
type SNI struct {
	BrokerHost string `yaml:"broker_host"`
}

// ProxyProtocol names the load balancers that state a client's address.
type ProxyProtocol struct {
	From []Network `yaml:"from"`
}

// Upstream is the Kafka cluster.
type Upstream struct {
	Brokers     []string            `yaml:"brokers"`
	Nodes       map[int32]string    `yaml:"nodes"`
	Credentials credential.Upstream `yaml:",inline"`
}

// Admin is the HTTP side.
type Admin struct {
	admin.Config `yaml:",inline"`
	TLS          *credential.Listener `yaml:"tls"`
}

// RoleJobs is the role of a proxy that takes its share of the jobs. Features may add other roles.
const RoleJobs = "jobs"

// Cluster is how this proxy works with its peers.
type Cluster struct {
	Name             string        `yaml:"name"`
	HeartbeatTimeout time.Duration `yaml:"heartbeat_timeout"`
	Roles            []string      `yaml:"roles"`
	// ReadMemoryBytes is for all that the proxy has read and not yet worked off.
	ReadMemoryBytes int64 `yaml:"read_memory_bytes" reload:"live"`
}

// Drain is how the proxy stops.
type Drain struct {
	Delay   time.Duration `yaml:"delay" reload:"live"`
	Timeout time.Duration `yaml:"timeout" reload:"live"`
}

// Log is what goes to standard error.
type Log struct {
	Level  string `yaml:"level" reload:"live"`
	Format string `yaml:"format"`
}

// Proxy returns the data path's part of the config. Its TLS is fixed to this
// Config's certificates; a caller that reloads supplies its own.
func (c *Config) Proxy() proxy.Config {
	config := proxy.Config{
		Listen: c.Listen, Advertise: c.Advertise, Loops: c.Loops,
		NodeIDBase: c.NodeIDBase, BrokerPorts: c.BrokerPorts,
		Upstream: c.Upstream.Brokers, Nodes: c.Upstream.Nodes,
		TLS:        credential.ServerTLS(func() *credential.Listener { return c.TLS }, nil),
		BrokerHost: c.SNI.BrokerHost, Limits: c.Limits,
	}
	for _, network := range c.ProxyProtocol.From {
		config.ProxyProtocolFrom = append(config.ProxyProtocolFrom, network.Prefix)
	}
	return config
}

// Login returns the part of the config that clients' logins go by.
func (c *Config) Login() login.Settings {
	return login.Settings{Listener: c.TLS, Authentication: &c.Authentication, Upstream: &c.Upstream.Credentials}
}

// Fingerprint is equal on proxies with equal policies, and empty when there is no policy.
func (c *Config) Fingerprint() string { return c.Features.Fingerprint }
