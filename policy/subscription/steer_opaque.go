package subscription

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/proxy"
)

// An opaque assignment cannot be edited. The members that are to have no
// partitions leave the group before any is given out, and then wait outside it.

// leaderMustLeave reports whether a round would give partitions to a member that
// is to have none. It is the leader that goes, since a broker never answers the
// SyncGroup of another member that is removed. The others then join again, and
// are judged one by one. A member that still owns partitions would go on reading
// them outside, so its round is let pass.
func (m *Manager) leaderMustLeave(ctx context.Context, group string, led *round) (bool, error) {
	if !m.withholds(group) && !m.isFailover(group) {
		return false, nil
	}
	owned := slices.ContainsFunc(led.Members, ownsPartitions)
	unwanted := m.withholds(group) || len(led.Members) > 1 || m.firstIsOverHTTP(group)
	return unwanted && !owned, m.store(ctx, opaqueAssignors().Set(m.log.State(), group, led.Protocol))
}

func ownsPartitions(member kmsg.JoinGroupResponseMember) bool {
	return len(groups.ReadSubscription(member.ProtocolMetadata).Owned) > 0
}

// leave takes the connection's member out of its group, by the client's own
// rights. If that fails, the member is found there again at its next join.
func (p *parking) leave(group, member string, then sequel) sequel {
	return func(*proxy.Request) proxy.Verdict {
		p.parked = true
		p.conn.Ask(&kmsg.LeaveGroupRequest{Version: 1, Group: group, MemberID: member}, func(kmsg.Response) { p.parked, p.sequel = false, then })
		return proxy.Park
	}
}
