package subscription

import (
	"context"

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
