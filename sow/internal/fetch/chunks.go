package fetch

import (
	"fmt"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"penstock/internal/gate/fetches"
	"penstock/sow/internal/indexer"
)

const (
	cacheBytes = 64 << 20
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
	chunk = encodeChunk(log.From(from), from, log.End, limit)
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
