package fetch

import (
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"penstock/internal/gate/fetches"
	"penstock/sow/internal/index"
	"penstock/sow/internal/indexer"
)

const (
	cacheBytes = 64 << 20
	// The chunks of a larger partition would push each other out before a second consumer came.
	maxCachedLogBytes = cacheBytes / 8
	// The next write to a partition outdates its chunks, and ristretto would keep
	// those that were once popular.
	chunkLifetime = 15 * time.Second
)

// chunkCache shares encoded chunks between consumers. It starts at its first
// use, since ristretto runs goroutines.
type chunkCache struct {
	mu     sync.Mutex
	cache  *ristretto.Cache[string, fetches.Chunk]
	closed bool
}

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
	var chunk fetches.Chunk
	found := false
	s.chunks.use(func(cache *ristretto.Cache[string, fetches.Chunk]) { chunk, found = cache.Get(key) })
	if found {
		s.metrics.cacheHits.Inc()
		return chunk
	}
	chunk = encodeChunk(nil, log.From(from), from, log.End, limit)
	s.chunks.use(func(cache *ristretto.Cache[string, fetches.Chunk]) {
		cache.SetWithTTL(key, chunk, int64(cap(chunk.Batches)), chunkLifetime)
	})
	return chunk
}

func (c *chunkCache) use(work func(*ristretto.Cache[string, fetches.Chunk])) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cache == nil && !c.closed {
		// This fails only for a zero among the settings.
		c.cache, _ = ristretto.NewCache(&ristretto.Config[string, fetches.Chunk]{NumCounters: 1 << 16, MaxCost: cacheBytes, BufferItems: 64})
	}
	if c.cache != nil {
		work(c.cache)
	}
}

func (c *chunkCache) close() {
	c.mu.Lock()
	cache := c.cache
	c.cache, c.closed = nil, true
	c.mu.Unlock()
	cache.Close()
}
