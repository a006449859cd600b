package subscription

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/policy/subscription/internal/members"
	"penstock/policy/subscription/internal/membership"
	"penstock/policy/subscription/internal/overrides"
	"penstock/proxy"
)

// consumerHeartbeat blanks the subscription of a member that is to have no
// partitions, and gives it back when that ends.
func (h *assignHandler) consumerHeartbeat(r *proxy.Request, request *kmsg.ConsumerGroupHeartbeatRequest) proxy.Verdict {
	if request.MemberEpoch < joinEpoch {
		return proxy.Forward
	}
	group := request.Group
	known, _, _ := h.m.members.Read(group)
	noted, _ := overrides.Members().Get(h.m.log.State(), overrides.MemberKey(group, request.MemberID))
	if !h.m.idles(request, known) && (noted == nil || !noted.Blanked) {
		watch(r, func(id string, err error) {
			if err == nil {
				h.m.overrides.AnswerRollCall(group, cmp.Or(id, request.MemberID))
			}
		})
		return proxy.Forward
	}
	subscribes := request.MemberEpoch == joinEpoch || request.SubscribedTopicNames != nil || request.SubscribedTopicRegex != nil
	return h.async.await(r, group, func(ctx context.Context) (continuation, error) { return h.rewriteSubscription(ctx, request) },
		func(r *proxy.Request, denial int16) proxy.Verdict {
			if subscribes && denial != 0 {
				return r.Answer(gate.HeartbeatRefusal(request, gate.Refusal{Code: denial}))
			} else if subscribes {
				return r.Answer(gate.HeartbeatRefusal(request, tryAgain()))
			}
			return proxy.Forward // the member stays as it is
		})
}

// idles reports whether a member is to have no partitions.
func (m *manager) idles(request *kmsg.ConsumerGroupHeartbeatRequest, known membership.Group) bool {
	if m.log.Lacks(control.Group, request.Group) || m.catalog.Current().Unusable[request.Group] != nil {
		// The rule that made it a standby is one that this proxy does not have.
		if noted, _ := overrides.Members().Get(m.log.State(), overrides.MemberKey(request.Group, request.MemberID)); noted != nil && noted.Blanked {
			return true
		}
	}
	member := membership.Member{ID: request.MemberID, Instance: kafka.OrEmpty(request.InstanceID)}
	return m.overrides.Withholds(request.Group) || m.catalog.IsFailover(request.Group) && known.HasSenior(member)
}

func (h *assignHandler) rewriteSubscription(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) (continuation, error) {
	var known membership.Group
	if h.m.catalog.IsFailover(request.Group) {
		// The broker drops a crashed member without a word, so a standby has to ask.
		err := h.m.members.Update(ctx, request.Group, func(found members.Observed) membership.Group {
			known = found.Group.Reconcile(found.View, "")
			return known
		})
		if err != nil {
			return nil, err
		}
	}
	idle := h.m.idles(request, known)
	if request.MemberID == "" {
		request.MemberID = rand.Text() // in v0 the broker would choose it, too late to store its subscription
	}
	name := overrides.MemberKey(request.Group, request.MemberID)
	actual, err := h.m.actualSubscription(ctx, request, name)
	if err != nil {
		return nil, err
	}
	shown := actual
	if idle {
		shown, actual.Blanked = overrides.Member{}, true
		if err := h.m.overrides.Apply(ctx, overrides.Members().Set(h.m.log.State(), name, &actual)); err != nil {
			return nil, err
		}
	}
	if request.SubscribedTopicNames = append([]string{}, shown.Topics...); actual.Regex != "" {
		request.SubscribedTopicRegex = &shown.Regex
	}
	return func(r *proxy.Request) proxy.Verdict {
		if r.Replace(request); !idle {
			h.dropOverrideOnSuccess(r, request.Group, name)
		}
		return proxy.Forward
	}, nil
}

// actualSubscription is what the client has last asked for.
func (m *manager) actualSubscription(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest, name string) (actual overrides.Member, _ error) {
	switch noted, err := overrides.Members().Get(m.log.State(), name); {
	case err != nil:
		return actual, err
	case request.MemberEpoch == joinEpoch: // it says all
	case noted != nil && noted.Blanked:
		actual = overrides.Member{Topics: noted.Topics, Regex: noted.Regex}
	default:
		described, err := groups.DescribeConsumers(ctx, m.cluster.Kafka(), request.Group)
		if err != nil {
			return actual, err
		}
		member, listed := described.Find(request.MemberID)
		if !listed {
			return actual, fmt.Errorf("the broker does not list the member %q", request.MemberID)
		}
		// Another proxy may just have blanked it, and this one not have read that yet.
		state, err := m.log.Sync(ctx)
		if err != nil {
			return actual, err
		}
		if noted, _ = overrides.Members().Get(state, name); noted != nil && noted.Blanked {
			member.Topics, member.Regex = noted.Topics, noted.Regex
		}
		actual = overrides.Member{Topics: member.Topics, Regex: member.Regex}
	}
	if request.SubscribedTopicNames != nil {
		actual.Topics = request.SubscribedTopicNames
	}
	if request.SubscribedTopicRegex != nil {
		actual.Regex = *request.SubscribedTopicRegex
	}
	return actual, nil
}

// dropOverrideOnSuccess holds the reply until the member's override is gone. The member's next
// heartbeat could otherwise be blanked because of one that is about to go.
func (h *assignHandler) dropOverrideOnSuccess(r *proxy.Request, group, name string) {
	var begun, done bool
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if !begun {
			response, verdict := proxy.DecodeReply[kmsg.Response](reply)
			if response == nil {
				return verdict
			}
			_, err := resultOf(response)
			begun, done = true, err != nil || !h.m.joins.Start(func(ctx context.Context) {
				h.m.logger.Failure(group, h.m.overrides.Apply(ctx, overrides.Members().Set(h.m.log.State(), name, nil)))
				h.conn.Resume(func() { done = true })
			})
		}
		if !done {
			return proxy.Park
		}
		return proxy.Forward
	})
}
