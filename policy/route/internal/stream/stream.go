// Package stream gathers the committed records of one partition into streams, in
// the order of their commits. It does no I/O, and an Assembler belongs to one
// goroutine.
package stream

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/headers"
	"penstock/wire/records"
)

// Position is how far a reader of streams has come.
type Position struct {
	// From is where to read from: the first offset of the oldest stream that is open.
	From int64 `json:"from"`
	// Next is past the end of the last stream that is done with.
	Next int64 `json:"next"`
}

// Stream is what one transaction wrote to the partition, or one record outside any.
type Stream struct {
	// Records is nil if they were too large to be kept. Holds finds them again.
	Records []*kgo.Record
	// End is the offset of the commit marker, or of the one record.
	First, End int64
	Bytes      int64
	// After is the position once this stream and all before it are done with.
	After Position

	producer int64
	// detached counts the first Records, which no longer share a fetch's memory.
	detached int
}

// Holds reports whether a committed record belongs to the stream.
func (s *Stream) Holds(record *kgo.Record) bool {
	return record.Offset >= s.First && record.Offset <= s.End && !record.Attrs.IsControl() &&
		(s.First == s.End || record.Attrs.IsTransactional() && record.ProducerID == s.producer)
}

// Detached gives a copy that shares no fetch's memory.
func (s *Stream) Detached() Stream {
	own := *s
	own.Records = slices.Clone(s.Records)
	for ; own.detached < len(own.Records); own.detached++ {
		own.Records[own.detached] = headers.CloneRecord(own.Records[own.detached])
	}
	return own
}

// Held is what the records of some streams take, of those that were kept.
func Held(streams []Stream) (bytes int64) {
	for i := range streams {
		if streams[i].Records != nil {
			bytes += streams[i].Bytes
		}
	}
	return bytes
}

// Assembler keeps the streams that have not ended yet.
type Assembler struct {
	position Position
	open     map[int64]*Stream // by producer id
	// oldest is the least First of the open streams.
	oldest     int64
	held, room int64
}

// NewAssembler is to be given the records from start.From on. It keeps at most room bytes of them.
func NewAssembler(start Position, room int64) *Assembler {
	return &Assembler{position: start, open: map[int64]*Stream{}, oldest: math.MaxInt64, room: room}
}

// Position is the position once every stream that Add has given is done with.
func (a *Assembler) Position() Position { return a.position }

// Held is what the records of the open streams take.
func (a *Assembler) Held() int64 { return a.held }

// DropOpen drops those records, as if they had not fitted.
func (a *Assembler) DropOpen() {
	for _, s := range a.open {
		s.Records = nil
	}
	a.held = 0
}

// Add takes the committed records and the markers below next, and appends to
// ended the streams that end among them.
func (a *Assembler) Add(ended []Stream, list []*kgo.Record, next int64) []Stream {
	for i, record := range list {
		var s Stream
		switch {
		case record.Attrs.IsControl():
			s = a.close(record)
		case record.Attrs.IsTransactional():
			a.extend(record)
			continue
		default:
			s = Stream{Records: list[i : i+1 : i+1], First: record.Offset, Bytes: int64(records.Weight(record))}
		}
		isNew := record.Offset >= a.position.Next
		if a.advance(record.Offset + 1); isNew && s.Bytes > 0 {
			s.End, s.After = record.Offset, a.position
			ended = append(ended, s)
		}
	}
	a.advance(next)
	for _, s := range a.open {
		for ; s.detached < len(s.Records); s.detached++ {
			s.Records[s.detached] = headers.CloneRecord(s.Records[s.detached])
		}
	}
	return ended
}

func (a *Assembler) advance(next int64) {
	a.position = Position{From: min(a.oldest, next), Next: max(a.position.Next, next)}
}

func (a *Assembler) extend(record *kgo.Record) {
	s, size := a.open[record.ProducerID], int64(records.Weight(record))
	if s == nil {
		s = &Stream{Records: []*kgo.Record{}, First: record.Offset, producer: record.ProducerID}
		a.open[record.ProducerID], a.oldest = s, min(a.oldest, record.Offset)
	}
	switch {
	case s.Records == nil:
	case a.held+size > a.room:
		s.Records, a.held = nil, a.held-s.Bytes
	default:
		s.Records, a.held = append(s.Records, record), a.held+size
	}
	s.Bytes += size
}

// close gives an empty stream for the marker of a transaction that left no
// committed record, as an aborted one does.
func (a *Assembler) close(marker *kgo.Record) Stream {
	s := a.open[marker.ProducerID]
	if s == nil {
		return Stream{}
	}
	if delete(a.open, marker.ProducerID); s.Records != nil {
		a.held -= s.Bytes
	}
	a.oldest = math.MaxInt64
	for _, other := range a.open {
		a.oldest = min(a.oldest, other.First)
	}
	return *s
}
