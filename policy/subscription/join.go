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

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

// join parks a join while it is decided.
//
// The MEMBER_ID_REQUIRED round is decided like any other. If a refused client
// were given an id, the broker would count it as pending: every rebalance would
// wait for it, and its LeaveGroup would make the real member rebalance.
func (s *session) join(r *proxy.Request, rule *Rule, request join) proxy.Verdict {
	member := newMember(s.conn, r, request.memberID, request.instance)
	member.SessionMillis = request.sessionMillis
	if !rule.enforced() {
		s.watchUnenforcedJoin(r, rule, request.group, member)
		return proxy.Forward
	}
	if known, _, _ := s.manager.register.read(request.group); rule.Type == Failover && request.classic {
		// A rebalance is not held up for those whose places are settled.
		if recorded, found := known.Find(request.memberID); found && recorded.Ticket == "" {
			return proxy.Forward
		}
	}
	switch answer := s.access.Group(request.group, kmsg.ACLOperationRead); answer {
	case gate.Granted:
	case gate.Pending:
		return proxy.Park
	default:
		return r.Answer(request.refusal(gate.Refusal{Code: answer.Code()}))
	}
	// No heartbeat can pass a parked join, and a client that joins under a new
	// id is not to be refused because of its former self.
	s.manager.present.forgetConn(request.group, s.conn)

	standing := s.standing(request.group)
	member.Ticket = rand.Text()
	a := &attempt{
		join: request, conn: s.conn, rule: rule,
		applicant: membership.Applicant{Member: member, Classic: request.classic, Resumes: standing.resumes, Asked: standing.asked},
	}
	started := s.manager.joins.start(func(ctx context.Context) {
		s.manager.decide(ctx, a)
		s.conn.Resume(nil)
	})
	if !started {
		a.err = errors.New("this proxy is stopping, or holds too many joins")
		return s.conclude(r, a)
	}
	s.held = a
	return proxy.Park
}

func (s *session) resume(r *proxy.Request) proxy.Verdict {
	a := s.held
	if !a.decided() {
		return proxy.Park
	}
	s.held = nil
	if s.conn.ClientHungUp() {
		// It was stopped while it waited, and would hold the place for a session.
		s.manager.release(a.group, a.applicant.Ticket)
		return r.Answer(a.refusal(tryAgain()))
	}
	if rule := s.manager.ordered(a.group); rule == nil || !rule.enforced() {
		s.manager.release(a.group, a.applicant.Ticket)
		return s.Request(r)
	}
	return s.conclude(r, a)
}

func (s *session) conclude(r *proxy.Request, a *attempt) proxy.Verdict {
	if a.admitted() && time.Since(a.ticketed) > s.manager.timing.ticketLife/2 {
		a.err = errors.New("the control log took too long to answer")
	}
	standing := s.standing(a.group)
	standing.asked = a.applicant.Asked
	s.manager.report.join(a, &standing.logged)
	if a.admitted() {
		standing.resumes = ""
		s.watchJoin(r, a)
		return proxy.Forward
	}
	s.manager.release(a.group, a.applicant.Ticket)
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
	rival := a.decision.Rival
	return r.Answer(a.refusal(gate.Refusal{
		Code:    kerr.GroupMaxSizeReached.Code,
		Message: fmt.Sprintf("group %q is exclusive, and already has member %q with client id %q", a.group, rival.ID, rival.Client),
	}))
}

func tryAgain() gate.Refusal {
	return gate.Refusal{Code: kerr.CoordinatorLoadInProgress.Code, Message: "the proxy cannot decide on this member of the group yet; try again"}
}

// watchJoin settles an admitted join's ticket by the broker's reply.
func (s *session) watchJoin(r *proxy.Request, a *attempt) {
	var check *lateCheck
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		response, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		member := a.applicant.Member
		id, err := resultOf(response)
		member.ID = cmp.Or(id, member.ID)
		if err != nil {
			s.joinFailed(a, err)
			return proxy.Forward
		}
		if check == nil && a.alone && time.Since(a.ticketed) > s.manager.timing.ticketLife {
			check = s.checkLateJoin(a.group)
		}
		switch {
		case check != nil && !check.done:
			return proxy.Park
		case check != nil && check.crowded:
			s.conn.Ask(a.leave(member.ID), func(kmsg.Response) { s.manager.tidy(a.group, member.Ticket) })
			s.manager.report.withdrawn(a.group, member)
			reply.Replace(a.refusal(tryAgain()))
		default:
			s.saw(a.group, member)
			s.manager.confirm(a.group, member)
		}
		return proxy.Forward
	})
}

func (s *session) joinFailed(a *attempt, err error) {
	if disowned(err) {
		s.manager.present.forget(a.group, a.memberID)
	}
	switch {
	case errors.Is(err, kerr.MemberIDRequired):
		s.standing(a.group).resumes = a.applicant.Ticket
	case a.asksForID || !mayHaveJoined(err):
		s.manager.release(a.group, a.applicant.Ticket)
	}
}

type lateCheck struct{ done, crowded bool }

// checkLateJoin looks for a second member. A join that outlived its ticket, in
// a frozen proxy or a slow network, may have reached the broker after another.
// It is then taken out again before its client learns of any partition.
func (s *session) checkLateJoin(group string) *lateCheck {
	check := &lateCheck{}
	started := s.manager.upkeep.start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, s.manager.timing.ticketLife)
		defer cancel()
		found, err := groups.Members(ctx, s.manager.cluster.Kafka(), group)
		s.conn.Resume(func() { *check = lateCheck{done: true, crowded: err != nil || len(found.Members) > 1} })
	})
	if !started {
		return &lateCheck{done: true, crowded: true}
	}
	return check
}

func (s *session) watchUnenforcedJoin(r *proxy.Request, rule *Rule, group string, member membership.Member) {
	watch(r, func(id string, err error) {
		if err != nil {
			return
		}
		member.ID = cmp.Or(id, member.ID)
		s.saw(group, member)
		s.manager.joins.start(func(ctx context.Context) { s.manager.review(ctx, s.conn, rule, group, member) })
	})
}
