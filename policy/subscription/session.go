package subscription

import (
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

const (
	maxStandings      = 1024
	maxClientIDLength = 255
)

// session watches the group requests of one connection.
type session struct {
	manager   *Manager
	conn      *proxy.Conn
	access    *gate.Access
	standings map[string]*standing // by group
	// held is the parked join, if there is one.
	held *attempt
}

// standing is what a connection carries from one join of a group to the next.
type standing struct {
	// resumes is the ticket of a MEMBER_ID_REQUIRED round that awaits its sequel.
	resumes string
	asked   membership.Inquiry
	// logged is the last outcome that was logged, so that retries are not.
	logged string
}

// Request handles a request that names a group.
func (s *session) Request(r *proxy.Request) proxy.Verdict {
	if s.held != nil {
		return s.resume(r)
	}
	if gate.AboutOffsets(r.Key()) {
		return s.deferOffsets(r)
	}
	group, err := groups.Named(r)
	if err != nil {
		return r.Close(err)
	}
	rule, unusable := s.manager.ordered(group), s.manager.book.Load().unusable[group] != nil
	if rule == nil && !unusable {
		return proxy.Forward
	}
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	if unusable {
		return turnAway(r, decoded)
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		if request.ProtocolType == groups.ConsumerProtocolType {
			return s.join(r, rule, classicJoin(request))
		}
	case *kmsg.HeartbeatRequest:
		s.watchHeartbeat(r, group, newMember(s.conn, r, request.MemberID, groups.OrEmpty(request.InstanceID)))
	case *kmsg.LeaveGroupRequest:
		leaving := []string{request.MemberID}
		for _, member := range request.Members {
			leaving = append(leaving, member.MemberID)
		}
		s.watchLeave(r, group, leaving)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		switch {
		case request.MemberEpoch == joinEpoch:
			return s.join(r, rule, consumerJoin(request))
		case request.MemberEpoch > joinEpoch:
			s.watchHeartbeat(r, group, newMember(s.conn, r, request.MemberID, groups.OrEmpty(request.InstanceID)))
		default:
			s.watchLeave(r, group, []string{request.MemberID})
		}
	}
	return proxy.Forward
}

// deferOffsets is for the groups whose rules this proxy cannot read, which may be queues.
func (s *session) deferOffsets(r *proxy.Request) proxy.Verdict {
	request, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	if reply := gate.DeferOffsets(request, func(group string) bool { return s.manager.book.Load().unusable[group] != nil }); reply != nil {
		return r.Answer(reply)
	}
	return proxy.Forward
}

// turnAway fails closed for a group whose rule this proxy cannot read.
func turnAway(r *proxy.Request, request kmsg.Request) proxy.Verdict {
	if join, ok := request.(*kmsg.JoinGroupRequest); ok {
		return r.Answer(gate.JoinGroupRefusal(join, tryAgain()))
	}
	if beat, ok := request.(*kmsg.ConsumerGroupHeartbeatRequest); ok && beat.MemberEpoch == joinEpoch {
		return r.Answer(gate.HeartbeatRefusal(beat, tryAgain()))
	}
	return proxy.Forward
}

func newMember(conn *proxy.Conn, r *proxy.Request, id, instance string) membership.Member {
	client := r.ClientID()
	return membership.Member{
		ID: id, Instance: instance,
		Principal: conn.Principal(),
		Client:    strings.ToValidUTF8(string(client[:min(len(client), maxClientIDLength)]), "?"),
		Address:   conn.RemoteAddr().Addr().String(),
	}
}

// watch calls seen with the broker's result, and passes the reply on.
func watch(r *proxy.Request, seen func(memberID string, err error)) {
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		response, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		seen(resultOf(response))
		return proxy.Forward
	})
}

func (s *session) watchHeartbeat(r *proxy.Request, group string, member membership.Member) {
	watch(r, func(_ string, err error) {
		switch {
		case err == nil || errors.Is(err, kerr.RebalanceInProgress):
			s.saw(group, member)
			s.manager.refresh(group, member.ID)
		case disowned(err):
			// The client may come back under a new id, and must not then be
			// refused because of its former self.
			s.manager.present.forget(group, member.ID)
		}
	})
}

func (s *session) watchLeave(r *proxy.Request, group string, memberIDs []string) {
	watch(r, func(_ string, err error) {
		if err != nil {
			return
		}
		var finished string
		for _, id := range memberIDs {
			if ticket := s.manager.present.forget(group, id); ticket != "" {
				finished = ticket
			}
		}
		s.manager.tidy(group, finished)
	})
}

func (s *session) saw(group string, member membership.Member) {
	s.standing(group) // So that Close knows of the group.
	s.manager.present.saw(group, member, s.conn)
}

func (s *session) standing(group string) *standing {
	if known := s.standings[group]; known != nil {
		return known
	}
	for other := range s.standings {
		if len(s.standings) < maxStandings {
			break
		}
		s.abandon(other)
	}
	s.standings[group] = &standing{}
	return s.standings[group]
}

func (s *session) abandon(group string) {
	s.manager.present.forgetConn(group, s.conn)
	s.manager.release(group, s.standings[group].resumes)
	delete(s.standings, group)
}

// Close gives back the tickets of joins that were never forwarded. The ticket
// of one whose reply was lost must lapse, since the broker may yet act on it.
func (s *session) Close() {
	if s.held != nil && s.held.end() {
		s.manager.release(s.held.group, s.held.applicant.Ticket)
	}
	for group := range s.standings {
		s.abandon(group)
	}
}
