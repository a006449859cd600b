package engine

import (
	"slices"

	"penstock/policy/queue/internal/stored"
)

// SourceRead reports whether deliveries wait for members that read the source itself.
func (e *Engine) SourceRead() bool { return e.state.SourceRead }

// followSource goes on from where the group has got to as a plain group.
func (e *Engine) followSource(view GroupView) {
	if view.Settled && view.SourceRead != e.state.SourceRead {
		e.state.SourceRead, e.changed = view.SourceRead, true
	}
	if view.SourceCommits == nil {
		return
	}
	// An older state does not say which offsets are from before the queue, so all count as such.
	known, places := e.state.Seen != nil, map[int32]int64{}
	seen := slices.Repeat([]int64{-1}, len(e.state.Read))
	for partition, commit := range view.SourceCommits {
		if commit.Own || int(partition) >= len(seen) {
			continue
		}
		if seen[partition] = commit.Offset; known && e.state.Overtakes(partition, commit) {
			places[partition] = commit.Offset
		}
	}
	if e.state.Seen = seen; len(places) > 0 {
		e.dropUnfinished(func(partition int32) bool { _, moved := places[partition]; return moved })
		e.reset(places)
	}
}

// forgetSeen is for partitions in which the queue's own commit has replaced the one that it saw.
func (e *Engine) forgetSeen(replaced map[int32]int64) {
	e.state.Seen = slices.Clone(e.state.Seen) // a saved state shares it
	for partition := range replaced {
		if partition >= 0 && int(partition) < len(e.state.Seen) {
			e.state.Seen[partition] = -1
		}
	}
}

// dropUnfinished forgets the items of some partitions. The group was handed an offset
// before them all, so it has read them since, or they lie beyond its new position.
func (e *Engine) dropUnfinished(of func(partition int32) bool) {
	for _, l := range append([]*lane{&e.http}, e.lanes...) {
		for _, d := range l.unfinished() {
			if d.DeadReason == nil && of(d.Partition) {
				e.keys.release(e.finish(l, d))
			}
		}
	}
	for _, l := range e.fifos {
		if l.unwritten == 0 && !slices.ContainsFunc(l.Sources, func(s stored.SourceRange) bool { return !of(s.Partition) }) {
			l.FIFO, l.ahead = stored.FIFO{Next: l.End, End: l.End}, nil
		}
	}
	e.state.Reread = slices.DeleteFunc(e.state.Reread, func(some stored.SourceSpans) bool { return of(some.Partition) })
}
