package engine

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

// Inputs is what earlier runs left in Kafka.
type Inputs struct {
	State stored.State
	// Cursors has the last value of each key of the Keys topic, but for the state's.
	Cursors map[string][]byte

	Source, Queue, Dead, Log, Keys Range
}

// Load makes an engine that goes on from what is stored. Its state must be stored before the
// first step. Whatever is out has its whole ack timeout again.
func Load(settings Settings, read readFunc, inputs Inputs, now time.Time) (*Engine, error) {
	e := &Engine{
		Settings: settings, read: read, now: now, state: inputs.State, members: map[string]*member{}, Outcomes: map[Outcome]int{}, needsView: true,
		back: map[string]bool{},
		// Records that were put off under key order are owed it, whatever the type is now.
		keys: keyTable{on: settings.KeyOrder || len(inputs.Cursors) > 0, all: map[digest]*key{}, lagging: map[*key]bool{}, dirty: map[*key]bool{}},
	}
	e.fit(inputs)
	e.http = lane{Lane: e.state.HTTP, number: stored.OverHTTP}
	sent, err := e.loadLane(&e.http, e.Log, stored.HTTP, inputs.Log, stored.ReadEntry)
	for number := range int32(len(inputs.Queue.Ends)) {
		l := &lane{Lane: e.state.Lanes[number], number: number}
		more, failure := e.loadLane(l, e.Queue, number, inputs.Queue, stored.ReadDelivery)
		e.lanes, sent, err = append(e.lanes, l), append(sent, more...), errors.Join(err, failure)
	}
	for partition := stored.Moved; partition < stored.LogPartitions; partition++ {
		l := &fifo{FIFO: e.state.Waiting[partition], partition: partition}
		e.fifos, err = append(e.fifos, l), errors.Join(err, e.fitFIFO(&l.FIFO, e.Log, partition, inputs.Log), e.findSources(l))
	}
	if err = errors.Join(err, e.fitFIFO(&e.state.Dead.FIFO, e.Dead, 0, inputs.Dead), e.loadCursors(inputs)); err == nil {
		err = e.recover(sent, inputs)
	}
	for _, l := range e.fifos {
		if l.readTo = l.Next; err == nil && e.keys.on && l.Count > 0 && l.partition != stored.Redriven {
			err = e.holdKeysOf(l)
		}
	}
	if err != nil {
		return nil, err
	}
	e.fitToSource(inputs.Source)
	e.state.Format = stored.StateFormat
	return e, nil
}

// loadLane gives the deliveries of the lane's tail.
func (e *Engine) loadLane(l *lane, topic string, partition int32, in Range, decode func(*kgo.Record) (stored.Item, error)) (tail []placed, _ error) {
	kept, end := l.Lane, in.Ends[partition]
	spans := append(slices.Clone(l.Out), stored.Span{l.From, end})
	if l != &e.http {
		spans = []stored.Span{{l.Floor(), end}} // those that are done out of turn are needed too
	}
	l.Out, l.From, l.end, l.progress = nil, end, end, e.now
	err := e.scan(topic, partition, stored.Clip(spans, in.Starts[partition], end), func(record *kgo.Record) error {
		item, err := decode(record)
		inTail := record.Offset >= kept.From && e.hasTail()
		if inTail && item.Pull != "" {
			e.closeSoon(item.Pull)
		}
		switch {
		case err != nil || item.End:
			return err
		case !kept.Holds(record.Offset):
			l.out = append(l.out, &delivery{at: record.Offset, done: true})
			return nil
		}
		item.Isolated = item.Isolated || l.Isolated && !inTail
		d := e.track(l, &delivery{Item: item, at: record.Offset, since: e.now})
		if inTail {
			tail = append(tail, placed{l, d})
		}
		if item.DeadReason == nil {
			e.keys.hold(item)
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

// scanFIFO visits the records that a FIFO counts.
func (e *Engine) scanFIFO(topic string, partition int32, l stored.FIFO, visit func(*kgo.Record) error) error {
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

// findSources reads a FIFO whose state does not say where its items came from.
func (e *Engine) findSources(l *fifo) error {
	if l.Count == 0 || len(l.Sources) > 0 {
		return nil
	}
	return e.scanFIFO(e.Log, l.partition, l.FIFO, func(record *kgo.Record) error {
		item, err := stored.ReadEntry(record)
		if err == nil {
			e.noteSource(l, item, record.Offset+1)
		}
		return err
	})
}

// holdKeysOf takes up the keys of the items that wait in a FIFO.
func (e *Engine) holdKeysOf(l *fifo) error {
	return e.scanFIFO(e.Log, l.partition, l.FIFO, func(record *kgo.Record) error {
		e.keys.hold(stored.Item{Record: record})
		return nil
	})
}

func (e *Engine) loadCursors(inputs Inputs) error {
	for id, text := range inputs.Cursors {
		kept, err := stored.Decode[stored.Cursors](text)
		if err != nil || len(id) != len(digest{}) {
			return errors.Join(err, fmt.Errorf("topic %s has a record that cannot be read", e.Keys))
		}
		k := e.keys.add(digest([]byte(id)))
		for _, c := range kept.Partitions {
			// What lies beyond the position in the source is offered again.
			if int(c.Partition) < len(e.state.Read) && c.Next < e.state.Read[c.Partition] {
				if c.End > inputs.Source.Ends[c.Partition] {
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
