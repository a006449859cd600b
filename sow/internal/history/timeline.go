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
// broker timed, and those of the markers that end transactions. They are in
// milliseconds.
type timeline struct {
	table Table
	at    int64

	firstTimed, firstAppendTimed int64
	// untimed is set if a record outside a transaction has only its producer's time.
	untimed bool
	// appendTimeResumed is when append time last began again, cleaned is a time that the log
	// cleaner is known to have passed, and rebuilt is the last rebuild.
	appendTimeResumed, cleaned, rebuilt int64
}

func newTimeline(table Table, at time.Time) *timeline {
	return &timeline{table: table, at: at.UnixMilli(), firstTimed: never, firstAppendTimed: never}
}

// beginning gives the earliest time that has a right answer, and what sets it.
func (t *timeline) beginning(now time.Time) (from time.Time, why string) {
	from, why = now.Add(-t.table.Window), "its history is "+t.table.Window.String()
	raise := func(to int64, reason string) {
		if at := time.UnixMilli(to); at.After(from) {
			from, why = at, reason
		}
	}
	switch {
	case !t.table.inPlace():
		raise(t.table.Since.UnixMilli(), "when it was last built, or began to keep history")
	case t.firstTimed == never && !t.untimed:
		raise(never, "its topic is empty")
	case !t.untimed:
		raise(t.firstTimed, "its first record")
	}
	if resumed := max(t.firstAppendTimed, t.appendTimeResumed); t.untimed && resumed == never {
		raise(never, "its latest records do not have the broker's time")
	} else if t.untimed {
		raise(resumed, "earlier records do not have the broker's time")
	}
	raise(t.cleaned, "Kafka has compacted earlier records")
	raise(t.rebuilt, "its last rebuild")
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

	next, lastTime                             int64
	appendTimed, createTimeLast, rebuildIsOpen bool
}

func (t *timeline) scanPartition() *partitionScan {
	return &partitionScan{timeline: t, open: map[int64]int64{}, end: -1}
}

func (p *partitionScan) visit(record *kgo.Record) error {
	if record.Offset > p.next {
		p.timeline.cleaned = max(p.timeline.cleaned, p.lastTime)
	}
	p.next = record.Offset + 1
	control, transactional, appendTimed := record.Attrs.IsControl(), record.Attrs.IsTransactional(), record.Attrs.TimestampType() == 1
	if from := p.timeline.table.TimedFrom; int(record.Partition) < len(from) && record.Offset >= from[record.Partition] {
		appendTimed = true
	}
	if at := record.Timestamp.UnixMilli(); control || appendTimed {
		if p.lastTime = at; at > p.timeline.at && p.end < 0 {
			p.end = p.lastStable(record.Offset)
		}
		if control || !transactional {
			p.timeline.firstTimed = min(p.timeline.firstTimed, at)
		}
	}
	switch _, open := p.open[record.ProducerID]; {
	case control:
		delete(p.open, record.ProducerID)
		if p.rebuildIsOpen && isCommit(record) {
			p.timeline.rebuilt = max(p.timeline.rebuilt, p.lastTime)
		}
		p.rebuildIsOpen = false
		return nil
	case transactional && !open:
		p.open[record.ProducerID] = record.Offset
	}
	if clears := !p.timeline.table.inPlace() && rowheader.IsRebuild(record); clears && transactional {
		p.rebuildIsOpen = true
	} else if clears {
		p.timeline.rebuilt = max(p.timeline.rebuilt, record.Timestamp.UnixMilli())
	}
	if appendTimed {
		p.timeline.firstAppendTimed = min(p.timeline.firstAppendTimed, p.lastTime)
		if p.createTimeLast {
			p.timeline.appendTimeResumed = max(p.timeline.appendTimeResumed, p.lastTime)
		}
		p.appendTimed, p.createTimeLast = true, false
	} else if !transactional && p.timeline.table.inPlace() { // a maintainer wrote such rows before Since
		p.timeline.untimed, p.createTimeLast = true, p.appendTimed
	}
	return nil
}

// isCommit reads a marker's key: two bytes of version, and two of type.
func isCommit(marker *kgo.Record) bool { return len(marker.Key) >= 4 && marker.Key[3] == 1 }

func (p *partitionScan) lastStable(end int64) int64 {
	for _, first := range p.open {
		end = min(end, first)
	}
	return end
}

// finish gives the offset at which the partition's prefix ends.
func (p *partitionScan) finish(end int64) int64 {
	if p.createTimeLast {
		p.timeline.appendTimeResumed = never
	}
	if p.end < 0 {
		return p.lastStable(end)
	}
	return p.end
}
