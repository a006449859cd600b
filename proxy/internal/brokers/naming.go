package brokers

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/setting"
)

const nodePlaceholder = "{id}"

// naming decides the address at which clients reach each broker. Every proxy
// with the same config decides the same, so they can share a load balancer.
type naming struct {
	host       string
	port       int // the bootstrap port that the proxy listens on
	publicPort int // the one that clients are given, or 0 if it is the same
	ephemeral  bool
	nodeIDBase int32
	ports      map[int32]int
	brokerHost string // with SNI, a pattern for the host; every broker is then on one port
}

// listenPort returns the port for a broker. Zero asks the kernel for one.
func (n *naming) listenPort(node int32) (int, error) {
	if port, ok := n.ports[node]; ok {
		return port, nil
	}
	if n.ephemeral {
		return 0, nil
	}
	step := 1 + int(node) - int(n.nodeIDBase)
	if step < 1 || max(n.port, n.publicPort)+step > math.MaxUint16 {
		return 0, fmt.Errorf("the port of broker %d, %d + 1 + %[1]d - %[3]d, does not fit; set node_id_base, or give it a port in broker_ports",
			node, n.port, n.nodeIDBase)
	}
	for other, port := range n.ports {
		if port == n.port+step {
			return 0, fmt.Errorf("broker %d would be served on port %d, which broker_ports gives to broker %d", node, port, other)
		}
	}
	return n.port + step, nil
}

// advertised returns what clients are told of a broker that is served on port.
func (n *naming) advertised(node int32, port int) (string, int32) {
	if _, explicit := n.ports[node]; n.publicPort != 0 && !explicit {
		port += n.publicPort - n.port
	}
	if n.brokerHost == "" {
		return n.host, int32(port)
	}
	return strings.Replace(n.brokerHost, nodePlaceholder, strconv.Itoa(int(node)), 1), int32(port)
}

// NodeNamed returns the broker that a TLS server name stands for.
func (d *Directory) NodeNamed(serverName string) (int32, bool) {
	n := &d.naming
	before, after, _ := strings.Cut(strings.ToLower(n.brokerHost), nodePlaceholder)
	digits, hasPrefix := strings.CutPrefix(strings.ToLower(serverName), before)
	digits, hasSuffix := strings.CutSuffix(digits, after)
	if n.brokerHost == "" || !hasPrefix || !hasSuffix {
		return 0, false
	}
	node, err := strconv.ParseUint(digits, 10, 31)
	return int32(node), err == nil
}

var errNegativeNode = errors.New("a node id cannot be negative")

// naming checks the settings that decide addresses, and gathers them.
func (c Config) naming() (naming, error) {
	host, port, err := splitAddress(c.Listen)
	if err != nil {
		return naming{}, setting.Under(err, "listen")
	}
	n := naming{
		host: host, port: port, ephemeral: port == 0,
		nodeIDBase: c.NodeIDBase, ports: c.BrokerPorts, brokerHost: c.BrokerHost,
	}
	if err := n.advertise(c.Advertise); err != nil {
		return naming{}, setting.Under(err, "advertise")
	}
	if c.NodeIDBase < 0 {
		return naming{}, setting.Under(errNegativeNode, "node_id_base")
	}
	if err := n.checkBrokerHost(c.HasTLS); err != nil {
		return naming{}, setting.Under(err, "sni", "broker_host")
	}
	return n, setting.Under(n.checkPorts(), "broker_ports")
}

func (n *naming) advertise(address string) error {
	_, notAnIP := netip.ParseAddr(strings.Trim(address, "[]"))
	switch {
	case notAnIP != nil && strings.ContainsAny(address, ": ,/"):
		var err error
		if n.host, n.publicPort, err = splitAddress(address); err != nil {
			return err
		}
	case address != "":
		n.host = strings.Trim(address, "[]")
	case n.brokerHost != "":
		return nil // clients are given only the brokers' own names
	}
	if ip, _ := netip.ParseAddr(n.host); n.host == "" || ip.IsUnspecified() {
		return errors.New("clients cannot connect to a wildcard address; name the host by which they reach the proxy")
	}
	return nil
}

func (n *naming) checkBrokerHost(hasTLS bool) error {
	switch {
	case n.brokerHost == "":
		return nil
	case strings.Count(n.brokerHost, nodePlaceholder) != 1 || strings.ContainsAny(n.brokerHost, ": ,/"):
		return fmt.Errorf("%q must be a host name with {id} in it once, as in b{id}.kafka.example.com", n.brokerHost)
	case !hasTLS:
		return errors.New("SNI is part of TLS; set tls too")
	case len(n.ports) > 0 || n.nodeIDBase != 0:
		return errors.New("every broker is served on the one port; remove broker_ports and node_id_base")
	}
	return nil
}

func (n *naming) checkPorts() error {
	users := map[int]string{n.port: "listen"}
	for _, node := range slices.Sorted(maps.Keys(n.ports)) {
		key, port := strconv.Itoa(int(node)), n.ports[node]
		switch {
		case node < 0:
			return setting.Under(errNegativeNode, key)
		case port < 1 || port > math.MaxUint16:
			return setting.Invalid(key, "a port must be from 1 to 65535")
		case users[port] != "":
			return setting.Invalid(key, "port %d is already used by %s", port, users[port])
		}
		users[port] = "broker " + key
	}
	return nil
}

func (n *naming) checkRoomFor(nodes []int32) error {
	for _, node := range nodes {
		if _, err := n.listenPort(node); err != nil && n.brokerHost == "" {
			return err
		}
	}
	return nil
}
