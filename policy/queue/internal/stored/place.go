package stored

import (
	"cmp"
	"slices"
)

// Stretch is a part of the source from which some jobs of a line came. They lie below Below in the line.
type Stretch struct {
	Partition int32 `json:"partition"`
	Span      Span  `json:"span"`
	Below     int64 `json:"below"`
	// Attempt and Rough are as in SourceSpans.
	Attempt int  `json:"attempt"`
	Rough   bool `json:"rough,omitempty"`
}

// Compact drops the stretches whose jobs have all left the line, and joins others until at most
// limit are left, which must be more than their partitions. Only neighbours in the line are joined,
// so that a stretch does not stay for ever in a line that never empties.
func (l *Line) Compact(limit int) {
	l.Sources = slices.DeleteFunc(l.Sources, func(s Stretch) bool { return s.Below <= l.Next || l.Count == 0 })
	if len(l.Sources) <= limit {
		return
	}
	slices.SortFunc(l.Sources, func(a, b Stretch) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Below, b.Below))
	})
	for shift := 1; len(l.Sources) > limit && shift < 64; shift++ {
		joined := l.Sources[:1]
		for _, s := range l.Sources[1:] {
			if last := &joined[len(joined)-1]; last.Partition == s.Partition && last.Below>>shift == s.Below>>shift {
				last.Span = Span{min(last.Span[0], s.Span[0]), max(last.Span[1], s.Span[1])}
				last.Below, last.Attempt, last.Rough = s.Below, min(last.Attempt, s.Attempt), true
			} else {
				joined = append(joined, s)
			}
		}
		l.Sources = joined
	}
}

// Unfinished gives an offset in each partition of the source below which every
// record has been acknowledged or is a dead letter.
func (s State) Unfinished() []int64 {
	first := slices.Clone(s.Unsent)
	lower := func(partition int32, offset int64) {
		if int(partition) < len(first) {
			first[partition] = min(first[partition], offset)
		}
	}
	for _, some := range slices.Concat(s.Held, s.Reread) {
		lower(some.Partition, some.Spans[0][0])
	}
	for _, line := range s.Waiting {
		for _, stretch := range line.Sources {
			lower(stretch.Partition, stretch.Span[0])
		}
	}
	return first
}

// Commit is an offset that a queue's group has in the source. It is Own if the queue put it there.
type Commit struct {
	Offset int64
	Own    bool
}

// Overtakes reports whether the group has read a partition of the source, or been reset there,
// since the queue last looked. The group's place is then that commit, and not the queue's.
func (s State) Overtakes(partition int32, commit Commit) bool {
	return !commit.Own && (int(partition) >= len(s.Seen) || s.Seen[partition] != commit.Offset)
}

// PastSeen reports whether the queue has moved on from an offset that it still takes the group to have.
// A reset to that very offset would go unnoticed.
func (s State) PastSeen() bool {
	for partition, offset := range s.Unfinished() {
		if partition < len(s.Seen) && s.Seen[partition] >= 0 && s.Seen[partition] != offset {
			return true
		}
	}
	return false
}
