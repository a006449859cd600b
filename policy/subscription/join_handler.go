package subscription

import (
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

const (
	maxJoinStates     = 1024
	maxClientIDLength = 255
)

// joinInterceptor decides who may join an exclusive or failover group.
type joinInterceptor struct{ m *manager }

// Wants asks for the requests that join, stay in or leave a group.
func (i joinInterceptor) Wants(key kmsg.Key) proxy.Interest {
	watched := key == kmsg.JoinGroup || key == kmsg.Heartbeat || key == kmsg.LeaveGroup || key == kmsg.ConsumerGroupHeartbeat
	if now := i.m.catalog.Current(); watched && len(now.Rules) > 0 || len(now.Unusable) > 0 && (watched || gate.AboutOffsets(key)) {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (i joinInterceptor) Open(conn *proxy.Conn) proxy.Handler {
	return &joinHandler{m: i.m, conn: conn, access: gate.AccessOf(i.m.cluster, conn), states: map[string]*joinState{}}
}

// joinHandler watches the group requests of one connection.
type joinHandler struct {
	m      *manager
	conn   *proxy.Conn
	access *gate.Access
	states map[string]*joinState // by group
	// held is the parked join, if there is one.
	held *attempt
	// takingBack counts the late joins that the broker has yet to undo.
	takingBack int
}

// joinState is what a connection carries from one join of a group to the next.
type joinState struct {
	// resumes is the reservation of a MEMBER_ID_REQUIRED round that awaits its second JoinGroup.
	resumes string
	asked   membership.OpenProbes
	// logged is the last outcome that was logged, so that retries are not.
	logged string
}

// Request handles a request that names a group.
func (h *joinHandler) Request(r *proxy.Request) proxy.Verdict {
	if h.held != nil {
		return h.resume(r)
	}
	if gate.AboutOffsets(r.Key()) {
		return h.deferOffsets(r)
	}
	group, err := groups.GroupOf(r)
	if err != nil {
		return r.Close(err)
	}
	rule, unusable := h.m.catalog.Ordered(group), h.m.catalog.Current().Unusable[group] != nil
	if rule == nil && !unusable {
		return proxy.Forward
	}
	decoded, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if decoded == nil {
		return verdict
	}
	if unusable {
		return refuseJoin(r, decoded)
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		if request.ProtocolType == groups.ConsumerProtocolType {
			return h.join(r, rule, classicJoin(request))
		}
	case *kmsg.HeartbeatRequest:
		h.watchHeartbeat(r, group, newMember(h.conn, r, request.MemberID, kafka.OrEmpty(request.InstanceID)))
	case *kmsg.LeaveGroupRequest:
		leaving := []string{request.MemberID}
		for _, member := range request.Members {
			leaving = append(leaving, member.MemberID)
		}
		h.watchLeave(r, group, leaving)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		switch {
		case request.MemberEpoch == joinEpoch:
			return h.join(r, rule, consumerJoin(request))
		case request.MemberEpoch > joinEpoch:
			h.watchHeartbeat(r, group, newMember(h.conn, r, request.MemberID, kafka.OrEmpty(request.InstanceID)))
		default:
			h.watchLeave(r, group, []string{request.MemberID})
		}
	}
	return proxy.Forward
}

// deferOffsets is for the groups whose rules this proxy cannot read, which may be queues.
func (h *joinHandler) deferOffsets(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if request == nil {
		return verdict
	}
	if reply := gate.DeferOffsets(request, func(group string) bool { return h.m.catalog.Current().Unusable[group] != nil }); reply != nil {
		return r.Answer(reply)
	}
	return proxy.Forward
}

// refuseJoin fails closed for a group whose rule this proxy cannot read.
func refuseJoin(r *proxy.Request, request kmsg.Request) proxy.Verdict {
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
	r.OnReply(proxy.EditReply(func(reply kmsg.Response) bool {
		seen(resultOf(reply))
		return false
	}))
}

func (h *joinHandler) watchHeartbeat(r *proxy.Request, group string, member membership.Member) {
	watch(r, func(_ string, err error) {
		switch {
		case err == nil || errors.Is(err, kerr.RebalanceInProgress):
			h.saw(group, member)
			h.m.tracker.Refresh(group, member.ID)
		case memberRejected(err):
			// The client may come back under a new id, and must not then be
			// refused because of its former self.
			h.m.presence.Forget(group, member.ID)
		}
	})
}

func (h *joinHandler) watchLeave(r *proxy.Request, group string, memberIDs []string) {
	watch(r, func(_ string, err error) {
		if err != nil {
			return
		}
		var finished string
		for _, id := range memberIDs {
			if reservation := h.m.presence.Forget(group, id); reservation != "" {
				finished = reservation
			}
		}
		h.m.tracker.Prune(group, finished)
	})
}

func (h *joinHandler) saw(group string, member membership.Member) {
	h.state(group) // So that Close knows of the group.
	h.m.presence.Saw(group, member, h.conn)
}

func (h *joinHandler) state(group string) *joinState {
	if known := h.states[group]; known != nil {
		return known
	}
	for other := range h.states {
		if len(h.states) < maxJoinStates {
			break
		}
		h.abandon(other)
	}
	h.states[group] = &joinState{}
	return h.states[group]
}

func (h *joinHandler) abandon(group string) {
	h.m.presence.ForgetConn(group, h.conn)
	h.m.tracker.Release(group, h.states[group].resumes)
	delete(h.states, group)
}

// Close gives back the reservations of joins that were never forwarded. The reservation
// of one whose reply was lost must lapse, since the broker may yet act on it.
func (h *joinHandler) Close() {
	if h.held != nil && h.held.end() {
		h.m.tracker.Release(h.held.group, h.held.joiner.Reservation)
	}
	for group := range h.states {
		h.abandon(group)
	}
}
