package stored

import (
	"cmp"
	"slices"
)

// SourceRange is a part of the source from which some items of a FIFO came. They lie below Below in the FIFO.
type SourceRange struct {
	Partition int32 `json:"partition"`
	Span      Span  `json:"span"`
	Below     int64 `json:"below"`
	// Attempt and Inexact are as in SourceSpans.
	Attempt int  `json:"attempt"`
	Inexact bool `json:"rough,omitempty"`
}

// Compact drops the ranges whose items have all left the FIFO, and joins others until at most
// limit are left, which must be more than their partitions. Only neighbours in the FIFO are joined,
// so that a range does not stay for ever in a FIFO that never empties.
func (l *FIFO) Compact(limit int) {
	l.Sources = slices.DeleteFunc(l.Sources, func(s SourceRange) bool { return s.Below <= l.Next || l.Count == 0 })
	if len(l.Sources) <= limit {
		return
	}
	slices.SortFunc(l.Sources, func(a, b SourceRange) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Below, b.Below))
	})
	for shift := 1; len(l.Sources) > limit && shift < 64; shift++ {
		joined := l.Sources[:1]
		for _, s := range l.Sources[1:] {
			if last := &joined[len(joined)-1]; last.Partition == s.Partition && last.Below>>shift == s.Below>>shift {
				last.Span = Span{min(last.Span[0], s.Span[0]), max(last.Span[1], s.Span[1])}
				last.Below, last.Attempt, last.Inexact = s.Below, min(last.Attempt, s.Attempt), true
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
	for _, fifo := range s.Waiting {
		for _, source := range fifo.Sources {
			lower(source.Partition, source.Span[0])
		}
	}
	return first
}

// SourceCommit is an offset that a queue's group has in the source. It is Own if the queue put it there.
type SourceCommit struct {
	Offset int64
	Own    bool
}

// Overtakes reports whether the group has read a partition of the source, or been reset there,
// since the queue last looked. The group's position is then that commit, and not the queue's.
func (s State) Overtakes(partition int32, commit SourceCommit) bool {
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
