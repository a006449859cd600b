package queue

import (
	"context"
	"fmt"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// Move has a queue go on from the offsets in its source that plan gives.
func (m *Manager) Move(ctx context.Context, group string, plan groups.Planner, dryRun bool) ([]groups.Move, error) {
	q, err := m.need(group)
	if err != nil {
		return nil, err
	}
	state, err := q.sync(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	moves, err := plan(ctx, groups.Offsets{q.Source: q.place(state)})
	if err != nil || dryRun {
		return moves, err
	}
	if _, err := q.ask(ctx, stored.Request{Verb: stored.Reset, Positions: groups.Destinations(moves)[q.Source]}, applied); err != nil {
		return nil, fmt.Errorf("the reset may yet take effect: %w", err)
	}
	return moves, nil
}
