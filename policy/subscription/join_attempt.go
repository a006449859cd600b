package subscription

import (
	"context"
	"sync/atomic"
	"time"

	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

// attempt is one join on its way to a decision. It belongs to the deciding
// goroutine until that has finished, and then to the connection's loop.
type attempt struct {
	join
	conn     *proxy.Conn
	rule     *subscriptions.Rule
	joiner   membership.Joiner
	decision membership.Decision
	// reservedAt is a moment before any other proxy could have seen the reservation.
	reservedAt time.Time
	// alone is true in an exclusive group, unless it had several members before it was enforced.
	alone bool
	// err says why there is no decision.
	err error

	// ended is set by whichever comes first, the decision or the connection's
	// end. The one that comes second gives back the reservation.
	ended atomic.Bool
}

func (a *attempt) decided() bool { return a.ended.Load() }

// end reports whether the attempt had ended already.
func (a *attempt) end() bool { return a.ended.Swap(true) }

func (a *attempt) admitted() bool {
	return a.err == nil && a.decision.Outcome == membership.Admit
}

// decide runs an attempt until it has an outcome or can be held no longer.
func (m *manager) decide(ctx context.Context, a *attempt) {
	if a.rule.Type == subscriptions.Failover {
		m.applyPolicy(ctx, a, membership.Group.Failover)
	} else {
		m.applyPolicy(ctx, a, membership.Group.Exclusive)
	}
	if a.end() {
		m.tracker.Release(a.group, a.joiner.Reservation)
	}
}

// reportUnenforced reports a member that got into a group only because its rule is not
// enforced. Each member is judged once, when it is first recorded.
func (m *manager) reportUnenforced(ctx context.Context, conn *proxy.Conn, rule *subscriptions.Rule, group string, member membership.Member) {
	known, _, err := m.members.Read(group)
	if _, recorded := known.Find(member.ID); recorded || err != nil {
		return
	}
	a := &attempt{join: join{group: group, hold: longestHold}, conn: conn, rule: rule, joiner: membership.Joiner{Member: member}}
	if _, a.err = m.tracker.Record(ctx, group, member); a.err == nil {
		m.applyPolicy(ctx, a, membership.Group.DryRun)
	}
	m.metrics.join(a, new(string))
}

type policy func(membership.Group, membership.View, membership.Joiner) membership.Decision

// applyPolicy applies a policy again and again for as long as it says to wait.
func (m *manager) applyPolicy(ctx context.Context, a *attempt, decide policy) {
	m.metrics.held.Inc()
	defer m.metrics.held.Dec()
	limit := time.NewTimer(a.hold)
	defer limit.Stop()
	for {
		a.err = m.members.Update(ctx, a.group, func(found members.Observed) membership.Group {
			a.joiner.Proxy, a.alone = found.Self, len(found.Listed) <= 1 && a.rule.Type == subscriptions.Exclusive
			a.decision, a.reservedAt = decide(found.Group, found.View, a.joiner), time.Now()
			return a.decision.Next
		})
		if a.err != nil {
			return
		}
		a.joiner.Asked = a.decision.Asked
		if a.decision.Outcome != membership.Wait {
			return
		}
		select {
		case <-time.After(m.timing.poll):
		case <-limit.C:
			return
		case <-m.draining:
			return
		}
		rule := m.catalog.Ordered(a.group)
		if a.ended.Load() || a.conn.ClientHungUp() || rule == nil || rule.Enforced() != a.rule.Enforced() || rule.Type != a.rule.Type {
			return
		}
	}
}
