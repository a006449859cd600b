package start

import (
	"context"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/policy/route/internal/routing"
)

// progressRef says which topic has a route's progress in a source. It is recorded before the
// route has a job, and tells a partition whose progress was deleted from one that is new.
type progressRef struct {
	SourceID   string `json:"source_id"`
	ProgressID string `json:"progress_id"`
}

func progressRefs() control.Collection[progressRef] {
	return control.Collection[progressRef]{Prefix: "route/begun/", Format: 1}
}

func (b *progressRef) deletedBefore(now progressRef) bool {
	return b != nil && b.SourceID == now.SourceID && b.ProgressID != now.ProgressID
}

// NoteProgressTopic moves on to a new progress topic only once every partition has progress there, and until then reports false.
func (s *Store) NoteProgressTopic(ctx context.Context, route *routing.Route, source, progressTopic kafka.Topic) (settled bool, _ error) {
	now, state := progressRef{source.HexID(), progressTopic.HexID()}, s.control.State()
	found, err := progressRefs().Get(state, route.StoredName())
	if err != nil || found != nil && *found == now {
		return true, err
	}
	if found.deletedBefore(now) {
		if begun, err := s.countWithProgress(ctx, route, len(source.Leaders)); err != nil || begun < len(source.Leaders) {
			return false, err
		}
	}
	result, err := s.control.Apply(ctx, progressRefs().Set(state, route.StoredName(), &now))
	return result.Won, err
}

// ProgressDeleted reports whether the route has read the source with a progress topic that has since been deleted.
// It is for a partition that has just been found to have no progress.
func (s *Store) ProgressDeleted(ctx context.Context, route *routing.Route, source kafka.Topic) (bool, error) {
	progressTopic, err := s.committer.ProgressTopic(ctx)
	if err != nil {
		return false, err
	}
	found, err := progressRefs().Get(s.control.State(), route.StoredName())
	return found.deletedBefore(progressRef{source.HexID(), progressTopic.HexID()}), err
}

// countWithProgress says how many of a route's first partitions have progress.
func (s *Store) countWithProgress(ctx context.Context, route *routing.Route, partitions int) (count int, _ error) {
	stored, err := s.jobs.LatestOfEach(ctx, route.JobNames(partitions))
	for _, progress := range stored {
		if progress.Format != 0 {
			count++
		}
	}
	return count, err
}
