// Package config loads the config file and assembles the sections, which the
// features own and validate themselves. A loaded Config is read-only and safe
// for any goroutine; a reload makes a new one.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"penstock/internal/admin"
	"penstock/internal/credential"
	"penstock/internal/format"
	"penstock/internal/kafka"
	"penstock/policy/lease"
	"penstock/policy/route"
	"penstock/policy/rules"
	"penstock/policy/subscription"
	"penstock/proxy"
	"penstock/sow"
)

// Config is the whole file. A reload may change what is tagged live, here and
// in the sections; everything else needs a restart.
type Config struct {
	Listen        string               `yaml:"listen"`
	Advertise     string               `yaml:"advertise"`
	NodeIDBase    int32                `yaml:"node_id_base"`
	BrokerPorts   map[int32]int        `yaml:"broker_ports"`
	Loops         int                  `yaml:"loops"`
	TLS           *credential.Listener `yaml:"tls"`
	SNI           SNI                  `yaml:"sni"`
	ProxyProtocol ProxyProtocol        `yaml:"proxy_protocol"`
	Limits        proxy.Limits         `yaml:"limits"`
	Upstream      Upstream             `yaml:"upstream"`
	Admin         Admin                `yaml:"admin"`
	Cluster       Cluster              `yaml:"cluster"`
	OwnedTopics   kafka.TopicDefaults  `yaml:"owned_topics" reload:"live"`
	Drain         Drain                `yaml:"drain"`
	Log           Log                  `yaml:"log"`

	Leases         lease.Config           `yaml:"leases" reload:"live"`
	Subscriptions  subscription.Config    `yaml:"subscriptions" reload:"live"`
	Tables         sow.Config             `yaml:"sow" reload:"live"`
	TableLimits    sow.Limits             `yaml:"sow_limits" reload:"live"`
	SchemaRegistry *format.RegistryConfig `yaml:"schema_registry" reload:"live"`
	Rules          rules.Config           `yaml:",inline"`
	Routes         route.Config           `yaml:"routes" reload:"live"`

	fingerprint string
	book        *rules.Book
	plan        route.Plan
	doubts      []string // warnings about the files that rules name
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

// Role is a kind of work that a proxy does beside forwarding.
type Role string

// The roles.
const (
	RoleTables Role = "tables" // holds tables in memory
	RoleJobs   Role = "jobs"   // takes its share of the jobs
)

// Cluster is how this proxy works with its peers.
type Cluster struct {
	Name             string        `yaml:"name"`
	HeartbeatTimeout time.Duration `yaml:"heartbeat_timeout"`
	Roles            []Role        `yaml:"roles"`
	// ReadMemoryBytes is for all that the proxy has read and not yet worked off.
	ReadMemoryBytes int64 `yaml:"read_memory_bytes" reload:"live"`
}

// Has reports whether this proxy has a role.
func (c Cluster) Has(role Role) bool { return slices.Contains(c.Roles, role) }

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
		TLS:        credential.ServerTLS(func() *credential.Listener { return c.TLS }),
		BrokerHost: c.SNI.BrokerHost, Limits: c.Limits,
	}
	for _, network := range c.ProxyProtocol.From {
		config.ProxyProtocolFrom = append(config.ProxyProtocolFrom, network.Prefix)
	}
	return config
}

// Book is the compiled rules. Whoever loaded the config closes it.
func (c *Config) Book() *rules.Book { return c.book }

// Plan is the compiled routes, which are good for as long as the book.
func (c *Config) Plan() route.Plan { return c.plan }

// Fingerprint is equal on proxies with equal policies, however their files
// spell them. It is empty when there is no policy.
func (c *Config) Fingerprint() string { return c.fingerprint }

func (c *Config) takeFingerprint() error {
	if len(c.Leases)+len(c.Subscriptions)+len(c.Tables)+len(c.Rules.Inspect)+len(c.Routes) == 0 {
		return nil
	}
	var inspected []any // rulesets that nothing uses are no policy
	if len(c.Rules.Inspect)+len(c.Routes) > 0 {
		inspected = []any{c.Rules, c.book.Files()}
	}
	policies, err := json.Marshal(struct {
		Leases        lease.Config        `json:"leases,omitempty"`
		Subscriptions subscription.Config `json:"subscriptions,omitempty"`
		Tables        sow.Config          `json:"sow,omitempty"`
		Rules         []any               `json:"rules,omitempty"`
		Routes        route.Config        `json:"routes,omitempty"`
	}{c.Leases, c.Subscriptions, c.Tables, inspected, c.Routes})
	if err != nil {
		return fmt.Errorf("taking the policies' fingerprint: %w", err)
	}
	digest := sha256.Sum256(policies)
	c.fingerprint = hex.EncodeToString(digest[:8])
	return nil
}
