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

// round is what a leader was told of a rebalance. It has no members unless they are consumers.
type round struct {
	*kmsg.JoinGroupResponse
	// narrowed is true once the standbys of Kafka Streams have been moved from Members to hidden.
	narrowed bool
	hidden   []kmsg.JoinGroupResponseMember
}

// steers reports whether the assignments of a classic group are to be looked at.
func (m *Manager) steers(group string) bool {
	last, _ := overrides().Get(m.log.State(), group)
	return m.isFailover(group) || m.withholds(group) || last != nil
}

// watchRound keeps what a leader is told of the members, for its SyncGroup.
func (h *helm) watchRound(r *proxy.Request, request *kmsg.JoinGroupRequest) {
	group := request.Group
	if delete(h.rounds, group); !h.steers(group) {
		return
	}
	var led *round
	var pending bool
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if led == nil {
			response, err := reply.Decode()
			if err != nil {
				return reply.Close(err)
			}
			joined := *response.(*kmsg.JoinGroupResponse)
			if len(joined.Members) == 0 {
				return proxy.Forward
			}
			if led = (&round{JoinGroupResponse: &joined}); request.ProtocolType != groups.ConsumerProtocolType {
				led.Members = nil
			} else if h.isFailover(group) && assign.IsStreams(&joined) {
				pending = h.workers.start(func(ctx context.Context) {
					h.report.upkeep(group, h.hideStandbys(ctx, group, led))
					h.conn.Resume(func() { pending = false })
				})
			}
		}
		if pending {
			return proxy.Park
		} else if len(led.hidden) > 0 {
			reply.Replace(led.JoinGroupResponse)
		}
		if len(h.rounds) >= maxRounds || h.rounds == nil {
			h.rounds = map[string]*round{}
		}
		h.rounds[group] = led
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
	if pauseOf(state, group).withholds() || m.isFailover(group) && m.firstIsOverHTTP(group) {
		return !last.withheld() || generation > last.Generation // a sync may have passed unsteered
	}
	return last != nil
}

func (m *Manager) firstIsOverHTTP(group string) bool {
	members, _, _ := m.register.read(group)
	return len(members) > 0 && members[0].OverHTTP()
}

// sync replaces the assignments that a leader has made.
func (h *helm) sync(r *proxy.Request, request *kmsg.SyncGroupRequest) proxy.Verdict {
	group, led := request.Group, h.rounds[request.Group]
	foreign := led != nil && led.Members == nil || request.ProtocolType != nil && *request.ProtocolType != groups.ConsumerProtocolType
	if len(request.GroupAssignment) == 0 || foreign || led == nil && !h.steers(group) {
		return proxy.Forward
	}
	again := func(r *proxy.Request, denial int16) proxy.Verdict {
		return r.Answer(&kmsg.SyncGroupResponse{ErrorCode: cmp.Or(denial, kerr.RebalanceInProgress.Code)})
	}
	return h.await(r, group, func(ctx context.Context) (sequel, error) {
		if led == nil || led.Generation != request.Generation {
			return nil, errors.New("the leader's join was not seen on this connection, so it must join again")
		}
		var next *override
		var leaves bool
		var err error
		if assign.Opaque(request, groups.OrEmpty(led.Protocol)) {
			leaves, err = h.leaderMustLeave(ctx, group, led)
		} else {
			next, err = h.reassign(ctx, request, led)
		}
		if err != nil || leaves {
			return h.leave(group, request.MemberID, func(r *proxy.Request) proxy.Verdict { return again(r, 0) }), err
		}
		return func(r *proxy.Request) proxy.Verdict {
			delete(h.rounds, group)
			r.Replace(request)
			return proxy.Forward
		}, h.store(ctx, overrides().Set(h.log.State(), group, next))
	}, again)
}

// reassign edits the request, and returns an override if it gives every member nothing.
func (m *Manager) reassign(ctx context.Context, request *kmsg.SyncGroupRequest, led *round) (*override, error) {
	group, assignor := request.Group, groups.OrEmpty(led.Protocol)
	assign.AddIdle(request, assignor, led.hidden)
	// The active instance must wait a round for tasks that a standby has yet to let go of.
	withheld := m.withholds(group) || slices.ContainsFunc(led.hidden, ownsPartitions)
	if !withheld && m.isFailover(group) {
		active, err := m.senior(ctx, group, led.JoinGroupResponse)
		switch withheld = active.OverHTTP(); {
		case err != nil || withheld || led.narrowed:
		case assign.IsStreams(led.JoinGroupResponse):
			err = errors.New("the leader was shown the standbys, so it must join again")
		default:
			err = m.giveAll(ctx, request, led.JoinGroupResponse, active)
		}
		if err != nil {
			return nil, err
		}
	}
	if !withheld {
		return nil, nil
	}
	assign.Nothing(request, assignor)
	return &override{Withheld: true, Generation: request.Generation}, nil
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
	immovable := slices.ContainsFunc(readers, groups.Member.Immovable)
	several := slices.ContainsFunc(readers, func(member groups.Member) bool { return !member.SameProcess(readers[0]) })
	if last, _ := overrides().Get(state, group); err != nil || last != nil || roster.Protocol != groups.Classic || !several || immovable {
		return err
	}
	return m.store(ctx, overrides().Set(state, group, &override{}))
}
