package subscription

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/policy/subscription/internal/membership"
	"penstock/proxy"
)

// An opaque assignment cannot be edited. The members that are to have no
// partitions are taken out of the group before any is given out, and then wait
// outside it.

// unwanted lists the members of a round that are to be taken out. It passes over
// those that still own partitions, which would go on reading, and in a failover
// group those that would come straight back around the proxies.
func (m *Manager) unwanted(ctx context.Context, group string, r *round) (ids []string, err error) {
	var active membership.Member
	paused := m.withholds(group)
	if !paused && !m.isFailover(group) {
		return nil, nil
	}
	if !paused {
		if active, err = m.senior(ctx, group, r.JoinGroupResponse); err != nil {
			return nil, err
		}
	}
	known, _, _ := m.register.read(group)
	for _, member := range r.Members {
		recorded, _ := known.Find(member.MemberID)
		switch {
		case member.MemberID == active.ID || len(groups.ReadSubscription(member.ProtocolMetadata).Owned) > 0:
		case paused || recorded.Proxy != "":
			ids = append(ids, member.MemberID)
		case slices.ContainsFunc(known, func(other membership.Member) bool { return other.Ticket != "" && other.ID == "" }):
			return nil, errors.New("a member of the round has yet to be recorded")
		}
	}
	return ids, m.store(ctx, opaqueAssignors().Set(m.log.State(), group, r.Protocol))
}

// takeOut has members leave, by the rights of the leader's connection, and then
// sends the leader to join again.
func (h *helm) takeOut(group string, ids []string) sequel {
	return func(r *proxy.Request) proxy.Verdict {
		if len(ids) == 0 {
			return r.Answer(&kmsg.SyncGroupResponse{ErrorCode: kerr.RebalanceInProgress.Code})
		}
		h.parked = true
		// If it fails, the member is in the next round too.
		h.conn.Ask(&kmsg.LeaveGroupRequest{Version: 1, Group: group, MemberID: ids[0]}, func(kmsg.Response) {
			h.parked, h.sequel = false, h.takeOut(group, ids[1:])
		})
		return proxy.Park
	}
}
