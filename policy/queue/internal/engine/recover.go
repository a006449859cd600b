package engine

import (
	"cmp"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

// This file brings a stored state up to date with its tail: what was written after it.
//
// Each record that is written moves one item, so it ends that item's stay in some other
// place. A step that writes to a FIFO or to the dead letters is stored before the
// next, so a tail is some steps of deliveries, and then at most one such step. Only
// the last step may have gaps. Acknowledgements leave no record, and are learnt again
// from the group's commits and the requests.
//
// An item is taken out of a place only for a copy that stays. So a state that is older
// than it should be costs duplicates, and loses nothing.

// identity tells an item from all but its own copies. The offset alone would not, once a source has been made again.
type identity struct {
	partition      int32
	sum            uint32
	offset, millis int64
	attempt        int
}

func identify(item stored.Item) identity {
	sum := crc32.Update(crc32.ChecksumIEEE(item.Key), crc32.IEEETable, item.Value)
	return identity{item.Partition, sum, item.Offset, item.Timestamp.UnixMilli(), item.Attempt}
}

// placed is a delivery with its lane.
type placed struct {
	lane *lane
	*delivery
}

// pool has deliveries that are yet to be matched.
type pool map[identity][]placed

func (p pool) add(d placed) {
	id := identify(d.Item)
	p[id] = append(p[id], d)
}

func (p pool) take(id identity) (placed, bool) {
	list := p[id]
	if len(list) == 0 {
		return placed{}, false
	}
	if p[id] = list[1:]; len(list) == 1 {
		delete(p, id)
	}
	return list[0], true
}

// hasTail is for Load. A state of format 1 was committed together with its last records.
func (e *Engine) hasTail() bool { return e.state.Format != 1 }

// closeSoon ends a batch that the tail has a part of, so that its request is not served twice.
func (e *Engine) closeSoon(id string) {
	full := stored.Pull{ID: id, Count: 1, Given: 1}
	if at := slices.IndexFunc(e.state.Pulls, func(p stored.Pull) bool { return p.ID == id }); at >= 0 {
		e.state.Pulls[at] = full
	} else {
		e.state.Pulls = append(e.state.Pulls, full)
	}
}

func (e *Engine) recover(sent []placed, inputs Inputs) error {
	unmatched := pool{}
	for _, d := range sent {
		if d.DeadReason == nil {
			unmatched.add(d)
		} else if err := e.recoverPulledLetter(d.Item); err != nil {
			return err
		}
	}
	for _, l := range e.fifos {
		if err := e.recoverTaken(l, unmatched); err != nil {
			return err
		}
	}
	var fresh []stored.Item
	for _, list := range unmatched {
		if list[0].Attempt == 1 {
			fresh = append(fresh, list[0].Item)
		}
	}
	e.recoverFlags(sent)
	oversized, err := e.recoverEndings(inputs)
	if !inputs.Source.Remade {
		e.recoverSent(append(fresh, oversized...))
	}
	return err
}

func (e *Engine) recoverPulledLetter(pulled stored.Item) error {
	letter, err := e.firstLetter()
	if letter == nil || letter.Offset >= e.state.Dead.End {
		return err
	}
	item, err := stored.ReadDeadLetter(letter)
	if err == nil && identify(item) == identify(pulled) {
		e.takeLetter()
		e.state.Dead.Count--
	}
	return err
}

// recoverTaken takes out of a FIFO what has been delivered. That is its beginning, but for the gaps of one step.
func (e *Engine) recoverTaken(l *fifo, unmatched pool) error {
	if len(unmatched) == 0 || l.Count == 0 {
		return nil
	}
	gone, passed := slices.Clone(l.Gone), 0
	err := e.scanFIFO(e.Log, l.partition, l.FIFO, func(record *kgo.Record) error {
		item, err := stored.ReadEntry(record)
		if err != nil {
			return err
		}
		if d, found := unmatched.take(identify(item)); !found {
			passed += weight(item.Record)
		} else if d.Isolated, l.Count = item.Isolated, l.Count-1; passed == 0 {
			l.Next = record.Offset + 1
		} else {
			gone = append(gone, stored.Span{record.Offset, record.Offset + 1})
		}
		if passed > maxStepBytes || len(unmatched) == 0 {
			return errEnough
		}
		return nil
	})
	l.Gone = stored.Beyond(stored.Merge(gone, 0), l.Next)
	return err
}

// recoverFlags has each lane's flags follow its last delivery. One to a member that
// had timed out may have been a probe, and so must cost nothing.
func (e *Engine) recoverFlags(sent []placed) {
	stalled := map[string]bool{}
	for _, l := range e.lanes {
		stalled[l.Owner] = stalled[l.Owner] || l.Stale > 0
	}
	for _, d := range sent {
		if d.lane != &e.http {
			d.lane.Isolated, d.lane.Probe = d.Isolated, stalled[d.lane.Owner]
		}
	}
}

// recoverSent moves the keys' cursors past records of the source that have been sent, and notes those that will be offered again.
func (e *Engine) recoverSent(items []stored.Item) {
	slices.SortFunc(items, func(a, b stored.Item) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, item := range items {
		if int(item.Partition) >= len(e.state.Read) {
			continue
		}
		read := e.state.Read[item.Partition]
		if item.Offset >= read {
			e.state.Sent[item.Partition] = append(e.state.Sent[item.Partition], stored.Span{item.Offset, item.Offset + 1})
		}
		k := e.keys.find(item.Record)
		if k == nil {
			continue
		}
		if c := k.in(item.Partition); c != nil && c.Next <= item.Offset {
			if c.Next, c.scanned, c.Count = item.Offset+1, item.Offset+1, c.Count-1; c.Next >= read {
				c.Count = 0
			}
			e.keys.dirty[k] = true
			e.keys.review(k)
		}
	}
	for partition, spans := range e.state.Sent {
		e.state.Sent[partition] = stored.Merge(spans, 0)
	}
}

// recoverEndings counts the tails of the FIFOs and the dead letters, and ends the deliveries and
// letters that they came from. It gives the letters that came straight from the source.
func (e *Engine) recoverEndings(inputs Inputs) (oversized []stored.Item, _ error) {
	var open pool
	end := func(item stored.Item) bool {
		if open == nil {
			open = e.openDeliveries()
		}
		d, found := open.take(identify(item))
		if found {
			e.recoverEnding(d, item)
		}
		return found
	}
	redriven := map[identity]int{}
	for _, l := range e.fifos {
		err := e.countTail(&l.FIFO, e.Log, l.partition, inputs.Log, stored.ReadEntry, func(item stored.Item) {
			if e.noteSource(l, item, l.End); l.partition >= stored.FirstRetry {
				item.Attempt--
			}
			if l.partition == stored.Redriven {
				redriven[identify(item)]++
			} else {
				end(item)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	err := e.countTail(&e.state.Dead.FIFO, e.Dead, 0, inputs.Dead, stored.ReadDeadLetter, func(item stored.Item) {
		switch {
		case end(item):
		case item.Value == nil && int(item.Partition) < len(e.state.Read) && item.Offset >= e.state.Read[item.Partition]:
			oversized = append(oversized, item)
		default:
			redriven[identify(item)]++
		}
	})
	if err == nil && len(redriven) > 0 {
		e.redriven = redriven
		err, e.redriven = e.continueRemoval(), nil
	}
	return oversized, err
}

func (e *Engine) openDeliveries() pool {
	open := pool{}
	for _, l := range append([]*lane{&e.http}, e.lanes...) {
		for _, d := range l.unfinished() {
			open.add(placed{l, d})
		}
	}
	return open
}

func (e *Engine) recoverEnding(d placed, successor stored.Item) {
	if d.lane != &e.http && d.lane.Owner != "" {
		// The owner may have timed out. If it nacked instead, its commit clears this.
		d.lane.Stale = max(d.lane.Stale, d.at+1)
		// What is left of several that were taken back must not be charged as if it had been alone.
		d.lane.Probe = d.lane.Probe || successor.Isolated
	}
	if item := e.finish(d.lane, d.delivery); item.DeadReason == nil {
		e.keys.release(item)
	}
}

// countTail has a FIFO take in its tail.
func (e *Engine) countTail(l *stored.FIFO, topic string, partition int32, in Range, decode func(*kgo.Record) (stored.Item, error), visit func(stored.Item)) error {
	tail := []stored.Span{{l.End, in.Ends[partition]}}
	l.End = in.Ends[partition]
	return e.scan(topic, partition, tail, func(record *kgo.Record) error {
		item, err := decode(record)
		if err == nil {
			l.Count++
			visit(item)
		}
		return err
	})
}
