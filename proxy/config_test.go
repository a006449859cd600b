package proxy

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"
)

func TestConfigMistakesNameTheirKey(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		`listen: "9092" is not one HOST:PORT`:                            func(c *Config) { c.Listen = "9092" },
		`listen: the port of "h:70000"`:                                  func(c *Config) { c.Listen = "h:70000" },
		"advertise: clients cannot connect to a wildcard":                func(c *Config) { c.Listen = ":9092" },
		"advertise: clients cannot connect to a wildcard ":               func(c *Config) { c.Advertise = "[::]" },
		"advertise: clients cannot connect to a wildcard a":              func(c *Config) { c.Advertise = "0.0.0.0:9092" },
		"upstream.brokers: at least one":                                 func(c *Config) { c.Upstream = nil },
		`upstream.brokers[1]: "PLAINTEXT://k:1" has a schem`:             func(c *Config) { c.Upstream = []string{"k:1", "PLAINTEXT://k:1"} },
		`upstream.nodes.3: ":1" needs both`:                              func(c *Config) { c.Nodes = map[int32]string{3: ":1"} },
		"broker_ports.2: port 7 is already used by broker 1":             func(c *Config) { c.BrokerPorts = map[int32]int{1: 7, 2: 7} },
		"node_id_base: the port of broker 70000, 19092 + 1 + 70000 - 0,": func(c *Config) { c.Nodes = map[int32]string{70_000: "k:1"} },
		"node_id_base: broker 0 would be served on port 19093, which": func(c *Config) {
			c.Nodes, c.BrokerPorts = map[int32]string{0: "k:1"}, map[int32]int{9: 19093}
		},
		"sni.broker_host: SNI is part of TLS":             func(c *Config) { c.BrokerHost = "b{id}.k" },
		`sni.broker_host: "b.k" must be a host name with`: func(c *Config) { c.BrokerHost, c.TLS = "b.k", new(tls.Config) },
		"limits.idle_timeout: cannot be negative":         func(c *Config) { c.Limits.IdleTimeout = -time.Second },
		"limits.max_frame_bytes: must be from":            func(c *Config) { c.Limits.MaxFrameBytes = 100 },
		"loops: must be from":                             func(c *Config) { c.Loops = -1 },
	} {
		config := Config{Listen: "127.0.0.1:19092", Upstream: []string{"k:1"}}
		must(t, config.Validate())
		spoil(&config)
		if err := config.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
