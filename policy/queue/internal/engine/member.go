package engine

import (
	"fmt"
	"slices"
	"time"

	"penstock/policy/queue/internal/stored"
)

const (
	firstCredit = 4
	maxGrowth   = 8
	// lead is how much work a member is given beyond what it does between two commits.
	lead            = time.Second
	maxProbeDoubles = 6
)

// member is a consumer in the Kafka group.
type member struct {
	// lanes are those that it owns. It is fed through feed alone.
	lanes []*lane
	feed  *lane

	// joined is zero for one that was there before this run. finished is when it last ended a delivery.
	joined, finished time.Time
	// orderly marks one whose going is no crash: it has said that it leaves, or is static and never would.
	orderly bool

	credit int
	// cadence is the shortest time in which it has been seen to commit.
	cadence time.Duration
	// quietSince is when it last timed out, and timeouts how often it has on end.
	quietSince time.Time
	timeouts   int
	served     int
}

func (m *member) held() (count int) {
	for _, l := range m.lanes {
		count += l.open
	}
	return count
}

func (m *member) isolated() bool {
	return slices.ContainsFunc(m.lanes, func(l *lane) bool { return l.Isolated })
}

func (m *member) probing() bool {
	return slices.ContainsFunc(m.lanes, func(l *lane) bool { return l.Probe })
}

// stalled reports whether it has timed out, and has yet to get past those records.
func (m *member) stalled() bool {
	return m.timeouts > 0 || slices.ContainsFunc(m.lanes, func(l *lane) bool { return l.Stale > 0 })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// adjustCredit sets a member's credit from the time that it took over depth records. A
// member that commits by the clock seems slow whatever it holds, so the aim
// allows for two of its commits.
func (e *Engine) adjustCredit(m *member, depth int, took, gap time.Duration) {
	if m.cadence == 0 || gap < m.cadence || m.credit <= firstCredit {
		m.cadence = gap
	}
	aim := min(lead+2*m.cadence, e.AckTimeout/2)
	fits := int(min(float64(depth)*float64(aim)/float64(max(took, time.Millisecond)), float64(e.MaxInFlight)))
	if took < aim {
		fits = max(fits, m.credit)
	}
	m.credit = max(min(fits, m.credit*maxGrowth), 1)
}

// takeBack ends all the deliveries in some lanes.
func (e *Engine) takeBack(lanes []*lane) (items []stored.Item) {
	for _, l := range lanes {
		for _, d := range l.unfinished() {
			items = append(items, e.finish(l, d))
		}
	}
	return items
}

func (e *Engine) moveAll(items []stored.Item) {
	for _, item := range items {
		e.move(item, false)
	}
}

// expire takes back what has been out too long. A member's time begins again with
// each commit, and stands still during a rebalance, when it may be unable to make one.
func (e *Engine) expire() {
	reason := fmt.Sprintf("it was not acknowledged within %v", e.AckTimeout)
	e.expireHTTP(reason)
	for _, m := range e.members {
		var since, progress time.Time
		for _, l := range m.lanes {
			if !e.settled {
				l.progress = e.now
			}
			if progress = later(progress, l.progress); l.open > 0 && (since.IsZero() || l.out[0].since.Before(since)) {
				since = l.out[0].since
			}
		}
		if since.IsZero() || e.now.Sub(later(since, progress)) < e.AckTimeout {
			continue
		}
		for _, l := range m.lanes {
			if l.open > 0 {
				l.Stale = l.out[len(l.out)-1].at + 1
			}
		}
		if free, items := m.probing(), e.takeBack(m.lanes); free {
			e.moveAll(items)
		} else {
			e.afterCrash(items, reason)
		}
		m.credit, m.quietSince, m.timeouts = min(firstCredit, e.MaxInFlight), e.now, m.timeouts+1
	}
}

// probeDue reports whether a stalled member should be tried with one record. One
// that merely ignored a record would otherwise never get another.
func (e *Engine) probeDue(m *member) bool {
	return e.now.Sub(m.quietSince) >= e.AckTimeout<<min(max(m.timeouts-1, 0), maxProbeDoubles)
}
