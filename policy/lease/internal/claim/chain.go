package claim

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/admission"
	"penstock/policy/lease/internal/pool"
	"penstock/policy/lease/internal/rules"
	"penstock/proxy"
)

var (
	_, _, _ proxy.Selective   = (*poolJoiners)(nil), (*assigners)(nil), (*senders)(nil)
	_, _, _ proxy.IdleHandler = poolJoiner{}, (*assigner)(nil), (*sender)(nil)
)

// Around returns the chain, with the admission's interceptor in its middle.
func (m *Manager) Around(middle *admission.Interceptor) []proxy.Interceptor {
	first := &assigners{manager: m, admission: middle}
	first.senders = &senders{manager: m, assigners: first}
	return []proxy.Interceptor{&poolJoiners{manager: m, admission: middle}, first, middle, first.senders}
}

// poolJoiners has a pool's connection join its pool at its first write to any topic. It is then
// never idle, so the admission sees those writes too, which tell a pool from copies of a program.
type poolJoiners struct {
	gate.NoTopics
	manager   *Manager
	admission *admission.Interceptor
}

// Wants opens a handler at the handshake, so that it can say whether its connection may be a pool's.
func (i *poolJoiners) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.ApiVersions || key == kmsg.Produce && len(i.manager.leases.Rules().All) > 0 {
		return proxy.Early
	}
	return proxy.Ignore
}

func (i *poolJoiners) Open(conn *proxy.Conn) proxy.Handler { return poolJoiner{conn, i.admission} }

type poolJoiner struct {
	conn      *proxy.Conn
	admission *admission.Interceptor
}

func (j poolJoiner) Request(r *proxy.Request) proxy.Verdict {
	if pool.Recognises(j.conn, r) {
		j.conn.Handler(j.admission).(*admission.Handler).JoinPool(r) // the chain has both
	}
	return proxy.Forward
}

func (j poolJoiner) Idle() bool { return !pool.MayBelong(j.conn) }

func (poolJoiner) Close() {}

type assigners struct {
	manager   *Manager
	admission *admission.Interceptor
	senders   *senders
}

// Wants asks for the requests that can name a claim topic.
func (i *assigners) Wants(key kmsg.Key) proxy.Interest {
	switch {
	case key != kmsg.Produce && key != kmsg.AddPartitionsToTxn, len(i.manager.leases.Rules().ByClaimTopic) == 0 && i.manager.users.Load() == 0:
		return proxy.Ignore
	case key == kmsg.Produce:
		return proxy.Early
	}
	return proxy.Whole
}

// claimTopics is the rules as a proxy.TopicSet.
type claimTopics rules.Set

func (s *claimTopics) HasTopic(name string) bool { return s.ByClaimTopic[name] != nil }

func (i *assigners) ProduceTopics([]byte) proxy.TopicSet {
	return (*claimTopics)(i.manager.leases.Rules())
}

func (i *assigners) Open(conn *proxy.Conn) proxy.Handler {
	handler := conn.Handler(i.admission).(*admission.Handler) // the chain has both
	return &assigner{
		manager: i.manager, conn: conn, senders: i.senders,
		admission: handler, leases: handler.Leases, access: gate.AccessOf(i.manager.cluster, conn),
	}
}

// senders has no topics. An assigner opens its sender, which then stops being idle.
type senders struct {
	gate.NoTopics
	manager   *Manager
	assigners *assigners
}

// Wants asks for whatever may have been readdressed.
func (i *senders) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce && i.manager.users.Load() > 0 {
		return proxy.Early
	}
	return proxy.Ignore
}

func (i *senders) Open(conn *proxy.Conn) proxy.Handler {
	a := conn.Handler(i.assigners).(*assigner) // the chain has both
	s := &sender{manager: i.manager, conn: conn, assigner: a, leases: a.leases}
	s.delivery = a.admission.NewDelivery(s.send)
	return s
}
