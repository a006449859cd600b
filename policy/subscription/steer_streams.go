package subscription

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/policy/subscription/internal/assign"
)

// hideStandbys picks the active instance of a Kafka Streams group on the classic
// protocol, and takes the others out of what the leader is told.
func (m *Manager) hideStandbys(ctx context.Context, group string, r *round) error {
	active, err := m.senior(ctx, group, r.JoinGroupResponse)
	if r.narrowed = err == nil && !active.OverHTTP(); r.narrowed {
		m.everHid.Store(true)
		r.Members, r.hidden = assign.Instance(r.JoinGroupResponse, active.ID)
	}
	return err
}

// hiddenOwnPartitions reports whether the active instance must wait a round for
// its tasks, because a standby has yet to let go of some.
func (r *round) hiddenOwnPartitions() bool {
	return slices.ContainsFunc(r.hidden, func(thread kmsg.JoinGroupResponseMember) bool {
		return len(groups.ReadSubscription(thread.ProtocolMetadata).Owned) > 0
	})
}
