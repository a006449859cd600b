package subscription

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/assign"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/overrides"
	"penstock/proxy"
)

const maxRebalances = 64

// rebalance is what a leader was told of a rebalance. It has no members unless they are consumers.
type rebalance struct {
	*kmsg.JoinGroupResponse
	// narrowed is true once the standbys of Kafka Streams have been moved from Members to hidden.
	narrowed bool
	hidden   []kmsg.JoinGroupResponseMember
}

// overridesApply reports whether the assignments of a classic group are to be looked at.
func (m *manager) overridesApply(group string) bool {
	last, _ := overrides.Assignments().Get(m.log.State(), group)
	return m.catalog.IsFailover(group) || m.overrides.Withholds(group) || last != nil
}

// watchRebalance keeps what a leader is told of the members, for its SyncGroup.
func (h *assignHandler) watchRebalance(r *proxy.Request, request *kmsg.JoinGroupRequest) {
	group := request.Group
	if delete(h.rebalances, group); !h.m.overridesApply(group) {
		return
	}
	var led *rebalance
	var pending bool
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if led == nil {
			response, verdict := proxy.DecodeReply[*kmsg.JoinGroupResponse](reply)
			if response == nil {
				return verdict
			}
			joined := *response
			if len(joined.Members) == 0 {
				return proxy.Forward
			}
			if led = (&rebalance{JoinGroupResponse: &joined}); request.ProtocolType != groups.ConsumerProtocolType {
				led.Members = nil
			} else if h.m.catalog.IsFailover(group) && assign.IsStreams(&joined) {
				pending = h.async.workers.Start(func(ctx context.Context) {
					h.m.logger.Failure(group, h.m.hideStandbys(ctx, group, led))
					h.conn.Resume(func() { pending = false })
				})
			}
		}
		if pending {
			return proxy.Park
		} else if len(led.hidden) > 0 {
			reply.Replace(led.JoinGroupResponse)
		}
		if len(h.rebalances) >= maxRebalances || h.rebalances == nil {
			h.rebalances = map[string]*rebalance{}
		}
		h.rebalances[group] = led
		return proxy.Forward
	})
}

// classicHeartbeat sends a member to rebalance while the group's assignment is
// not what it should be. Once the leader has gone, the others must follow.
func (h *assignHandler) classicHeartbeat(r *proxy.Request, request *kmsg.HeartbeatRequest) {
	r.OnReply(proxy.EditReply(func(reply *kmsg.HeartbeatResponse) (changed bool) {
		if reply.ErrorCode == 0 || reply.ErrorCode == kerr.RebalanceInProgress.Code {
			h.m.overrides.AnswerRollCall(request.Group, request.MemberID)
		}
		if changed = reply.ErrorCode == 0 && h.m.mustRebalance(request.Group, request.Generation); changed {
			reply.ErrorCode = kerr.RebalanceInProgress.Code
		}
		return changed
	}))
}

func (m *manager) mustRebalance(group string, generation int32) bool {
	state := m.log.State()
	last, err := overrides.Assignments().Get(state, group)
	if _, acting := m.log.Self(); err != nil || !acting {
		return false // the rebalance's assignments could not be overridden
	}
	if pauses.Of(state, group).Withholds() || m.catalog.IsFailover(group) && m.members.FirstIsOverHTTP(group) {
		return !last.IsWithheld() || generation > last.Generation // a sync may have passed unedited
	}
	return last != nil
}

// sync replaces the assignments that a leader has made.
func (h *assignHandler) sync(r *proxy.Request, request *kmsg.SyncGroupRequest) proxy.Verdict {
	group, led := request.Group, h.rebalances[request.Group]
	nonConsumer := led != nil && led.Members == nil || request.ProtocolType != nil && *request.ProtocolType != groups.ConsumerProtocolType
	if len(request.GroupAssignment) == 0 || nonConsumer || led == nil && !h.m.overridesApply(group) {
		return proxy.Forward
	}
	again := func(r *proxy.Request, denial int16) proxy.Verdict {
		return r.Answer(&kmsg.SyncGroupResponse{ErrorCode: cmp.Or(denial, kerr.RebalanceInProgress.Code)})
	}
	return h.async.await(r, group, func(ctx context.Context) (continuation, error) {
		if led == nil || led.Generation != request.Generation {
			return nil, errors.New("the leader's join was not seen on this connection, so it must join again")
		}
		var next *overrides.Assignment
		var leaves bool
		var err error
		if assign.Opaque(request, kafka.OrEmpty(led.Protocol)) {
			leaves, err = h.m.leaderMustLeave(ctx, group, led)
		} else {
			next, err = h.m.reassign(ctx, request, led)
		}
		if err != nil || leaves {
			return h.async.leave(group, request.MemberID, func(r *proxy.Request) proxy.Verdict { return again(r, 0) }), err
		}
		return func(r *proxy.Request) proxy.Verdict {
			delete(h.rebalances, group)
			r.Replace(request)
			return proxy.Forward
		}, h.m.overrides.Apply(ctx, overrides.Assignments().Set(h.m.log.State(), group, next))
	}, again)
}

// reassign edits the request, and returns an override if it gives every member nothing.
func (m *manager) reassign(ctx context.Context, request *kmsg.SyncGroupRequest, led *rebalance) (*overrides.Assignment, error) {
	group, assignor := request.Group, kafka.OrEmpty(led.Protocol)
	assign.AddIdle(request, assignor, led.hidden)
	// The active instance must wait a round for tasks that a standby has yet to let go of.
	withheld := m.overrides.Withholds(group) || slices.ContainsFunc(led.hidden, ownsPartitions)
	if !withheld && m.catalog.IsFailover(group) {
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
	return &overrides.Assignment{Withheld: true, Generation: request.Generation}, nil
}

// senior finds the member of a round that came first. It asks nobody while the
// control log has all of them, since their order there never changes.
func (m *manager) senior(ctx context.Context, group string, round *kmsg.JoinGroupResponse) (membership.Member, error) {
	present := make([]membership.Member, len(round.Members))
	for i, member := range round.Members {
		present[i] = membership.Member{ID: member.MemberID, Instance: kafka.OrEmpty(member.InstanceID)}
	}
	known, _, err := m.members.Read(group)
	if err == nil && (!known.HasAll(present) || slices.ContainsFunc(known, membership.Member.OverHTTP)) {
		err = m.members.Update(ctx, group, func(found members.Observed) membership.Group {
			known = found.Group.Reconcile(found.View, "").AddMissing(present)
			return known
		})
	}
	return known.First(present), err
}

func (m *manager) giveAll(ctx context.Context, request *kmsg.SyncGroupRequest, round *kmsg.JoinGroupResponse, active membership.Member) error {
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

// hideStandbys picks the active instance of a Kafka Streams group on the classic
// protocol, and takes the others out of what the leader is told.
func (m *manager) hideStandbys(ctx context.Context, group string, r *rebalance) error {
	active, err := m.senior(ctx, group, r.JoinGroupResponse)
	if r.narrowed = err == nil && !active.OverHTTP(); r.narrowed {
		m.hidStandbys.Store(true)
		r.Members, r.hidden = assign.Instance(r.JoinGroupResponse, active.ID)
	}
	return err
}

// An opaque assignment cannot be edited. The members that are to have no
// partitions leave the group before any is given out, and then wait outside it.

// leaderMustLeave reports whether a round would give partitions to a member that
// is to have none. It is the leader that goes, since a broker never answers the
// SyncGroup of another member that is removed. The others then join again, and
// are judged one by one. A member that still owns partitions would go on reading
// them outside, so its round is let pass.
func (m *manager) leaderMustLeave(ctx context.Context, group string, led *rebalance) (bool, error) {
	if !m.overrides.Withholds(group) && !m.catalog.IsFailover(group) {
		return false, nil
	}
	owned := slices.ContainsFunc(led.Members, ownsPartitions)
	unwanted := m.overrides.Withholds(group) || len(led.Members) > 1 || m.members.FirstIsOverHTTP(group)
	return unwanted && !owned, m.overrides.Apply(ctx, overrides.OpaqueAssignors().Set(m.log.State(), group, led.Protocol))
}

func ownsPartitions(member kmsg.JoinGroupResponseMember) bool {
	return len(groups.ReadSubscription(member.ProtocolMetadata).Owned) > 0
}
