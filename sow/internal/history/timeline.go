package history

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/sow/internal/rowheader"
)

const never = math.MaxInt64 / 2

// timeline goes through a whole topic, aborted records and all, to learn from when
// it can answer. It trusts only the broker's times: those of records that the
// broker stamped, and those of the markers that end transactions. They are in
// milliseconds.
type timeline struct {
	table Table
	at    int64

	firstTimed, firstStamped int64
	// untimed is set if a record outside a transaction has only its producer's time.
	untimed bool
	// restamped is when stamping last began again, cleaned is a time that the log
	// cleaner is known to have passed, and rebuilt is the last rebuild.
	restamped, cleaned, rebuilt int64
}

func newTimeline(table Table, at time.Time) *timeline {
	return &timeline{table: table, at: at.UnixMilli(), firstTimed: never, firstStamped: never}
}

// beginning gives the earliest time that has a right answer, and what sets it.
func (s *timeline) beginning(now time.Time) (from time.Time, why string) {
	from, why = now.Add(-s.table.Window), "its history is "+s.table.Window.String()
	raise := func(to int64, reason string) {
		if at := time.UnixMilli(to); at.After(from) {
			from, why = at, reason
		}
	}
	switch {
	case !s.table.inPlace():
		raise(s.table.Since.UnixMilli(), "when it was last built, or began to keep history")
	case s.firstTimed == never && !s.untimed:
		raise(never, "its topic is empty")
	case !s.untimed:
		raise(s.firstTimed, "its first record")
	}
	if unstamped := max(s.firstStamped, s.restamped); s.untimed && unstamped == never {
		raise(never, "its latest records do not have the broker's time")
	} else if s.untimed {
		raise(unstamped, "earlier records do not have the broker's time")
	}
	raise(s.cleaned, "Kafka has compacted earlier records")
	raise(s.rebuilt, "its last rebuild")
	return from, why
}

// partitionScan is the timeline of one partition. It finds the last stable offset as of the
// time: a transaction that was open then hid itself and all that followed it,
// whatever became of it later.
type partitionScan struct {
	timeline *timeline
	// open has the first offset of each producer's open transaction.
	open map[int64]int64
	end  int64

	next, lastTime                        int64
	stamped, unstampedLast, rebuildIsOpen bool
}

func (s *timeline) scanPartition() *partitionScan {
	return &partitionScan{timeline: s, open: map[int64]int64{}, end: -1}
}

func (w *partitionScan) visit(record *kgo.Record) error {
	if record.Offset > w.next {
		w.timeline.cleaned = max(w.timeline.cleaned, w.lastTime)
	}
	w.next = record.Offset + 1
	control, transactional, stamped := record.Attrs.IsControl(), record.Attrs.IsTransactional(), record.Attrs.TimestampType() == 1
	if from := w.timeline.table.TimedFrom; int(record.Partition) < len(from) && record.Offset >= from[record.Partition] {
		stamped = true
	}
	if at := record.Timestamp.UnixMilli(); control || stamped {
		if w.lastTime = at; at > w.timeline.at && w.end < 0 {
			w.end = w.lastStable(record.Offset)
		}
		if control || !transactional {
			w.timeline.firstTimed = min(w.timeline.firstTimed, at)
		}
	}
	switch _, open := w.open[record.ProducerID]; {
	case control:
		delete(w.open, record.ProducerID)
		if w.rebuildIsOpen && isCommit(record) {
			w.timeline.rebuilt = max(w.timeline.rebuilt, w.lastTime)
		}
		w.rebuildIsOpen = false
		return nil
	case transactional && !open:
		w.open[record.ProducerID] = record.Offset
	}
	if clears := !w.timeline.table.inPlace() && rowheader.IsRebuild(record); clears && transactional {
		w.rebuildIsOpen = true
	} else if clears {
		w.timeline.rebuilt = max(w.timeline.rebuilt, record.Timestamp.UnixMilli())
	}
	if stamped {
		w.timeline.firstStamped = min(w.timeline.firstStamped, w.lastTime)
		if w.unstampedLast {
			w.timeline.restamped = max(w.timeline.restamped, w.lastTime)
		}
		w.stamped, w.unstampedLast = true, false
	} else if !transactional && w.timeline.table.inPlace() { // a maintainer wrote such rows before Since
		w.timeline.untimed, w.unstampedLast = true, w.stamped
	}
	return nil
}

// isCommit reads a marker's key: two bytes of version, and two of type.
func isCommit(marker *kgo.Record) bool { return len(marker.Key) >= 4 && marker.Key[3] == 1 }

func (w *partitionScan) lastStable(end int64) int64 {
	for _, first := range w.open {
		end = min(end, first)
	}
	return end
}

// finish gives the offset at which the partition's prefix ends.
func (w *partitionScan) finish(end int64) int64 {
	if w.unstampedLast {
		w.timeline.restamped = never
	}
	if w.end < 0 {
		return w.lastStable(end)
	}
	return w.end
}
