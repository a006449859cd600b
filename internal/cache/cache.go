// Package cache shares what was made for one reader with those that follow soon after. Any goroutine may use it.
package cache

import (
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// MaxBytes bounds one cache.
	MaxBytes = 64 << 20
	// Readers move on through a log, and ristretto would keep what was once popular.
	lifetime = 15 * time.Second
)

// Shared is for values that their keys fix. The zero Shared is empty, and starts at its first use, since ristretto runs goroutines.
type Shared[V any] struct {
	mu     sync.RWMutex
	start  sync.Once
	values *ristretto.Cache[string, V] // nil once closed, which ristretto takes
}

func (s *Shared[V]) open() {
	// This fails only for a zero among the settings.
	s.values, _ = ristretto.NewCache(&ristretto.Config[string, V]{NumCounters: 1 << 16, MaxCost: MaxBytes, BufferItems: 64})
}

// Get gives a value that is for reading only.
func (s *Shared[V]) Get(key string) (_ V, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.start.Do(s.open)
	return s.values.Get(key)
}

// Set does not wait, and may drop the value.
func (s *Shared[V]) Set(key string, value V, bytes int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.start.Do(s.open)
	s.values.SetWithTTL(key, value, bytes, lifetime)
}

// Wait returns once Get finds what has been set.
func (s *Shared[V]) Wait() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.values.Wait()
}

// Close frees the values, and keeps no more.
func (s *Shared[V]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start.Do(func() {})
	s.values.Close()
	s.values = nil
}
