// Package kraft runs a real Apache Kafka cluster on loopback, one JVM for each node.
// One goroutine at a time may use a Cluster.
package kraft

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"penstock/e2e/internal/install"
	"penstock/e2e/internal/ports"
)

const startLimit = 4 * time.Minute

// Config describes a cluster. The zero value is one plain-text node.
type Config struct {
	// Controllers are the ids of the nodes that are both broker and controller.
	Controllers []int32
	// Brokers are the ids of further nodes.
	Brokers []int32
	// Listeners maps the name of each further listener to its security protocol.
	// Every node has the plain-text listener Plain.
	Listeners map[string]string
	// Advertise, if set, returns the address that a node gives out for a further listener bound to addr.
	Advertise func(addr string) string
	// Properties override the broker settings.
	Properties map[string]string
	// Env is added to the nodes' environment.
	Env []string
}

// Plain names the listener that brokers use among themselves, and tests use to look behind the proxy.
const Plain = "PLAINTEXT"

// Cluster is a set of nodes.
type Cluster struct {
	config    Config
	installer *install.Installer
	dir       string
	nodes     []*Node
	reserved  []*ports.Range
}

// Start starts every node and returns once all of them serve clients.
func Start(installer *install.Installer, config Config) (*Cluster, error) {
	if len(config.Controllers) == 0 {
		config.Controllers = []int32{1}
	}
	dir, err := os.MkdirTemp("", "penstock-kafka-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, installer: installer, dir: dir}
	if err := c.start(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start() error {
	for _, id := range slices.Concat(c.config.Controllers, c.config.Brokers) {
		if _, err := c.Add(id); err != nil {
			return err
		}
	}
	return c.StartAll()
}

// StartAll starts the nodes together, as a quorum needs, and waits for all of them.
func (c *Cluster) StartAll() error {
	for _, n := range c.nodes {
		if err := n.launch(); err != nil {
			return err
		}
	}
	var errs []error
	for _, n := range c.nodes {
		errs = append(errs, n.await())
	}
	return errors.Join(errs...)
}

// Add defines a node, which is yet to be started.
func (c *Cluster) Add(id int32) (*Node, error) {
	n := &Node{ID: id, cluster: c}
	c.nodes = append(c.nodes, n)
	return n, n.Move()
}

// Nodes returns the nodes in the order in which they were added.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Addrs returns the address of one listener on every node.
func (c *Cluster) Addrs(listener string) []string {
	var addrs []string
	for _, n := range c.nodes {
		addrs = append(addrs, n.Addr(listener))
	}
	return addrs
}

// Logs returns the end of every node's log.
func (c *Cluster) Logs() string {
	var b strings.Builder
	for _, n := range c.nodes {
		fmt.Fprintf(&b, "--- Kafka node %d\n%s\n", n.ID, n.log.Tail(20))
	}
	return b.String()
}

// Close kills the nodes and deletes their data.
func (c *Cluster) Close() {
	for _, n := range c.nodes {
		n.Kill()
	}
	for _, r := range c.reserved {
		r.Release()
	}
	_ = os.RemoveAll(c.dir)
}

func accepts(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
