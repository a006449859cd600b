package job

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

// absentTime is how long a source may only seem gone, to a broker that lags.
const absentTime = time.Minute

// Worker turns committed records into output, on which it sets Topic and
// Partition. At a wake-up it may get no records. After a failure it is given
// again all that came after the last checkpoint.
type Worker func(ctx context.Context, in []*kgo.Record) (out []*kgo.Record, err error)

// Resume is for Open. It sets the next offset to read in each partition of a source.
func (s *Session) Resume(source kafka.Topic, next []int64) { copy(s.progress.Offsets(source), next) }

// Reached gives the offsets of a source before which the worker has been given every record.
func (s *Session) Reached(source kafka.Topic) []int64 {
	return slices.Clone(s.progress.Offsets(source))
}

// KeepTail is for Open. The last run's Tail has output for records up to these
// offsets, by source and partition. Until the worker has been given them all,
// checkpoints leave that tail for the next run to read too. absent says that it
// also has output for topics that are not among the Sources.
func (s *Session) KeepTail(until map[int][]int64, absent bool) {
	began := time.Now()
	s.replayed = func() bool {
		for source, partitions := range until {
			for partition, next := range partitions {
				if offsets := s.progress.Sources[source].Offsets; offsets[partition] < next {
					return false
				}
			}
		}
		return !absent || time.Since(began) > absentTime
	}
}

// Stored is the offset of a source's partition from which the next run would read. For
// a source of -1, which is absent, it is 0 for as long as checkpoints keep the tail.
func (s *Session) Stored(source int, partition int32) int64 {
	stored := s.checkpoints.stored.Load()
	switch {
	case source < 0 && s.replayed == nil:
		return math.MaxInt64
	case source < 0 || stored == nil || stored.Build != s.progress.Build || int(partition) >= len(stored.Sources[source].Offsets):
		return 0
	}
	return stored.Sources[source].Offsets[partition]
}

// LogStarts gives the first offsets of a source, as last heard, once Open has returned.
// The worker is called when they change.
func (s *Session) LogStarts(source int) []int64 { return slices.Clone(s.input.starts[source]) }

// WakeAt has the worker called at that time or soon after, with or without
// records. It replaces the last such wish, and the zero time withdraws it.
func (s *Session) WakeAt(at time.Time) { s.wake = at }

// Wake has the worker called soon. Any goroutine may call it.
func (s *Session) Wake() {
	s.woken.Store(true)
	s.changed.Send()
}

// StopReading is for a worker that will end the run, and has more to read first. It frees the input's share of the memory for reading.
func (s *Session) StopReading() {
	if s.input != nil {
		s.input.subscription.Close()
	}
}

// Hold says whether the worker keeps back output for records that it was given.
// While it does, the stored progress stands still, so Await waits.
func (s *Session) Hold(held bool) { s.held = held }

// Horizon is the time up to which the worker has been given every source's
// records, going by their timestamps. It is the present once the job has caught
// up, and the zero time in Open.
func (s *Session) Horizon() time.Time { return s.horizon }

// CaughtUp reports whether, in this run, the worker has been given all that the
// sources held when the run began. The worker is called when that comes true.
func (s *Session) CaughtUp() bool { return s.caughtUp }
