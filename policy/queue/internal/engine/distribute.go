package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// noContent begins the reason of a dead letter that lacks its record's content.
const noContent = "only the source has this record's content"

// readyItem is an item that is ready to go. take commits to sending it.
type readyItem struct {
	size int
	take func() stored.Item
}

// candidate is a member that has room in this step.
type candidate struct {
	*member
	load, limit int
	probe       bool
}

func (e *Engine) hasRoom() bool {
	return e.outBytes < maxStepBytes && e.flightBytes < maxFlightBytes && e.inFlight < maxFlightRecords
}

// distribute gives out what is ready: suspects first, since they need a member to themselves.
func (e *Engine) distribute() error {
	for _, l := range e.fifos {
		l.stuck = false
	}
	candidates := e.candidates()
	// A rolling restart is done with the newest members, and one that an item has driven out comes back as such.
	newest := slices.Clone(candidates)
	slices.SortStableFunc(newest, func(a, b *candidate) int { return b.joined.Compare(a.joined) })
	waiting, err := e.distributeSuspects(newest)
	if err != nil {
		return err
	}
	shared := candidates
	if waiting {
		// Half of the members get no more, so that they come free for suspects.
		shared = newest[(len(candidates)+1)/2:]
	}
	return e.distributeShared(shared)
}

// candidates lists the members that may be fed, in the order of their lanes.
func (e *Engine) candidates() (candidates []*candidate) {
	var stalled []*candidate
	healthy := e.now.Sub(e.pulled) < e.AckTimeout
	for id, m := range e.members {
		if m.feed == nil || m.feed.Owner != id || m.feed.Left {
			continue
		}
		t := &candidate{member: m, load: m.held(), limit: m.credit}
		if m.isolated() {
			t.limit = 0
		}
		if m.stalled() {
			t.limit, stalled = min(t.limit, 1), append(stalled, t)
		} else {
			healthy, candidates = true, append(candidates, t)
		}
	}
	for _, t := range stalled {
		// With nobody else to turn to, a stalled member is used in earnest.
		if t.probe = healthy; !healthy || e.probeDue(t.member) {
			candidates = append(candidates, t)
		}
	}
	slices.SortFunc(candidates, func(a, b *candidate) int { return cmp.Compare(a.feed.number, b.feed.number) })
	return candidates
}

// distributeSuspects reports whether some are left waiting.
func (e *Engine) distributeSuspects(candidates []*candidate) (waiting bool, _ error) {
	for _, l := range e.fifos {
		for e.hasRoom() {
			item, err := e.head(l)
			if err != nil {
				return false, err
			} else if item == nil || !item.Isolated {
				break
			}
			// During a rebalance a member may be dead, and its suspect would be charged for that.
			at := slices.IndexFunc(candidates, func(t *candidate) bool {
				return t.load == 0 && !t.probe && e.settled && (item.Returns < returnsToCharge || e.pastLastItem(t.member))
			})
			if pull := slices.IndexFunc(e.state.Pulls, func(p stored.Pull) bool { return !p.Dead && p.Given == 0 }); pull >= 0 {
				e.addToPull(&e.state.Pulls[pull], l.take())
				e.state.Pulls[pull].Count = 1
			} else if at >= 0 {
				e.feed(candidates[at], l.take())
				candidates[at].limit, candidates[at].feed.Isolated = 0, true
			} else {
				waiting = true
				break
			}
		}
	}
	return waiting, nil
}

// distributeShared gives each item to whoever has used the least of its credit. Batches
// over HTTP fill one at a time, so that none waits for its timeout without need.
func (e *Engine) distributeShared(candidates []*candidate) error {
	for e.hasRoom() {
		var best *candidate
		for _, t := range candidates {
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
			e.addToPull(pull, next.take())
		}
	}
	return nil
}

func (e *Engine) feed(t *candidate, item stored.Item) {
	e.turn++
	t.load, t.served, t.feed.Probe = t.load+1, e.turn, t.probe
	e.send(t.feed, item, item.Delivery(e.Queue, t.feed.number)).depth = t.load
}

// next finds an item that may go with others: one to be tried again, one whose key
// has come free, or else a new one.
func (e *Engine) next() (readyItem, error) {
	for _, l := range e.fifos {
		item, err := e.head(l)
		if err != nil {
			return readyItem{}, err
		}
		// What waits in the other FIFOs has held its key all along.
		if item == nil || item.Isolated || l.partition == stored.Redriven && e.keys.busy(*item) {
			continue
		}
		return readyItem{groups.Size(item.Record), func() stored.Item {
			item := l.take()
			if l.partition == stored.Redriven {
				e.keys.hold(item)
			}
			return item
		}}, nil
	}
	if found, err := e.nextOfFreeKey(); found.take != nil || err != nil {
		return found, err
	}
	return e.nextOffered(), nil
}

func (e *Engine) nextOffered() readyItem {
	for e.skipUnwanted(); len(e.offered) > 0; e.skipUnwanted() {
		record := e.offered[0]
		switch size := groups.Size(record); {
		case size > e.maxRecord():
			item := stored.NewItem(&kgo.Record{Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp})
			item.DeadReason = new(fmt.Sprintf("%s: it has %d bytes, and a queue takes %d", noContent, size, e.maxRecord()))
			e.Outcomes[DeadLettered]++
			e.deadLetter(item, "")
		case e.keys.postpone(record):
		case e.keys.full():
			return readyItem{}
		default:
			return readyItem{size, func() stored.Item {
				e.pass()
				item := stored.NewItem(record)
				e.keys.hold(item)
				return item
			}}
		}
		e.pass()
	}
	return readyItem{}
}

// pass moves the position in the source over the first offered record.
func (e *Engine) pass() {
	record := e.offered[0]
	e.state.Read[record.Partition], e.offered[0], e.offered, e.changed = record.Offset+1, nil, e.offered[1:], true
	if spans := stored.Beyond(e.state.Sent[record.Partition], record.Offset+1); len(spans) > 0 {
		e.state.Sent[record.Partition] = spans
	} else {
		delete(e.state.Sent, record.Partition)
	}
}

// skipUnwanted passes markers, and what the last run had sent.
func (e *Engine) skipUnwanted() {
	for len(e.offered) > 0 && (e.offered[0].Attrs.IsControl() || stored.Covers(e.state.Sent[e.offered[0].Partition], e.offered[0].Offset)) {
		e.pass()
	}
}
