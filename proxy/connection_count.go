package proxy

import (
	"fmt"
	"net/netip"
	"sync"

	"penstock/internal/wake"
)

// connectionCount counts the open client connections, in all and by address. The two are
// entered apart, since a load balancer tells the address only later.
type connectionCount struct {
	limit, addressLimit int

	mu        sync.Mutex
	total     int
	byAddress map[netip.Addr]int
	emptied   wake.Signal // sent when the last connection leaves
}

func newConnectionCount(limits Limits) *connectionCount {
	return &connectionCount{
		limit: limits.MaxConnections, addressLimit: limits.MaxConnectionsPerAddress,
		byAddress: map[netip.Addr]int{}, emptied: wake.New(),
	}
}

func (c *connectionCount) open() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

func (c *connectionCount) enter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total >= c.limit {
		return fmt.Errorf("%d connections are open; see limits.max_connections", c.limit)
	}
	c.total++
	return nil
}

func (c *connectionCount) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total--; c.total == 0 {
		c.emptied.Send()
	}
}

func (c *connectionCount) enterFrom(address netip.Addr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[address] >= c.addressLimit {
		return fmt.Errorf("%d connections from this address are open; see limits.max_connections_per_address", c.addressLimit)
	}
	c.byAddress[address]++
	return nil
}

func (c *connectionCount) leaveFrom(address netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[address]--; c.byAddress[address] == 0 {
		delete(c.byAddress, address)
	}
}
