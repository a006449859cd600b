package simulation

import (
	"fmt"
	"slices"

	"penstock/internal/control"
	"penstock/internal/control/controlsim"
	"penstock/policy/lease/internal/stored"
)

const key = stored.Prefix + "ledger/0"

// logic is what is on trial, as values, so that a test can break one part.
type logic struct {
	decide   func(*stored.Lease, stored.Attempt, stored.IsOpen) (stored.Outcome, stored.Lease)
	settled  func(*stored.Lease, func(string) bool) bool
	absences func(*stored.Lease, func(string) bool) []stored.Absence
	self     func(*controlsim.Member) (control.ProxyID, bool)
	barrier  func(*controlsim.Log) int64
}

func realLogic() logic {
	return logic{stored.Decide, (*stored.Lease).EvictionsSeen, (*stored.Lease).Absences, (*controlsim.Member).Self, (*controlsim.Log).End}
}

type proxy struct {
	*world
	*controlsim.Member
	conns       []*conn
	pausedUntil int
	reconciling bool // a command of its reconciler is on its way
}

type conn struct {
	number, producer int
	// called is when its present attempt began, and barrier the end of the log then.
	called, barrier int64
	busy            bool
}

func (c *conn) set() conns     { return 1 << c.number }
func (c *conn) connID() uint64 { return uint64(c.number) + 1 }

// identity makes producer 0 plain, and the others idempotent.
func identity(producer int) stored.Producer {
	return stored.Producer{Principal: "User:ann", Address: "10.0.0.7", ClientID: fmt.Sprint(producer), ID: int64(producer) + stored.NoID}
}

func numberOf(p stored.Producer) int { return int(p.ID - stored.NoID) }

// view is the lease as a proxy has read it.
type view struct {
	state    *control.State
	self     string
	lease    *stored.Lease
	position int64
}

func (v view) alive(proxy string) bool { return v.state.Alive(control.ProxyID(proxy)) }

func (p *proxy) view() (v view, acting bool) {
	self, acting := p.self(p.Member)
	v = view{state: p.State(), self: string(self)}
	if entry, found := v.state.Get(key); found {
		var err error
		if v.lease, err = stored.Decode(entry.Value, entry.Generation); err != nil {
			panic(err)
		}
		v.position = entry.Generation
	}
	return v, acting && self != ""
}

func (p *proxy) wants(connID uint64) bool {
	return slices.ContainsFunc(p.conns, func(c *conn) bool { return c.connID() == connID })
}

func (p *proxy) disconnect(c *conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	p.record(p.tick(), event{kind: disconnected, conns: c.set()})
}

// write forwards a connection's batch if the lease lists it, and otherwise takes its attempt one step on.
func (p *proxy) write(c *conn) {
	v, acting := p.view()
	if !acting || c.busy {
		return
	}
	// Each connection leads to another broker, so that a plain producer is never its own lookalike.
	listed := stored.Connection{Proxy: v.self, ID: c.connID(), Broker: int32(c.number)}
	e := event{producer: c.producer, conns: c.set()}
	if v.lease != nil && slices.Contains(v.lease.Connections, listed) {
		if c.called = 0; p.settled(v.lease, v.alive) {
			e.kind, e.generation = forwarded, v.lease.Generation
			p.record(p.tick(), e)
		}
		return
	}
	if c.called == 0 {
		c.called, c.barrier = p.tick(), p.barrier(p.log)
	}
	attempt := stored.Attempt{Producer: identity(c.producer), Connection: listed, Mode: p.mode, Since: v.state.Next()}
	outcome, next := p.decide(v.lease, attempt, func(s stored.Connection) bool { return v.alive(s.Proxy) && (s.Proxy != v.self || p.wants(s.ID)) })
	e.kind = map[stored.Outcome]kind{
		stored.Grant: granted, stored.Join: joined, stored.Fence: fenced, stored.Refuse: refused, stored.Queue: queued, stored.LockedOut: lockedOut,
	}[outcome]
	switch {
	case e.kind == refused && v.state.Next() >= c.barrier:
		p.record(c.called, e)
		c.called = 0
	case e.kind == refused:
	case e.kind == "" || (e.kind == queued || e.kind == lockedOut) && !v.lease.NeedsStoring(outcome, attempt):
		c.called = 0
	default:
		c.busy, e.generation = true, next.Generation
		p.store(v, next, c.called, e, func() { c.busy, c.called = false, 0 })
	}
}

// reconcile does one of the reconciler's steps. Grace and lockout may run out at any moment.
func (p *proxy) reconcile() {
	v, acting := p.view()
	if !acting || p.reconciling || v.lease == nil {
		return
	}
	var e event
	if !v.lease.Reconcile(v.self, v.alive, p.wants) {
		absences := p.absences(v.lease, v.alive)
		if len(absences) == 0 || p.random.IntN(2) == 0 {
			return
		}
		absence := absences[p.random.IntN(len(absences))]
		e = event{kind: expired, producer: numberOf(v.lease.Holder), generation: absence.Generation}
		for _, lockout := range v.lease.Lockouts {
			if absence.LockedOut && lockout.Generation == absence.Generation {
				e.kind, e.producer = lockoutEnded, numberOf(lockout.Producer)
			}
		}
		v.lease.Lapse(absence)
	}
	p.reconciling = true
	p.store(v, *v.lease, p.tick(), e, func() { p.reconciling = false })
}

func (p *proxy) revoke() {
	if v, acting := p.view(); acting && v.lease != nil && !v.lease.Free {
		e := event{kind: revoked, producer: numberOf(v.lease.Holder), generation: v.lease.Generation}
		v.lease.Revoke()
		p.store(v, *v.lease, p.tick(), e, func() {})
	}
}

// store submits the next lease. If that wins, the event lasts until the proxy reads it back, should it ever do so.
func (p *proxy) store(v view, next stored.Lease, called int64, e event, done func()) {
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
