package leasing

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/control"
	"penstock/policy/lease/internal/produce"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// Withdraw gives back the leases that were taken for the request, and not kept.
func (a *Acquisition) Withdraw() {
	a.leases.withdraw(slices.Collect(maps.Keys(a.taken)))
	clear(a.taken)
}

// Keep has an admitted write's lease outlast the request.
func (a *Acquisition) Keep(w *Write) { delete(a.taken, w.registration) }

// Forwarded keeps the leases under which r goes on, unless the broker turns their
// first writes down. answered says which writes the proxy acknowledges itself.
func (a *Acquisition) Forwarded(r *proxy.Request, writes []*Write, answered func(*Write) bool) {
	first := make(map[produce.Address]*registration)
	a.leases.waitingSince = 0
	for _, w := range writes {
		if reg := w.registration; w.Rule != nil && w.Admitted {
			a.Keep(w)
			if reg.accepted = reg.accepted || !r.ExpectsReply() || answered(w); !reg.accepted {
				first[w.Address] = reg
			}
		}
	}
	a.Withdraw()
	if len(first) > 0 {
		a.leases.watch(r, first)
	}
}

// withdraw gives up registrations under which nothing was written. A lease that one of
// them started, and that no other connection can have joined, ends with no grace.
// But one who has waited keeps its place, or its grace if its turn had come.
func (c *Conn) withdraw(regs []*registration) {
	v, _ := c.manager.View()
	var edits []edit
	for _, reg := range regs {
		lease, position, err := v.lease(reg.key)
		if err == nil && lease != nil && lease.Unused(reg.grant) && !reg.accepted && reg.unanswered == 0 && !reg.entry.producer.Pools {
			edits = append(edits, ending(reg.entry.resource, position, lease, (*stored.Lease).End))
		}
	}
	for len(edits) > 0 {
		command, count := pack(edits)
		packed := edits[:count]
		c.manager.log.Submit(command, func(result control.Result, err error) {
			if err == nil && result.Won {
				c.manager.report.withdrawn(packed)
			}
		})
		edits = edits[count:]
	}
	for _, reg := range regs {
		if c.registrations[reg.entry.resource] == reg && !reg.entry.waiting.Load() {
			c.unregister(reg, proxy.ByClient)
		}
	}
}

// watch withdraws the registrations of those writes that the broker turns down.
func (c *Conn) watch(r *proxy.Request, writes map[produce.Address]*registration) {
	for _, reg := range writes {
		reg.unanswered++
	}
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		codes := maps.Collect(produce.Codes(reply))
		var unused []*registration
		for address, reg := range writes {
			reg.unanswered--
			if reg.accepted = reg.accepted || !isRejection(codes[address]); !reg.accepted && reg.unanswered == 0 {
				unused = append(unused, reg)
			}
		}
		c.withdraw(unused)
		return proxy.Forward
	})
}

// AddedToTransaction takes the coordinator's answer for a partition that was leased
// before any write. It frees one that the coordinator has turned down.
func (c *Conn) AddedToTransaction(partition stored.Resource, code int16) {
	reg := c.registrations[partition]
	switch {
	case reg == nil || reg.accepted:
	case code == 0:
		// Once accepted, its writes do not wait for an evicted holder's proxies.
		v, ok := c.manager.View()
		lease, _, err := v.lease(reg.key)
		reg.accepted = ok && err == nil && lease != nil && lease.EvictionsSeen(v.Alive)
	case code != kerr.ConcurrentTransactions.Code && isRejection(code):
		c.withdraw([]*registration{reg})
	}
}

// isRejection reports whether code ends a write's chances on this connection.
// After other errors the write may have landed, or the client will retry here.
func isRejection(code int16) bool {
	switch code {
	case 0, kerr.DuplicateSequenceNumber.Code, kerr.UnknownServerError.Code:
		return false
	case kerr.NotLeaderForPartition.Code, kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.CorruptMessage.Code:
		return true
	}
	return !kerr.IsRetriable(kerr.ErrorForCode(code))
}
