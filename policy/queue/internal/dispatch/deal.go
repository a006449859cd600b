package dispatch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// hollow begins the reason of a dead letter that lacks its record's content.
const hollow = "only the source has this record's content"

// offer is a job that is ready to go. take commits to sending it.
type offer struct {
	size int
	take func() stored.Job
}

// taker is a member that has room in this step.
type taker struct {
	*member
	load, limit int
	probe       bool
}

func (e *Engine) hasRoom() bool {
	return e.outBytes < maxStepBytes && e.flightBytes < maxFlightBytes && e.inFlight < maxFlightRecords
}

// deal gives out what is ready: suspects first, since they need a member to themselves.
func (e *Engine) deal() error {
	for _, l := range e.lines {
		l.stuck = false
	}
	takers := e.takers()
	// A rolling restart is done with the newest members, and one that a job has driven out comes back as such.
	newest := slices.Clone(takers)
	slices.SortStableFunc(newest, func(a, b *taker) int { return b.joined.Compare(a.joined) })
	waiting, err := e.dealSuspects(newest)
	if err != nil {
		return err
	}
	shared := takers
	if waiting {
		// Half of the members get no more, so that they come free for suspects.
		shared = newest[(len(takers)+1)/2:]
	}
	return e.dealShared(shared)
}

// takers lists the members that may be fed, in the order of their lanes.
func (e *Engine) takers() (takers []*taker) {
	var stalled []*taker
	healthy := e.now.Sub(e.pulled) < e.AckTimeout
	for id, m := range e.members {
		if m.feed == nil || m.feed.Owner != id || m.feed.Left {
			continue
		}
		t := &taker{member: m, load: m.held(), limit: m.credit}
		if m.alone() {
			t.limit = 0
		}
		if m.stalled() {
			t.limit, stalled = min(t.limit, 1), append(stalled, t)
		} else {
			healthy, takers = true, append(takers, t)
		}
	}
	for _, t := range stalled {
		// With nobody else to turn to, a stalled member is used in earnest.
		if t.probe = healthy; !healthy || e.probeDue(t.member) {
			takers = append(takers, t)
		}
	}
	slices.SortFunc(takers, func(a, b *taker) int { return cmp.Compare(a.feed.number, b.feed.number) })
	return takers
}

// dealSuspects reports whether some are left waiting.
func (e *Engine) dealSuspects(takers []*taker) (waiting bool, _ error) {
	for _, l := range e.lines {
		for e.hasRoom() {
			job, err := e.head(l)
			if err != nil {
				return false, err
			} else if job == nil || !job.Alone {
				break
			}
			// During a rebalance a member may be dead, and its suspect would be charged for that.
			at := slices.IndexFunc(takers, func(t *taker) bool {
				return t.load == 0 && !t.probe && e.settled && (job.Returns < returnsToCharge || e.pastLastJob(t.member))
			})
			if pull := slices.IndexFunc(e.state.Pulls, func(p stored.Pull) bool { return !p.Dead && p.Given == 0 }); pull >= 0 {
				e.hand(&e.state.Pulls[pull], l.take())
				e.state.Pulls[pull].Count = 1
			} else if at >= 0 {
				e.feed(takers[at], l.take())
				takers[at].limit, takers[at].feed.Alone = 0, true
			} else {
				waiting = true
				break
			}
		}
	}
	return waiting, nil
}

// dealShared gives each job to whoever has used the least of its credit. Batches
// over HTTP fill one at a time, so that none waits for its timeout without need.
func (e *Engine) dealShared(takers []*taker) error {
	for e.hasRoom() {
		var best *taker
		for _, t := range takers {
			if t.load < t.limit && (best == nil || cmp.Or(cmp.Compare(t.load*best.limit, best.load*t.limit), cmp.Compare(t.served, best.served)) < 0) {
				best = t
			}
		}
		pull := e.openPull(false)
		if best == nil && pull == nil {
			return nil
		}
		next, err := e.next()
		switch {
		case next.take == nil:
			return err
		case pull == nil || best != nil && best.load*pull.Count <= pull.Given*best.limit && (best.load > 0 || pull.Given > 0 || e.turn%2 == 0):
			e.feed(best, next.take())
		case pull.Given > 0 && pull.Bytes+next.size > groups.MaxBatchBytes:
			pull.Count = pull.Given
		default:
			e.hand(pull, next.take())
		}
	}
	return nil
}

func (e *Engine) feed(t *taker, job stored.Job) {
	e.turn++
	t.load, t.served, t.feed.Probe = t.load+1, e.turn, t.probe
	e.send(t.feed, job, job.Delivery(e.Queue, t.feed.number)).depth = t.load
}

// next finds a job that may go with others: one to be tried again, one whose key
// has come free, or else a new one.
func (e *Engine) next() (offer, error) {
	for _, l := range e.lines {
		job, err := e.head(l)
		if err != nil {
			return offer{}, err
		}
		// What waits in the other lines has held its key all along.
		if job == nil || job.Alone || l.partition == stored.Redriven && e.keys.busy(*job) {
			continue
		}
		return offer{groups.Size(job.Record), func() stored.Job {
			job := l.take()
			if l.partition == stored.Redriven {
				e.keys.hold(job)
			}
			return job
		}}, nil
	}
	if found, err := e.nextOfFreeKey(); found.take != nil || err != nil {
		return found, err
	}
	return e.nextFresh(), nil
}

func (e *Engine) nextFresh() offer {
	for e.passNeedless(); len(e.fresh) > 0; e.passNeedless() {
		record := e.fresh[0]
		switch size := groups.Size(record); {
		case size > e.maxRecord():
			job := stored.Take(&kgo.Record{Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp})
			job.Death = new(fmt.Sprintf("%s: it has %d bytes, and a queue takes %d", hollow, size, e.maxRecord()))
			e.Tally[DeadLettered]++
			e.bury(job, "")
		case e.keys.putOff(record):
		case e.keys.full():
			return offer{}
		default:
			return offer{size, func() stored.Job {
				e.pass()
				job := stored.Take(record)
				e.keys.hold(job)
				return job
			}}
		}
		e.pass()
	}
	return offer{}
}

// pass moves the place in the source over the first fresh record.
func (e *Engine) pass() {
	record := e.fresh[0]
	e.state.Read[record.Partition], e.fresh[0], e.fresh, e.changed = record.Offset+1, nil, e.fresh[1:], true
	if spans := stored.Beyond(e.state.Sent[record.Partition], record.Offset+1); len(spans) > 0 {
		e.state.Sent[record.Partition] = spans
	} else {
		delete(e.state.Sent, record.Partition)
	}
}

// passNeedless passes markers, and what the last run had sent.
func (e *Engine) passNeedless() {
	for len(e.fresh) > 0 && (e.fresh[0].Attrs.IsControl() || stored.Covers(e.state.Sent[e.fresh[0].Partition], e.fresh[0].Offset)) {
		e.pass()
	}
}
