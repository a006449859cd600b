package fetch

import (
	"slices"
	"sync/atomic"
	"time"

	"penstock/internal/gate/fetches"
	"penstock/sow/internal/indexer"
)

// pin keeps a partition's snapshot for one consumer. The rows that are replaced
// meanwhile cannot be freed, so a timer ends it even if the consumer is silent.
type pin struct {
	server *Server
	log    atomic.Pointer[indexer.Log] // nil once released
	timer  *time.Timer
	ahead  readAhead // the loop's own
}

// pin returns nil if there are too many.
func (s *Server) pin(log *indexer.Log) *pin {
	if s.pins.Add(1) > s.limits.Pins {
		s.pins.Add(-1)
		s.metrics.count(outcomeTooManyPins)
		return nil
	}
	p := &pin{server: s}
	p.log.Store(log)
	p.timer = time.AfterFunc(s.limits.PinAge, func() { p.end(outcomeExpired) })
	return p
}

// current gives the snapshot while it may be served. It accepts a nil pin.
func (p *pin) current() *indexer.Log {
	if p == nil {
		return nil
	}
	log := p.log.Load()
	if log == nil || log.Stale() {
		p.release(outcomeAbandoned)
		return nil
	}
	return log
}

// release accepts a pin that is nil or has ended.
func (p *pin) release(outcome string) {
	if p != nil {
		p.timer.Stop()
		p.ahead = readAhead{}
		p.end(outcome)
	}
}

func (p *pin) end(outcome string) {
	if p.log.Swap(nil) != nil {
		p.server.pins.Add(-1)
		p.server.metrics.count(outcome)
	}
}

// snapshot is a cursor's pin, as one fetch found it.
type snapshot struct {
	reader *reader
	cursor *cursor
	pin    *pin
	log    *indexer.Log
	holder *holder // nil with no filter
}

func (s snapshot) End() int64 { return s.log.End }

func (s snapshot) Stale() bool { return s.log.Stale() }

func (s snapshot) Read(from int64, limit int) fetches.Chunk {
	switch ahead := &s.pin.ahead; {
	case !s.log.OnDisk && s.log.MemoryBytes <= maxCachedLogBytes:
		return s.pin.server.chunk(s.log, s.cursor.number, from, limit)
	case !s.log.OnDisk:
		return s.reader.encode(s.log.From(from), from, s.log.End, limit)
	case ahead.has(from):
		return s.reader.encode(slices.Values(ahead.rest(from)), from, ahead.to, limit)
	}
	return fetches.Chunk{Gap: fetches.Gap{From: from, To: from}} // a later request has moved on
}

func (s snapshot) Sent(chunk fetches.Chunk) {
	s.pin.server.metrics.bytes.Add(float64(len(chunk.Batches)))
	if s.cursor.pin == s.pin {
		if s.cursor.offset = chunk.Gap.From; s.holder != nil {
			s.cursor.offset = chunk.Gap.To
		}
	}
	if chunk.Gap.To == s.log.End {
		s.pin.release(outcomeCompleted)
	}
}

func (s snapshot) Abandon(startOver bool) {
	if startOver {
		s.cursor.offset = noOffset
	}
	s.pin.release(outcomeAbandoned)
}
