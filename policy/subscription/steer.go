package subscription

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/gate"
	"penstock/internal/groups"
	"penstock/proxy"
)

// steering is the interceptor that decides which member gets the partitions: the
// most senior in a failover group, and none in a paused one.
type steering struct{ *Manager }

func (s steering) Wants(key kmsg.Key) proxy.Interest {
	switch key {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ShareGroupHeartbeat, kmsg.StreamsGroupHeartbeat:
		if s.anySteered.Load() || s.everHid.Load() || len(s.book.Load().all) > 0 {
			return proxy.Whole
		}
	case kmsg.OffsetCommit, kmsg.TxnOffsetCommit:
		if s.anySteered.Load() {
			return proxy.Whole
		}
	default:
	}
	return proxy.Ignore
}

func (s steering) Open(conn *proxy.Conn) proxy.Handler {
	return &helm{parking: s.newParking(conn, s.joins)}
}

// helm steers the groups of one connection.
type helm struct {
	parking
	// rounds has, by group, the last rebalance that this connection was told to lead.
	rounds map[string]*round
}

func (*helm) Close() {}

func (h *helm) Request(r *proxy.Request) proxy.Verdict {
	if verdict, parked := h.resume(r); parked {
		return verdict
	}
	group, err := groups.Named(r)
	if err != nil {
		return r.Close(err)
	}
	if r.Key() == kmsg.ShareGroupHeartbeat || r.Key() == kmsg.StreamsGroupHeartbeat {
		return h.foreignHeartbeat(r, group)
	}
	rule := h.Rule(group)
	if rule != nil && rule.Type.IsQueue() || !h.anySteered.Load() && !h.isFailover(group) && h.rounds[group] == nil {
		return proxy.Forward // a queue is paused at its dispatcher
	}
	decoded, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	switch request := decoded.(type) {
	case *kmsg.JoinGroupRequest:
		h.watchRound(r, request)
	case *kmsg.SyncGroupRequest:
		return h.sync(r, request)
	case *kmsg.HeartbeatRequest:
		h.classicHeartbeat(r, request)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return h.consumerHeartbeat(r, request)
	case *kmsg.OffsetCommitRequest:
		if h.holdsOff(group, request.MemberID) {
			return r.Answer(gate.CommitRefusal(request, kerr.RebalanceInProgress.Code))
		}
	case *kmsg.TxnOffsetCommitRequest:
		if h.holdsOff(group, request.MemberID) {
			return r.Answer(gate.TxnCommitRefusal(request, kerr.IllegalGeneration.Code))
		}
	}
	return proxy.Forward
}

// holdsOff reports whether a member's commit is refused. The error must not be a
// retriable one, which would bring the old offsets back after a reset.
func (h *helm) holdsOff(group, member string) bool {
	p := pauseOf(h.log.State(), group)
	return p != nil && p.Phase == quiet && member != ""
}

// answerRollCall notes a member whose heartbeat the broker has accepted.
func (m *Manager) answerRollCall(group, member string) {
	state, name := m.log.State(), noteName(group, member)
	if noted, err := notes().Get(state, name); noted == nil && err == nil && pauseOf(state, group) != nil {
		m.log.Submit(notes().Set(state, name, &note{}), func(control.Result, error) {}) // the next heartbeat tries again
	}
}

// store applies a command that may be empty, and fails if it loses.
func (m *Manager) store(ctx context.Context, command control.Command) error {
	if command.If == nil {
		return nil
	}
	result, err := m.log.Apply(ctx, command)
	if err == nil && !result.Won {
		return errors.New("another proxy changed the group at the same moment")
	}
	return err
}
