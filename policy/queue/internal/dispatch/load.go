package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/policy/queue/internal/stored"
)

// maxIdleReads bounds the wait for a new leader to show what it has.
const maxIdleReads = 200

// Range is the offsets that each partition of a topic has.
type Range struct {
	Starts, Ends []int64
	// Remade means that the state is about an earlier topic of the name.
	Remade bool
}

// Stock is what earlier runs left in Kafka.
type Stock struct {
	State stored.State
	// Cursors has the last value of each key of the Keys topic, but for the state's.
	Cursors map[string][]byte

	Source, Queue, Dead, Log, Keys Range
}

// Load makes an engine that goes on from the stock. Its state must be stored before the
// first step. Whatever is out has its whole ack timeout again.
func Load(settings Settings, read readFunc, stock Stock, now time.Time) (*Engine, error) {
	e := &Engine{
		Settings: settings, read: read, now: now, state: stock.State, members: map[string]*member{}, Tally: map[Outcome]int{}, mustLook: true,
		back: map[string]bool{},
		// Records that were put off under key order are owed it, whatever the type is now.
		keys: keyTable{on: settings.KeyOrder || len(stock.Cursors) > 0, all: map[digest]*key{}, lagging: map[*key]bool{}, dirty: map[*key]bool{}},
	}
	e.fit(stock)
	e.handed = lane{Lane: e.state.Handed, number: stored.OverHTTP}
	sent, err := e.loadLane(&e.handed, e.Log, stored.Handed, stock.Log, stored.ReadEntry)
	for number := range int32(len(stock.Queue.Ends)) {
		l := &lane{Lane: e.state.Lanes[number], number: number}
		more, failure := e.loadLane(l, e.Queue, number, stock.Queue, stored.ReadDelivery)
		e.lanes, sent, err = append(e.lanes, l), append(sent, more...), errors.Join(err, failure)
	}
	for partition := stored.Moved; partition < stored.LogPartitions; partition++ {
		l := &line{Line: e.state.Waiting[partition], partition: partition}
		e.lines, err = append(e.lines, l), errors.Join(err, e.fitLine(&l.Line, e.Log, partition, stock.Log), e.findSources(l))
	}
	if err = errors.Join(err, e.fitLine(&e.state.Dead.Line, e.Dead, 0, stock.Dead), e.loadCursors(stock)); err == nil {
		err = e.recover(sent, stock)
	}
	for _, l := range e.lines {
		if l.readTo = l.Next; err == nil && e.keys.on && l.Count > 0 && l.partition != stored.Redriven {
			err = e.holdKeysOf(l)
		}
	}
	if err != nil {
		return nil, err
	}
	e.fitToSource(stock.Source)
	e.state.Format = stored.StateFormat
	return e, nil
}

// loadLane gives the deliveries of the lane's tail.
func (e *Engine) loadLane(l *lane, topic string, partition int32, in Range, decode func(*kgo.Record) (stored.Job, error)) (tail []placed, _ error) {
	kept, end := l.Lane, in.Ends[partition]
	spans := append(slices.Clone(l.Out), stored.Span{l.From, end})
	if l != &e.handed {
		spans = []stored.Span{{l.Floor(), end}} // those that are done out of turn are needed too
	}
	l.Out, l.From, l.end, l.progress = nil, end, end, e.now
	err := e.scan(topic, partition, stored.Clip(spans, in.Starts[partition], end), func(record *kgo.Record) error {
		job, err := decode(record)
		inTail := record.Offset >= kept.From && e.hasTail()
		if inTail && job.Pull != "" {
			e.closeSoon(job.Pull)
		}
		switch {
		case err != nil || job.End:
			return err
		case !kept.Holds(record.Offset):
			l.out = append(l.out, &delivery{at: record.Offset, done: true})
			return nil
		}
		job.Alone = job.Alone || l.Alone && !inTail
		d := e.track(l, &delivery{Job: job, at: record.Offset, since: e.now})
		if inTail {
			tail = append(tail, placed{l, d})
		}
		if job.Death == nil {
			e.keys.hold(job)
		}
		return nil
	})
	for _, d := range l.out {
		if d.Pull != "" && slices.ContainsFunc(e.state.Pulls, func(p stored.Pull) bool { return p.ID == d.Pull }) {
			d.since = time.Time{}
		}
	}
	return tail, err
}

// errEnough ends a scan early, and is no failure.
var errEnough = errors.New("enough has been read")

// scan visits the records in some spans of a partition.
func (e *Engine) scan(topic string, partition int32, spans []stored.Span, visit func(*kgo.Record) error) error {
	// Neighbouring spans mostly come in one read, so each is looked for from the last.
	for next := int64(0); len(spans) > 0; {
		if next = max(next, spans[0][0]); next >= spans[0][1] {
			spans = spans[1:]
			continue
		}
		records, after, err := e.readOn(topic, partition, next)
		for _, record := range records {
			if err == nil && stored.Covers(spans, record.Offset) {
				err = visit(record)
			}
		}
		if next = after; errors.Is(err, errEnough) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// scanLine visits the records that a line counts.
func (e *Engine) scanLine(topic string, partition int32, l stored.Line, visit func(*kgo.Record) error) error {
	return e.scan(topic, partition, []stored.Span{{l.Next, l.End}}, func(record *kgo.Record) error {
		if stored.Covers(l.Gone, record.Offset) {
			return nil
		}
		return visit(record)
	})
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

// findSources reads a line whose state does not say where its jobs came from.
func (e *Engine) findSources(l *line) error {
	if l.Count == 0 || len(l.Sources) > 0 {
		return nil
	}
	return e.scanLine(e.Log, l.partition, l.Line, func(record *kgo.Record) error {
		job, err := stored.ReadEntry(record)
		if err == nil {
			e.noteSource(l, job, record.Offset+1)
		}
		return err
	})
}

// holdKeysOf takes up the keys of the jobs that wait in a line.
func (e *Engine) holdKeysOf(l *line) error {
	return e.scanLine(e.Log, l.partition, l.Line, func(record *kgo.Record) error {
		e.keys.hold(stored.Job{Record: record})
		return nil
	})
}

func (e *Engine) loadCursors(stock Stock) error {
	for id, text := range stock.Cursors {
		kept, err := stored.Decode[stored.Cursors](text)
		if err != nil || len(id) != len(digest{}) {
			return errors.Join(err, fmt.Errorf("topic %s has a record that cannot be read", e.Keys))
		}
		k := e.keys.add(digest([]byte(id)))
		for _, c := range kept.Partitions {
			// What lies beyond the place in the source is offered again.
			if int(c.Partition) < len(e.state.Read) && c.Next < e.state.Read[c.Partition] {
				if c.End > stock.Source.Ends[c.Partition] {
					c.End = 0 // Kafka has lost those, and others will take their offsets
				}
				k.cursors = append(k.cursors, &cursor{Cursor: c, scanned: c.Next})
			} else {
				e.keys.dirty[k] = true
			}
		}
		e.keys.review(k)
	}
	return nil
}
