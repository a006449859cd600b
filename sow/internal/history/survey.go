package history

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const never = math.MaxInt64 / 2

// survey goes through a whole topic, aborted records and all, to learn from when
// it can answer. It trusts only the broker's times: those of records that the
// broker stamped, and those of the markers that end transactions. They are in
// milliseconds.
type survey struct {
	table Table
	at    int64

	firstTimed, firstStamped int64
	// untimed is set if a record outside a transaction has only its producer's time.
	untimed bool
	// restamped is when stamping last began again, cleaned is a time that the log
	// cleaner is known to have passed, and rebuilt is the last rebuild.
	restamped, cleaned, rebuilt int64
}

func newSurvey(table Table, at time.Time) *survey {
	return &survey{table: table, at: at.UnixMilli(), firstTimed: never, firstStamped: never}
}

// beginning gives the earliest time that has a right answer, and what sets it.
func (s *survey) beginning(now time.Time) (from time.Time, why string) {
	from, why = now.Add(-s.table.Window), "its history is "+s.table.Window.String()
	raise := func(to int64, reason string) {
		if at := time.UnixMilli(to); at.After(from) {
			from, why = at, reason
		}
	}
	switch {
	case !s.table.Since.IsZero():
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

// walk is the survey of one partition. It finds the last stable offset as of the
// time: a transaction that was open then hid itself and all that followed it,
// whatever became of it later.
type walk struct {
	*survey
	// open has the first offset of each producer's open transaction.
	open map[int64]int64
	cut  int64

	next, lastTime                 int64
	stamped, lapsed, rebuildIsOpen bool
}

func (s *survey) partition() *walk { return &walk{survey: s, open: map[int64]int64{}, cut: -1} }

func (w *walk) visit(record *kgo.Record) error {
	if record.Offset > w.next {
		w.cleaned = max(w.cleaned, w.lastTime)
	}
	w.next = record.Offset + 1
	control, transactional, stamped := record.Attrs.IsControl(), record.Attrs.IsTransactional(), record.Attrs.TimestampType() == 1
	if from := w.table.TimedFrom; int(record.Partition) < len(from) && record.Offset >= from[record.Partition] {
		stamped = true
	}
	if at := record.Timestamp.UnixMilli(); control || stamped {
		if w.lastTime = at; at > w.at && w.cut < 0 {
			w.cut = w.stable(record.Offset)
		}
		if control || !transactional {
			w.firstTimed = min(w.firstTimed, at)
		}
	}
	switch _, open := w.open[record.ProducerID]; {
	case control:
		delete(w.open, record.ProducerID)
		if w.rebuildIsOpen && isCommit(record) {
			w.rebuilt = max(w.rebuilt, w.lastTime)
		}
		w.rebuildIsOpen = false
		return nil
	case transactional && !open:
		w.open[record.ProducerID] = record.Offset
	}
	if clears := w.table.IsRebuild != nil && w.table.IsRebuild(record); clears && transactional {
		w.rebuildIsOpen = true
	} else if clears {
		w.rebuilt = max(w.rebuilt, record.Timestamp.UnixMilli())
	}
	if stamped {
		w.firstStamped = min(w.firstStamped, w.lastTime)
		if w.lapsed {
			w.restamped = max(w.restamped, w.lastTime)
		}
		w.stamped, w.lapsed = true, false
	} else if !transactional && w.table.Since.IsZero() { // a maintainer wrote such rows before Since
		w.untimed, w.lapsed = true, w.stamped
	}
	return nil
}

// isCommit reads a marker's key: two bytes of version, and two of type.
func isCommit(marker *kgo.Record) bool { return len(marker.Key) >= 4 && marker.Key[3] == 1 }

func (w *walk) stable(end int64) int64 {
	for _, first := range w.open {
		end = min(end, first)
	}
	return end
}

// finish gives the offset at which the partition's prefix ends.
func (w *walk) finish(end int64) int64 {
	if w.lapsed {
		w.restamped = never
	}
	if w.cut < 0 {
		return w.stable(end)
	}
	return w.cut
}
