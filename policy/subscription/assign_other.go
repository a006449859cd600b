package subscription

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/wake"
	"penstock/proxy"
)

// nonConsumerHeartbeat is for share groups and the Streams group protocol, whose
// assignments cannot be overridden. Such a group may not begin while it is paused,
// or under a rule that names it. One that is running is left alone.
func (h *assignHandler) nonConsumerHeartbeat(r *proxy.Request, group string) proxy.Verdict {
	rule, paused := h.m.catalog.Rule(group), h.m.overrides.Withholds(group)
	named := rule != nil && rule.Enforced() && !rule.Group.IsGlob()
	if !named && !paused {
		return proxy.Forward
	}
	request, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if request == nil {
		return verdict
	}
	epoch, refuse := nonConsumerJoin(request)
	if epoch != joinEpoch {
		return proxy.Forward
	}
	return h.async.await(r, group, func(ctx context.Context) (continuation, error) {
		described, err := groups.Describe(ctx, h.m.cluster, group)
		switch {
		case err != nil || described.NonConsumer && len(described.Members) > 0:
			return func(*proxy.Request) proxy.Verdict { return proxy.Forward }, err
		case named:
			message := fmt.Sprintf("group %q has the type %s, which share groups and the Streams group protocol cannot have; use another group id or protocol", group, rule.Type)
			h.m.logger.Write(zap.WarnLevel, "refused a member that is no consumer", zap.String("group", group), zap.String("reason", message))
			return refuse(gate.Refusal{Code: kerr.InvalidRequest.Code, Message: message}), nil
		}
		h.m.logger.Write(zap.InfoLevel, "a member that is no consumer waits for its group to be resumed", zap.String("group", group))
		wake.Pause(ctx, shortestHold)
		return refuse(tryAgain()), nil
	}, func(r *proxy.Request, denial int16) proxy.Verdict {
		return refuse(gate.Refusal{Code: cmp.Or(denial, tryAgain().Code)})(r)
	})
}

func nonConsumerJoin(request kmsg.Request) (epoch int32, refuse func(gate.Refusal) continuation) {
	share, isShare := request.(*kmsg.ShareGroupHeartbeatRequest)
	if isShare {
		epoch = share.MemberEpoch
	} else {
		epoch = request.(*kmsg.StreamsGroupHeartbeatRequest).MemberEpoch
	}
	return epoch, func(why gate.Refusal) continuation {
		return func(r *proxy.Request) proxy.Verdict {
			if isShare {
				return r.Answer(&kmsg.ShareGroupHeartbeatResponse{ErrorCode: why.Code, ErrorMessage: &why.Message})
			}
			return r.Answer(&kmsg.StreamsGroupHeartbeatResponse{ErrorCode: why.Code, ErrorMessage: &why.Message})
		}
	}
}
