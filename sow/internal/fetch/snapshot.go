package fetch

import (
	"penstock/internal/gate/fetches"
	"penstock/sow/internal/indexer"
)

// snapshot is a cursor's pin, as one fetch found it.
type snapshot struct {
	cursor *cursor
	pin    *pin
	log    *indexer.Log
}

func (s snapshot) End() int64 { return s.log.End }

func (s snapshot) Stale() bool { return s.log.Stale() }

func (s snapshot) Read(from int64, limit int) fetches.Chunk {
	return s.pin.server.chunk(s.log, s.cursor.number, from, limit)
}

func (s snapshot) Sent(chunk fetches.Chunk) {
	s.pin.server.metrics.bytes.Add(float64(len(chunk.Batches)))
	if s.cursor.pin == s.pin {
		s.cursor.offset = chunk.Gap.From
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
