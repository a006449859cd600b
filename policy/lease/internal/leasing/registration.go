package leasing

import (
	"slices"

	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// registration is a connection's own note that a lease lists it, or has been asked
// to: as the holder, in line or locked out. Only the control log says whether it counts.
type registration struct {
	key   string
	entry *registryEntry

	// grant is the log position at which it started a lease, or zero.
	grant int64
	// accepted says that the broker has not turned its writes down. Until
	// then, unanswered counts those whose replies are being watched.
	accepted   bool
	unanswered int

	// What the log said at position, for proxy self, and how much of the log had
	// been read when that was last checked.
	self       string
	checked    int64
	position   int64
	listed     bool
	producerID int64
}

// admits reports whether the log lets this connection carry a producer's batch. It
// costs a comparison while the log is unchanged, and a lookup after a change to
// some other lease.
func (r *registration) admits(v View, producerID int64) bool {
	if v.State.Next() != r.checked || v.Self != r.self {
		if entry, _ := v.State.Get(r.key); entry.Generation != r.position || v.Self != r.self {
			r.reread(v)
		}
		r.self, r.checked = v.Self, v.State.Next()
	}
	return r.listed && r.producerID == producerID && r.entry.use()
}

func (r *registration) reread(v View) {
	lease, position, err := v.lease(r.key)
	r.position, r.listed = position, false
	if err == nil && lease != nil {
		r.producerID = lease.Holder.ID
		r.listed = slices.ContainsFunc(lease.Connections, func(c stored.Connection) bool { return c.Proxy == v.Self && c.ID == r.entry.id })
	}
	if r.listed {
		r.entry.waiting.Store(false)
	}
}

// admits goes by the present view. reg may be nil.
func (m *Manager) admits(reg *registration, producerID int64) bool {
	v, ok := m.View()
	return ok && reg != nil && reg.admits(v, producerID)
}

// Admits reports whether a lease lists this connection, for this producer as its holder.
func (c *Conn) Admits(leased stored.Resource, producerID int64) bool {
	return c.manager.admits(c.registrations[leased], producerID)
}

// Admitted is what Admits said last, although the log may have moved on.
func (c *Conn) Admitted(leased stored.Resource, producerID int64) bool {
	reg := c.registrations[leased]
	return reg != nil && reg.listed && reg.producerID == producerID
}

// AdmitsFunc returns Admits for use on one other goroutine.
func (c *Conn) AdmitsFunc(leased stored.Resource, producerID int64) func() bool {
	reg := c.registrations[leased]
	if reg != nil {
		reg = new(*reg)
	}
	return func() bool { return c.manager.admits(reg, producerID) }
}

// Registered reports whether the connection has any part in a lease, or has asked for one.
func (c *Conn) Registered(leased stored.Resource) bool { return c.registrations[leased] != nil }

// register returns the connection's registration with a lease, which may be new.
func (c *Conn) register(leased stored.Resource, p stored.Producer) *registration {
	reg := c.registrations[leased]
	if reg == nil {
		reg = &registration{key: leased.Key(), entry: c.manager.registry.add(registryKey{leased, p})}
		c.registrations[leased] = reg
	}
	return reg
}

// current returns the connection's registration with a lease, or its pool's, unless that has been idle too long.
func (c *Conn) current(leased stored.Resource, p stored.Producer) *registration {
	if reg := c.registrations[leased]; reg != nil && reg.entry.lapsed() {
		c.Release(leased)
	}
	if p.Pools && c.manager.registry.isPooled(registryKey{leased, p}) {
		return c.register(leased, p)
	}
	return c.registrations[leased]
}

// Release gives up the connection's part in a lease. If it was the holder's last, the grace begins.
func (c *Conn) Release(leased stored.Resource) {
	if reg := c.registrations[leased]; reg != nil {
		c.unregister(reg, proxy.ByClient)
	}
}

// unregister gives the longer grace to what the proxy disconnected. A broker's failure
// often takes a writer down too, and its successor must not wait for that; but through
// a claim topic, the successor can take another partition.
func (c *Conn) unregister(reg *registration, by proxy.Party) {
	delete(c.registrations, reg.entry.resource)
	c.last = nil
	c.manager.registry.cancel(reg.entry, by == proxy.ByProxy || by == proxy.ByBroker && reg.entry.producer.ClaimTopic != "")
	c.manager.dirty.add(reg.key)
}
