package subscription

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/proxy"
)

// assignInterceptor decides which member gets the partitions: the
// most senior in a failover group, and none in a paused one.
type assignInterceptor struct{ m *manager }

func (i assignInterceptor) Wants(key kmsg.Key) proxy.Interest {
	switch key {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ShareGroupHeartbeat, kmsg.StreamsGroupHeartbeat:
		if i.m.anyOverride.Load() || i.m.hidStandbys.Load() || len(i.m.catalog.Current().Rules) > 0 {
			return proxy.Whole
		}
	case kmsg.OffsetCommit, kmsg.TxnOffsetCommit:
		if i.m.anyOverride.Load() {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

func (i assignInterceptor) Open(conn *proxy.Conn) proxy.Handler {
	return &assignHandler{m: i.m, conn: conn, async: newAsync(i.m, conn, i.m.joins)}
}

// assignHandler overrides the assignments in the groups of one connection.
type assignHandler struct {
	m     *manager
	conn  *proxy.Conn
	async *async
	// rebalances has, by group, the last rebalance that this connection was told to lead.
	rebalances map[string]*rebalance
}

func (*assignHandler) Close() {}

func (h *assignHandler) Request(r *proxy.Request) proxy.Verdict {
	if verdict, parked := h.async.resume(r); parked {
		return verdict
	}
	group, err := groups.GroupOf(r)
	if err != nil {
		return r.Close(err)
	}
	if r.Key() == kmsg.ShareGroupHeartbeat || r.Key() == kmsg.StreamsGroupHeartbeat {
		return h.nonConsumerHeartbeat(r, group)
	}
	rule := h.m.catalog.Rule(group)
	if rule.IsQueue() || !h.m.anyOverride.Load() && !h.m.catalog.IsFailover(group) && h.rebalances[group] == nil {
		return proxy.Forward // a queue is paused at its dispatcher
	}
	decoded, verdict := proxy.DecodeRequest[kmsg.Request](r)
	if decoded == nil {
		return verdict
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		h.watchRebalance(r, request)
	case *kmsg.SyncGroupRequest:
		return h.sync(r, request)
	case *kmsg.HeartbeatRequest:
		h.classicHeartbeat(r, request)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return h.consumerHeartbeat(r, request)
	case *kmsg.OffsetCommitRequest:
		if h.refusesCommit(group, request.MemberID) {
			return r.Answer(gate.CommitRefusal(request, kerr.RebalanceInProgress.Code))
		}
	case *kmsg.TxnOffsetCommitRequest:
		if h.refusesCommit(group, request.MemberID) {
			return r.Answer(gate.TxnCommitRefusal(request, kerr.IllegalGeneration.Code))
		}
	}
	return proxy.Forward
}

// refusesCommit reports whether a member's commit is refused. The error must not be a
// retriable one, which would bring the old offsets back after a reset.
func (h *assignHandler) refusesCommit(group, member string) bool {
	p := pauses.Of(h.m.log.State(), group)
	return p != nil && p.Phase == pauses.Quiet && member != ""
}
