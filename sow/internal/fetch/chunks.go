package fetch

import (
	"fmt"
	"iter"

	"penstock/internal/cache"
	"penstock/internal/gate/fetches"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
)

// The chunks of a larger partition would push each other out before a second consumer came.
const maxCachedLogBytes = cache.MaxBytes / 8

// encode makes a chunk in a buffer that is used again, once the reply has been written.
func (r *reader) encode(rows iter.Seq[index.Row], from, end int64, limit int) fetches.Chunk {
	buffer, _ := r.server.buffers.Get().(*[]byte)
	if buffer == nil {
		buffer = new([]byte)
	}
	chunk := encodeChunk((*buffer)[:0], rows, from, end, limit)
	*buffer, r.lent = chunk.Batches, append(r.lent, buffer)
	return chunk
}

func (r *reader) Replied() {
	for _, buffer := range r.lent {
		r.server.buffers.Put(buffer)
	}
	r.lent = nil
}

// chunk gives the rows of a partition's log from an offset on.
func (s *Server) chunk(log *indexer.Log, partition int32, from int64, limit int) fetches.Chunk {
	// These fix the bytes, so a key's value never changes, as ristretto needs.
	key := fmt.Sprint(log.IndexID, partition, log.Start, log.End, from, limit)
	chunk, found := s.chunks.Get(key)
	if found {
		s.metrics.cacheHits.Inc()
		return chunk.Chunk
	}
	chunk.Chunk = encodeChunk(nil, log.From(from), from, log.End, limit)
	s.chunks.Set(key, chunk, int64(cap(chunk.Batches)))
	return chunk.Chunk
}
