package subscription

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/policy/subscription/internal/assign"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

const maxRounds = 64

// watchRound keeps what a leader is told of the members, for its SyncGroup.
func (h *helm) watchRound(r *proxy.Request, request *kmsg.JoinGroupRequest) {
	group := request.Group
	if !h.isFailover(group) {
		return
	}
	consumers := request.ProtocolType == groups.ConsumerProtocolType
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		response, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		if joined := response.(*kmsg.JoinGroupResponse); len(joined.Members) > 0 {
			if len(h.rounds) >= maxRounds || h.rounds == nil {
				h.rounds = map[string]*kmsg.JoinGroupResponse{}
			}
			if h.rounds[group] = joined; !consumers {
				joined.Members = nil
			}
		}
		return proxy.Forward
	})
}

// classicHeartbeat sends a member to rebalance while the group's assignment is
// not what it should be. Once the leader has gone, the others must follow.
func (h *helm) classicHeartbeat(r *proxy.Request, request *kmsg.HeartbeatRequest) {
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		response, err := reply.Decode()
		if err != nil {
			return reply.Close(err)
		}
		beat := response.(*kmsg.HeartbeatResponse)
		if beat.ErrorCode == 0 || beat.ErrorCode == kerr.RebalanceInProgress.Code {
			h.answerRollCall(request.Group, request.MemberID)
		}
		if beat.ErrorCode == 0 && h.mustRebalance(request.Group, request.Generation) {
			beat.ErrorCode = kerr.RebalanceInProgress.Code
			reply.Replace(beat)
		}
		return proxy.Forward
	})
}

func (m *Manager) mustRebalance(group string, generation int32) bool {
	state := m.log.State()
	last, err := overrides().Get(state, group)
	if _, acting := m.log.Self(); err != nil || !acting {
		return false // the rebalance could not be steered
	}
	members, _, _ := m.register.read(group)
	if pauseOf(state, group).withholds() || m.isFailover(group) && len(members) > 0 && members[0].OverHTTP() {
		return !last.withheld() || generation > last.Generation // a sync may have passed unsteered
	}
	return last != nil
}

// sync replaces the assignments that a leader has made.
func (h *helm) sync(r *proxy.Request, request *kmsg.SyncGroupRequest) proxy.Verdict {
	group, state, round := request.Group, h.log.State(), h.rounds[request.Group]
	last, _ := overrides().Get(state, group)
	foreign := round != nil && round.Members == nil || request.ProtocolType != nil && *request.ProtocolType != groups.ConsumerProtocolType
	if len(request.GroupAssignment) == 0 || foreign || !h.isFailover(group) && !pauseOf(state, group).withholds() && last == nil {
		return proxy.Forward
	}
	again := func(r *proxy.Request, denial int16) proxy.Verdict {
		return r.Answer(&kmsg.SyncGroupResponse{ErrorCode: cmp.Or(denial, kerr.RebalanceInProgress.Code)})
	}
	return h.await(r, group, func(ctx context.Context) (sequel, error) {
		err := h.reassign(ctx, request, round)
		return func(r *proxy.Request) proxy.Verdict {
			delete(h.rounds, group)
			r.Replace(request)
			return proxy.Forward
		}, err
	}, again)
}

// reassign edits the request, and records in the control log whether it gives
// every member nothing.
func (m *Manager) reassign(ctx context.Context, request *kmsg.SyncGroupRequest, round *kmsg.JoinGroupResponse) error {
	group := request.Group
	withheld := pauseOf(m.log.State(), group).withholds()
	if !withheld && m.isFailover(group) {
		if round == nil || round.Generation != request.Generation {
			return errors.New("the leader joined on another connection, and must join again")
		}
		active, err := m.senior(ctx, group, round)
		if withheld = active.OverHTTP(); err == nil && !withheld {
			err = m.giveAll(ctx, request, round, active)
		}
		if err != nil {
			return err
		}
	}
	var next *override
	if withheld {
		assign.Nothing(request)
		next = &override{Withheld: true, Generation: request.Generation}
	}
	return m.store(ctx, overrides().Set(m.log.State(), group, next))
}

// senior finds the member of a round that came first. It asks nobody while the
// control log has all of them, since their order there never changes.
func (m *Manager) senior(ctx context.Context, group string, round *kmsg.JoinGroupResponse) (membership.Member, error) {
	present := make([]membership.Member, len(round.Members))
	for i, member := range round.Members {
		present[i] = membership.Member{ID: member.MemberID, Instance: groups.OrEmpty(member.InstanceID)}
	}
	known, _, err := m.register.read(group)
	if err == nil && (!known.HasAll(present) || slices.ContainsFunc(known, membership.Member.OverHTTP)) {
		err = m.register.update(ctx, group, func(found survey) membership.Group {
			known = found.group.Reconcile(found.View, "").Enrol(present)
			return known
		})
	}
	return known.First(present), err
}

func (m *Manager) giveAll(ctx context.Context, request *kmsg.SyncGroupRequest, round *kmsg.JoinGroupResponse, active membership.Member) error {
	counts := map[string]int{}
	for _, topic := range assign.Topics(round, active.ID) {
		described, err := m.cluster.Describe(ctx, topic)
		if counts[topic] = len(described.Leaders); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.InvalidTopicException) {
			return err
		}
	}
	assign.Everything(request, round, active.ID, counts)
	return nil
}

// askForRebalance is for a classic failover group in which several members have
// partitions, as they may when the rule is new.
func (m *Manager) askForRebalance(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, m.timing.ticketLife)
	defer cancel()
	state := m.log.State()
	roster, err := groups.Members(ctx, m.cluster.Kafka(), group)
	readers := slices.DeleteFunc(roster.Members, func(member groups.Member) bool { return len(member.Assigned) == 0 })
	if last, _ := overrides().Get(state, group); err != nil || last != nil || roster.Protocol != groups.Classic || len(readers) < 2 {
		return err
	}
	return m.store(ctx, overrides().Set(state, group, &override{}))
}
