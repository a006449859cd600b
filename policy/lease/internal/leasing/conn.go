package leasing

import (
	"time"

	"penstock/internal/gate"
	"penstock/internal/leased"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// refusalLogInterval is the least time between one connection's log lines.
const refusalLogInterval = 10 * time.Second

// Conn is one connection's side of its leases.
type Conn struct {
	// Claimed names the claim topic behind each partition that is written through one.
	Claimed map[stored.Resource]string
	// PoolWritesElsewhere is set if the client pools its connections. It reports
	// whether they have written to more than claim topics.
	PoolWritesElsewhere func() bool

	manager       *Manager
	conn          *proxy.Conn
	access        *gate.Access
	registrations map[stored.Resource]*registration
	// last is the one that Holds found last, which spares most writes a lookup.
	last *registration

	// waitingSince is the log position at which it took its first place in a line,
	// and waitedAt when it last asked for one.
	waitingSince int64
	waitedAt     time.Time
	// unavailableSince is when it first found the control log unusable.
	unavailableSince    time.Time
	refusedAt, loggedAt time.Time
	loggedReason        produce.Reason
}

// Open returns a connection's Conn. Close must follow.
func (m *Manager) Open(conn *proxy.Conn, access *gate.Access) *Conn {
	return &Conn{manager: m, conn: conn, access: access, registrations: make(map[stored.Resource]*registration)}
}

// Close gives up the connection's part in every lease.
func (c *Conn) Close() {
	for _, reg := range c.registrations {
		c.unregister(reg, c.conn.EndedBy())
	}
}

// Holds reports whether a write may go on with no closer look. It takes no lock and allocates nothing.
func (c *Conn) Holds(rule *rules.Rule, partition stored.Resource, producerID int64) bool {
	if !rule.Allows(c.conn.Principal(), producerID) {
		return false
	}
	if rule.Shared() {
		return true
	}
	if resource := rule.Leased(partition); c.last == nil || c.last.entry.resource != resource {
		c.last = c.registrations[resource]
	}
	if reg := c.last; reg == nil || !reg.accepted || c.manager.leaving.Load() || !c.manager.admits(reg, producerID) {
		return false
	}
	c.unavailableSince = time.Time{}
	return true
}

// MayTransact reports whether a rule lets this connection write under a transactional id.
// The proxy's own writers always may, since it has the right to fence its own ids.
func (c *Conn) MayTransact(rule *rules.Rule, id string) bool {
	return rule.AllowsTransaction(id) || c.conn.InProcess()
}

// Identify describes a producer that writes on this connection.
func (c *Conn) Identify(clientID string, producerID int64) stored.Producer {
	if clientID == leased.HTTPClientID && !c.conn.InProcess() {
		clientID += " (Kafka client)" // any client can choose that id, and a lease would take it for the HTTP side
	}
	return stored.Producer{
		Principal: stored.Clip(c.conn.Principal()), Address: c.conn.RemoteAddr().Addr().Unmap().String(),
		ClientID: stored.Clip(clientID), ID: producerID, Pools: c.PoolWritesElsewhere != nil && producerID == stored.NoID,
	}
}

// neverDisplaced is true of the proxy's own writers, whose producer ids outlast any one
// piece of work, and of a plain producer with acks=0: taken for its own predecessor, it
// would lose every record and never know.
func (c *Conn) neverDisplaced(producerID int64, acks int16) bool {
	return c.conn.InProcess() || producerID == stored.NoID && acks == 0
}

func (c *Conn) logRefusal(resource stored.Resource, producer stored.Producer, w *Write, now time.Time) {
	why := w.Refusal.Reason
	var holder *stored.Producer
	if w.Lease != nil && !w.Lease.Free && why != produce.ReasonUnavailable && why != produce.ReasonSequence {
		holder = &w.Lease.Holder
	}
	if c.MayLog(why, now) {
		c.manager.report.refused(resource, producer, holder, w.Refusal)
	}
}

// MayLog allows a connection one line for each run of one reason, and then one in a while.
func (c *Conn) MayLog(why produce.Reason, now time.Time) bool {
	if why == c.loggedReason && now.Sub(c.loggedAt) < refusalLogInterval {
		return false
	}
	c.loggedAt, c.loggedReason = now, why
	return c.manager.report.refusalLines.Allow()
}
