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
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

// consumerHeartbeat blanks the subscription of a member that is to have no
// partitions, and gives it back when that ends.
func (h *helm) consumerHeartbeat(r *proxy.Request, request *kmsg.ConsumerGroupHeartbeatRequest) proxy.Verdict {
	if request.MemberEpoch < joinEpoch {
		return proxy.Forward
	}
	group := request.Group
	known, _, _ := h.register.read(group)
	noted, _ := notes().Get(h.log.State(), noteName(group, request.MemberID))
	if !h.idles(request, known) && (noted == nil || !noted.Blanked) {
		watch(r, func(id string, err error) {
			if err == nil {
				h.answerRollCall(group, cmp.Or(id, request.MemberID))
			}
		})
		return proxy.Forward
	}
	subscribes := request.MemberEpoch == joinEpoch || request.SubscribedTopicNames != nil || request.SubscribedTopicRegex != nil
	return h.await(r, group, func(ctx context.Context) (sequel, error) { return h.steerSubscription(ctx, request) },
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
func (m *Manager) idles(request *kmsg.ConsumerGroupHeartbeatRequest, known membership.Group) bool {
	if m.log.Lacks(control.Group, request.Group) || m.book.Load().unusable[request.Group] != nil {
		// The rule that made it a standby is one that this proxy does not have.
		if noted, _ := notes().Get(m.log.State(), noteName(request.Group, request.MemberID)); noted != nil && noted.Blanked {
			return true
		}
	}
	member := membership.Member{ID: request.MemberID, Instance: groups.OrEmpty(request.InstanceID)}
	return m.withholds(request.Group) || m.isFailover(request.Group) && known.HasSenior(member)
}

func (h *helm) steerSubscription(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) (sequel, error) {
	var known membership.Group
	if h.isFailover(request.Group) {
		// The broker drops a crashed member without a word, so a standby has to ask.
		err := h.register.update(ctx, request.Group, func(found survey) membership.Group {
			known = found.group.Reconcile(found.View, "")
			return known
		})
		if err != nil {
			return nil, err
		}
	}
	idle := h.idles(request, known)
	if request.MemberID == "" {
		request.MemberID = rand.Text() // in v0 the broker would choose it, too late for the note
	}
	name := noteName(request.Group, request.MemberID)
	actual, err := h.actualSubscription(ctx, request, name)
	if err != nil {
		return nil, err
	}
	shown := actual
	if idle {
		shown, actual.Blanked = note{}, true
		if err := h.store(ctx, notes().Set(h.log.State(), name, &actual)); err != nil {
			return nil, err
		}
	}
	if request.SubscribedTopicNames = append([]string{}, shown.Topics...); actual.Regex != "" {
		request.SubscribedTopicRegex = &shown.Regex
	}
	return func(r *proxy.Request) proxy.Verdict {
		if r.Replace(request); !idle {
			h.dropNoteOnSuccess(r, request.Group, name)
		}
		return proxy.Forward
	}, nil
}

// actualSubscription is what the client has last asked for.
func (m *Manager) actualSubscription(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest, name string) (actual note, _ error) {
	switch noted, err := notes().Get(m.log.State(), name); {
	case err != nil:
		return actual, err
	case request.MemberEpoch == joinEpoch: // it says all
	case noted != nil && noted.Blanked:
		actual = note{Topics: noted.Topics, Regex: noted.Regex}
	default:
		roster, err := groups.Members(ctx, m.cluster.Kafka(), request.Group)
		if err != nil {
			return actual, err
		}
		member, listed := roster.Find(request.MemberID)
		if !listed {
			return actual, fmt.Errorf("the broker does not list the member %q", request.MemberID)
		}
		// Another proxy may just have blanked it, and this one not have read that yet.
		state, err := m.log.Sync(ctx)
		if err != nil {
			return actual, err
		}
		if noted, _ = notes().Get(state, name); noted != nil && noted.Blanked {
			member.Topics, member.Regex = noted.Topics, noted.Regex
		}
		actual = note{Topics: member.Topics, Regex: member.Regex}
	}
	if request.SubscribedTopicNames != nil {
		actual.Topics = request.SubscribedTopicNames
	}
	if request.SubscribedTopicRegex != nil {
		actual.Regex = *request.SubscribedTopicRegex
	}
	return actual, nil
}

// dropNoteOnSuccess holds the reply until the note is gone. The member's next
// heartbeat could otherwise be blanked on the strength of a note about to vanish.
func (h *helm) dropNoteOnSuccess(r *proxy.Request, group, name string) {
	var begun, done bool
	r.OnReply(func(reply *proxy.Reply) proxy.Verdict {
		if !begun {
			response, err := reply.Decode()
			if err != nil {
				return reply.Close(err)
			}
			_, err = resultOf(response)
			begun, done = true, err != nil || !h.joins.start(func(ctx context.Context) {
				h.report.upkeep(group, h.store(ctx, notes().Set(h.log.State(), name, nil)))
				h.conn.Resume(func() { done = true })
			})
		}
		if !done {
			return proxy.Park
		}
		return proxy.Forward
	})
}
