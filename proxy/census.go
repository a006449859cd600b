package proxy

import (
	"net/netip"
	"sync"

	"penstock/internal/wake"
)

// census counts the open client connections, in all and by address. The two are
// entered apart, since a load balancer tells the address only later.
type census struct {
	limit, addressLimit int

	mu        sync.Mutex
	total     int
	byAddress map[netip.Addr]int
	emptied   wake.Signal // sent when the last connection leaves
}

func newCensus(limits Limits) *census {
	return &census{
		limit: limits.MaxConnections, addressLimit: limits.MaxConnectionsPerAddress,
		byAddress: map[netip.Addr]int{}, emptied: wake.New(),
	}
}

func (c *census) open() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

func (c *census) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total >= c.limit {
		return false
	}
	c.total++
	return true
}

func (c *census) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total--; c.total == 0 {
		c.emptied.Send()
	}
}

func (c *census) enterFrom(address netip.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[address] >= c.addressLimit {
		return false
	}
	c.byAddress[address]++
	return true
}

func (c *census) leaveFrom(address netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[address]--; c.byAddress[address] == 0 {
		delete(c.byAddress, address)
	}
}
