package simulation

import (
	"fmt"
	"slices"

	"penstock/internal/control"
	"penstock/internal/control/controlsim"
	"penstock/policy/lease/internal/ledger"
)

const key = ledger.Prefix + "ledger/0"

// logic is what is on trial, as values, so that a test can break one part.
type logic struct {
	decide   func(*ledger.Record, ledger.Claim, ledger.Occupied) (ledger.Outcome, ledger.Record)
	settled  func(*ledger.Record, func(string) bool) bool
	absences func(*ledger.Record, func(string) bool) []ledger.Absence
	self     func(*controlsim.Member) (control.ProxyID, bool)
	barrier  func(*controlsim.Log) int64
}

func realLogic() logic {
	return logic{ledger.Decide, (*ledger.Record).Settled, (*ledger.Record).Absences, (*controlsim.Member).Self, (*controlsim.Log).End}
}

type proxy struct {
	*world
	*controlsim.Member
	conns       []*conn
	pausedUntil int
	keeping     bool // a command of its keeper is on its way
}

type conn struct {
	number, producer int
	// called is when its present claim began, and barrier the end of the log then.
	called, barrier int64
	busy            bool
}

func (c *conn) set() conns     { return 1 << c.number }
func (c *conn) ticket() uint64 { return uint64(c.number) + 1 }

// identity makes producer 0 plain, and the others idempotent.
func identity(producer int) ledger.Producer {
	return ledger.Producer{Principal: "User:ann", Address: "10.0.0.7", ClientID: fmt.Sprint(producer), ID: int64(producer) + ledger.NoID}
}

func numberOf(p ledger.Producer) int { return int(p.ID - ledger.NoID) }

// view is the lease as a proxy has read it.
type view struct {
	state    *control.State
	self     string
	lease    *ledger.Record
	position int64
}

func (v view) alive(proxy string) bool { return v.state.Alive(control.ProxyID(proxy)) }

func (p *proxy) view() (v view, acting bool) {
	self, acting := p.self(p.Member)
	v = view{state: p.State(), self: string(self)}
	if entry, found := v.state.Get(key); found {
		var err error
		if v.lease, err = ledger.Decode(entry.Value, entry.Generation); err != nil {
			panic(err)
		}
		v.position = entry.Generation
	}
	return v, acting && self != ""
}

func (p *proxy) wants(ticket uint64) bool {
	return slices.ContainsFunc(p.conns, func(c *conn) bool { return c.ticket() == ticket })
}

func (p *proxy) disconnect(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	p.record(p.tick(), event{kind: disconnected, conns: c.set()})
}

// write forwards a connection's batch if it has a seat, and otherwise takes its claim one step on.
func (p *proxy) write(c *conn) {
	v, acting := p.view()
	if !acting || c.busy {
		return
	}
	// Each connection leads to another broker, so that a plain producer is never its own twin.
	seat := ledger.Seat{Proxy: v.self, Ticket: c.ticket(), Broker: int32(c.number)}
	e := event{producer: c.producer, conns: c.set()}
	if v.lease != nil && slices.Contains(v.lease.Seats, seat) {
		if c.called = 0; p.settled(v.lease, v.alive) {
			e.kind, e.generation = forwarded, v.lease.Generation
			p.record(p.tick(), e)
		}
		return
	}
	if c.called == 0 {
		c.called, c.barrier = p.tick(), p.barrier(p.log)
	}
	claim := ledger.Claim{Producer: identity(c.producer), Seat: seat, Mode: p.mode, Since: v.state.Next()}
	outcome, next := p.decide(v.lease, claim, func(s ledger.Seat) bool { return v.alive(s.Proxy) && (s.Proxy != v.self || p.wants(s.Ticket)) })
	e.kind = map[ledger.Outcome]kind{
		ledger.Grant: granted, ledger.Join: joined, ledger.Fence: fenced, ledger.Refuse: refused, ledger.Queue: queued, ledger.Barred: barred,
	}[outcome]
	switch {
	case e.kind == refused && v.state.Next() >= c.barrier:
		p.record(c.called, e)
		c.called = 0
	case e.kind == refused:
	case e.kind == "" || (e.kind == queued || e.kind == barred) && !v.lease.IsNews(outcome, claim):
		c.called = 0
	default:
		c.busy, e.generation = true, next.Generation
		p.store(v, next, c.called, e, func() { c.busy, c.called = false, 0 })
	}
}

// keep does one of the keeper's chores. Grace and lockout may run out at any moment.
func (p *proxy) keep() {
	v, acting := p.view()
	if !acting || p.keeping || v.lease == nil {
		return
	}
	var e event
	if !v.lease.Tend(v.self, v.alive, p.wants) {
		absences := p.absences(v.lease, v.alive)
		if len(absences) == 0 || p.random.IntN(2) == 0 {
			return
		}
		absence := absences[p.random.IntN(len(absences))]
		e = event{kind: expired, producer: numberOf(v.lease.Holder), generation: absence.Generation}
		for _, bar := range v.lease.Bars {
			if absence.Barred && bar.Generation == absence.Generation {
				e.kind, e.producer = pardoned, numberOf(bar.Producer)
			}
		}
		v.lease.Lapse(absence)
	}
	p.keeping = true
	p.store(v, *v.lease, p.tick(), e, func() { p.keeping = false })
}

func (p *proxy) revoke() {
	if v, acting := p.view(); acting && v.lease != nil && !v.lease.Free {
		e := event{kind: revoked, producer: numberOf(v.lease.Holder), generation: v.lease.Generation}
		v.lease.Revoke()
		p.store(v, *v.lease, p.tick(), e, func() {})
	}
}

// store submits the next record. If that wins, the event lasts until the proxy reads it back, should it ever do so.
func (p *proxy) store(v view, next ledger.Record, called int64, e event, done func()) {
	value, operation := "", -1
	if !next.Empty() {
		value = next.Encode()
	}
	p.Swap(key, v.position, value, func(position int64) {
		if e.generation == 0 {
			e.generation = position
		}
		if e.kind != "" {
			operation = p.record(called, e)
		}
	}, func() {
		if operation >= 0 {
			p.history[operation].Return = p.tick()
		}
		done()
	})
}
