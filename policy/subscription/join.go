package subscription

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/groups/subscriptions"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/report"
	"penstock/proxy"
)

// join parks a join while it is decided.
//
// The MEMBER_ID_REQUIRED round is decided like any other. If a refused client
// were given an id, the broker would count it as pending: every rebalance would
// wait for it, and its LeaveGroup would make the real member rebalance.
func (h *joinHandler) join(r *proxy.Request, rule *subscriptions.Rule, request join) proxy.Verdict {
	if h.takingBack > 0 { // the broker may still list this member, which would pass for one that returns
		return proxy.Park
	}
	member := newMember(h.conn, r, request.memberID, request.instance)
	member.SessionMillis = request.sessionMillis
	if !rule.Enforced() {
		h.watchUnenforcedJoin(r, rule, request.group, member)
		return proxy.Forward
	}
	if known, _, _ := h.m.members.Read(request.group); rule.Type == subscriptions.Failover && request.classic {
		// A rebalance is not held up for those whose places are settled.
		if recorded, found := known.Find(request.memberID); found && recorded.Reservation == "" {
			return proxy.Forward
		}
	}
	switch answer := h.access.Group(request.group, kmsg.ACLOperationRead); answer {
	case gate.Granted:
	case gate.Pending:
		return proxy.Park
	default:
		return r.Answer(request.refusal(gate.Refusal{Code: answer.Code()}))
	}
	// No heartbeat can pass a parked join, and a client that joins under a new
	// id is not to be refused because of its former self.
	h.m.presence.ForgetConn(request.group, h.conn)

	state := h.state(request.group)
	member.Reservation = rand.Text()
	a := &attempt{
		join: request, conn: h.conn, rule: rule,
		joiner: membership.Joiner{Member: member, Classic: request.classic, Resumes: state.resumes, Asked: state.asked},
	}
	started := h.m.joins.Start(func(ctx context.Context) {
		h.m.decide(ctx, a)
		h.conn.Resume(nil)
	})
	if !started {
		a.err = errors.New("this proxy is stopping, or holds too many joins")
		return h.conclude(r, a)
	}
	h.held = a
	return proxy.Park
}

func (h *joinHandler) resume(r *proxy.Request) proxy.Verdict {
	a := h.held
	if !a.decided() {
		return proxy.Park
	}
	h.held = nil
	if h.conn.ClientHungUp() {
		// It was stopped while it waited, and would hold the place for a session.
		h.m.tracker.Release(a.group, a.joiner.Reservation)
		return r.Answer(a.refusal(tryAgain()))
	}
	if rule := h.m.catalog.Ordered(a.group); rule == nil || !rule.Enforced() {
		h.m.tracker.Release(a.group, a.joiner.Reservation)
		return h.Request(r)
	}
	return h.conclude(r, a)
}

func (h *joinHandler) conclude(r *proxy.Request, a *attempt) proxy.Verdict {
	if a.admitted() && time.Since(a.reservedAt) > h.m.timing.reservationLife/2 {
		a.err = errors.New("the control log took too long to answer")
	}
	state := h.state(a.group)
	state.asked = a.joiner.Asked
	h.m.metrics.join(a, &state.logged)
	if a.admitted() {
		state.resumes = ""
		h.watchJoin(r, a)
		return proxy.Forward
	}
	h.m.tracker.Release(a.group, a.joiner.Reservation)
	if a.err != nil || a.decision.Outcome == membership.Wait {
		return r.Answer(a.refusal(tryAgain()))
	}
	if a.decision.Outcome == membership.Mismatch {
		return r.Answer(a.refusal(gate.Refusal{
			Code:    kerr.InconsistentGroupProtocol.Code,
			Message: fmt.Sprintf("group %q is a failover group, and its members use the classic protocol; all must use the same one", a.group),
		}))
	}
	// This says no more than the client could learn from DescribeGroups.
	blocker := a.decision.Blocker
	return r.Answer(a.refusal(gate.Refusal{
		Code:    kerr.GroupMaxSizeReached.Code,
		Message: fmt.Sprintf("group %q is exclusive, and already has member %q with client id %q", a.group, blocker.ID, blocker.Client),
	}))
}

func tryAgain() gate.Refusal {
	return gate.Refusal{Code: kerr.CoordinatorLoadInProgress.Code, Message: "the proxy cannot decide on this member of the group yet; try again"}
}

// watchJoin settles an admitted join's reservation by the broker's reply.
func (h *joinHandler) watchJoin(r *proxy.Request, a *attempt) {
	var check *lateCheck
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		response, verdict := proxy.DecodeReply[kmsg.Response](reply)
		if response == nil {
			return verdict
		}
		member := a.joiner.Member
		id, err := resultOf(response)
		member.ID = cmp.Or(id, member.ID)
		if err != nil {
			h.joinFailed(a, err)
			return proxy.Forward
		}
		if check == nil && a.alone && time.Since(a.reservedAt) > h.m.timing.reservationLife {
			check = h.checkLateJoin(a.group)
		}
		switch {
		case check != nil && !check.done:
			return proxy.Park
		case check != nil && check.crowded:
			h.takingBack++
			h.conn.Ask(a.leave(member.ID), func(kmsg.Response) {
				h.takingBack--
				h.m.tracker.Prune(a.group, member.Reservation)
			})
			h.m.logger.Write(zap.WarnLevel, "took back a join that reached the broker too late", zap.String("group", a.group), zap.Object("consumer", report.Member(member)))
			reply.Replace(a.refusal(tryAgain()))
		default:
			h.saw(a.group, member)
			h.m.tracker.Confirm(a.group, member)
		}
		return proxy.Forward
	})
}

func (h *joinHandler) joinFailed(a *attempt, err error) {
	if memberRejected(err) {
		h.m.presence.Forget(a.group, a.memberID)
	}
	switch {
	case errors.Is(err, kerr.MemberIDRequired):
		h.state(a.group).resumes = a.joiner.Reservation
	case a.asksForID || !mayHaveJoined(err):
		h.m.tracker.Release(a.group, a.joiner.Reservation)
	}
}

type lateCheck struct{ done, crowded bool }

// checkLateJoin looks for a second member. A join that outlived its reservation, in
// a frozen proxy or a slow network, may have reached the broker after another.
// It is then taken out again before its client learns of any partition.
func (h *joinHandler) checkLateJoin(group string) *lateCheck {
	check := &lateCheck{}
	started := h.m.tracker.Pool.Start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, h.m.timing.reservationLife)
		defer cancel()
		found, err := groups.DescribeConsumers(ctx, h.m.cluster.Kafka(), group)
		h.conn.Resume(func() { *check = lateCheck{done: true, crowded: err != nil || len(found.Members) > 1} })
	})
	if !started {
		return &lateCheck{done: true, crowded: true}
	}
	return check
}

func (h *joinHandler) watchUnenforcedJoin(r *proxy.Request, rule *subscriptions.Rule, group string, member membership.Member) {
	watch(r, func(id string, err error) {
		if err != nil {
			return
		}
		member.ID = cmp.Or(id, member.ID)
		h.saw(group, member)
		h.m.joins.Start(func(ctx context.Context) { h.m.reportUnenforced(ctx, h.conn, rule, group, member) })
	})
}
