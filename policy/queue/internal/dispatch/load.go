package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

// maxIdleReads bounds the wait for a commit to become visible.
const maxIdleReads = 200

// Stock is what an earlier run left in Kafka.
type Stock struct {
	State stored.State
	// Cursors has the last value of each key of the Keys topic.
	Cursors map[string][]byte
	// The offsets are those of the source's start, and of the queue's and the log's ends.
	SourceStarts, LaneEnds, LogEnds []int64
}

// Load makes an engine that goes on from the stock. Whatever is out has its whole
// ack timeout again.
func Load(settings Settings, read readFunc, stock Stock, now time.Time) (*Engine, error) {
	e := &Engine{
		Settings: settings, read: read, now: now, state: stock.State, members: map[string]*member{}, Tally: map[Outcome]int{},
		changed: true, awaited: true, mustLook: true,
		// Records that were put off under key order are owed it, whatever the type is now.
		keys: keyTable{on: settings.KeyOrder || len(stock.Cursors) > 0, all: map[digest]*key{}, lagging: map[*key]bool{}, dirty: map[*key]bool{}},
	}
	e.state.Format, e.handed = stored.Format, lane{Lane: e.state.Handed, number: stored.OverHTTP}
	err := e.loadLane(&e.handed, e.Log, stored.Handed, stock.LogEnds[stored.Handed], stored.ReadEntry)
	for number, end := range stock.LaneEnds {
		l := &lane{Lane: e.state.Lanes[int32(number)], number: int32(number)}
		e.lanes, err = append(e.lanes, l), errors.Join(err, e.loadLane(l, e.Queue, l.number, end, stored.ReadDelivery))
	}
	for partition := stored.Moved; partition < stored.LogPartitions && err == nil; partition++ {
		kept := e.state.Waiting[partition]
		e.lines = append(e.lines, &line{Line: kept, partition: partition, readTo: kept.Next})
		if e.keys.on && kept.Count > 0 && partition != stored.Redriven {
			err = e.holdKeysOf(partition, kept.Next, stock.LogEnds[partition])
		}
	}
	if err = errors.Join(err, e.loadCursors(stock)); err != nil {
		return nil, err
	}
	e.noteLosses(stock.SourceStarts)
	return e, nil
}

func (e *Engine) loadLane(l *lane, topic string, partition int32, end int64, decode func(*kgo.Record) (stored.Job, error)) error {
	kept, spans := l.Lane, append(slices.Clone(l.Out), stored.Span{l.From, end})
	if l != &e.handed {
		spans = []stored.Span{{l.Floor(), end}} // those that are done out of turn are needed too
	}
	l.Out, l.From, l.end, l.progress = nil, end, end, e.now
	// Neighbouring spans mostly come in one read, so each is looked for from the last.
	for next := int64(0); len(spans) > 0; {
		if next = max(next, spans[0][0]); next >= spans[0][1] {
			spans = spans[1:]
			continue
		}
		records, after, err := e.readOn(topic, partition, next)
		if next = after; err != nil {
			return err
		}
		for _, record := range slices.DeleteFunc(records, func(r *kgo.Record) bool { return !stored.Covers(spans, r.Offset) }) {
			job, err := decode(record)
			switch {
			case err != nil:
				return err
			case job.End:
				continue
			case !kept.Holds(record.Offset):
				l.out = append(l.out, &delivery{at: record.Offset, done: true})
				continue
			}
			job.Alone = job.Alone || l.Alone
			d := e.track(l, &delivery{Job: job, at: record.Offset, since: e.now})
			if slices.ContainsFunc(e.state.Pulls, func(p stored.Pull) bool { return p.ID == job.Pull }) {
				d.since = time.Time{}
			}
			if job.Death == nil {
				e.keys.hold(job)
			}
		}
	}
	return nil
}

// readOn is read for a caller that knows that there is more.
func (e *Engine) readOn(topic string, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	for range maxIdleReads {
		if records, next, err := e.read(topic, partition, offset); next > offset || err != nil {
			return records, next, err
		}
	}
	return nil, 0, fmt.Errorf("partition %d of %s has nothing to read at offset %d; a transaction may be open there", partition, topic, offset)
}

// holdKeysOf takes up the keys of the jobs that wait in a line.
func (e *Engine) holdKeysOf(partition int32, next, end int64) (err error) {
	for next < end && err == nil {
		var records []*kgo.Record
		records, next, err = e.readOn(e.Log, partition, next)
		for _, record := range records {
			e.keys.hold(stored.Job{Record: record})
		}
	}
	return err
}

func (e *Engine) loadCursors(stock Stock) error {
	for id, text := range stock.Cursors {
		kept, err := stored.Decode[stored.Cursors](text)
		if err != nil || len(id) != len(digest{}) {
			return errors.Join(err, fmt.Errorf("topic %s has a record that cannot be read", e.Keys))
		}
		k := e.keys.add(digest([]byte(id)))
		for _, c := range kept.Partitions {
			// A cursor beyond the place in the source is from a topic that is no more.
			if int(c.Partition) < len(e.state.Read) && c.Next < e.state.Read[c.Partition] {
				k.cursors = append(k.cursors, &cursor{Cursor: c, scanned: c.Next})
			} else {
				e.keys.dirty[k] = true
			}
		}
		e.keys.review(k)
	}
	return nil
}

// noteLosses moves every place in the source up to what retention has left.
func (e *Engine) noteLosses(starts []int64) {
	for i, unsent := range e.State().Unsent {
		partition, start := int32(i), starts[i]
		if unsent >= start {
			continue
		}
		if e.state.Lost == nil {
			e.state.Lost = map[int32]int64{}
		}
		e.state.Lost[partition] += start - unsent
		e.state.Read[partition] = max(e.state.Read[partition], start)
		for k := range e.keys.lagging {
			if c := k.in(partition); c != nil && c.Next < start {
				c.Next, c.scanned, e.keys.dirty[k] = start, start, true
			}
		}
	}
}
