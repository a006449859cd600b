package route

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/table"
)

// beginning says which topic has a route's progress in a source. It is recorded before the
// route has a job, and tells a partition whose progress was deleted from one that is new.
type beginning struct {
	SourceID   string `json:"source_id"`
	ProgressID string `json:"progress_id"`
}

func beginnings() control.Shelf[beginning] {
	return control.Shelf[beginning]{Prefix: "route/begun/", Format: 1}
}

func (b *beginning) lostBy(now beginning) bool {
	return b != nil && b.SourceID == now.SourceID && b.ProgressID != now.ProgressID
}

// noteBeginning moves on to a new progress topic only once every partition has progress there, and until then reports false.
func (m *Manager) noteBeginning(ctx context.Context, route *table.Route, source, progressTopic kafka.Topic) (settled bool, _ error) {
	now, state := beginning{source.HexID(), progressTopic.HexID()}, m.deps.Control.State()
	found, err := beginnings().Get(state, storedName(route))
	if err != nil || found != nil && *found == now {
		return true, err
	}
	if found.lostBy(now) {
		if begun, err := m.countBegun(ctx, route, len(source.Leaders)); err != nil || begun < len(source.Leaders) {
			return false, err
		}
	}
	result, err := m.deps.Control.Apply(ctx, beginnings().Set(state, storedName(route), &now))
	return result.Won, err
}

// begunBefore is for a partition that has just been found to have no progress.
func (m *Manager) begunBefore(ctx context.Context, route *table.Route, source kafka.Topic) (bool, error) {
	progressTopic, err := m.committer.ProgressTopic(ctx)
	if err != nil {
		return false, err
	}
	found, err := beginnings().Get(m.deps.Control.State(), storedName(route))
	return found.lostBy(beginning{source.HexID(), progressTopic.HexID()}), err
}

// countBegun says how many of a route's first partitions have progress.
func (m *Manager) countBegun(ctx context.Context, route *table.Route, partitions int) (count int, _ error) {
	stored, err := m.deps.Jobs.LatestOfEach(ctx, jobNames(route, partitions))
	for _, progress := range stored {
		if progress.Format != 0 {
			count++
		}
	}
	return count, err
}
