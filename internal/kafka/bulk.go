package kafka

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// bulkHoldLimit is how long a request may hold up the next, since its broker may be frozen.
	bulkHoldLimit = 250 * time.Millisecond
	bulkTimeout   = 30 * time.Second
)

// bulk lets callers that ask at about the same time share one request. A caller
// never joins one that has been sent, so its answer is as fresh as its own would be.
type bulk[K comparable, V any] struct {
	life context.Context
	ask  func(ctx context.Context, keys []K) (map[K]V, error)

	mu      sync.Mutex
	next    *bulkRound[K, V]
	sending bool
}

type bulkRound[K comparable, V any] struct {
	keys  map[K]bool
	done  chan struct{}
	found map[K]V
	err   error
}

// get gives the answers to a request that had at least these keys. The map is shared, so only read it.
func (b *bulk[K, V]) get(ctx context.Context, keys ...K) (map[K]V, error) {
	return b.join(keys...).wait(ctx)
}

func (b *bulk[K, V]) join(keys ...K) *bulkRound[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &bulkRound[K, V]{keys: make(map[K]bool, len(keys)), done: make(chan struct{})}
	}
	for _, key := range keys {
		b.next.keys[key] = true
	}
	if !b.sending {
		b.sending = true
		go b.send()
	}
	return b.next
}

func (r *bulkRound[K, V]) wait(ctx context.Context) (map[K]V, error) {
	select {
	case <-r.done:
		return r.found, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (b *bulk[K, V]) send() {
	for {
		b.mu.Lock()
		round := b.next
		b.next, b.sending = nil, round != nil
		b.mu.Unlock()
		if round == nil {
			return
		}
		go func() {
			ctx, cancel := context.WithTimeout(b.life, bulkTimeout)
			defer cancel()
			round.found, round.err = b.ask(ctx, slices.Collect(maps.Keys(round.keys)))
			close(round.done)
		}()
		select {
		case <-round.done:
		case <-time.After(bulkHoldLimit):
		}
	}
}

// Shared lets the callers of ask that come at about the same time share one call, which begins after they came.
func Shared[V any](c *Client, ask func(ctx context.Context) (V, error)) func(context.Context) (V, error) {
	b := &bulk[bool, V]{life: c.life, ask: func(ctx context.Context, _ []bool) (map[bool]V, error) {
		value, err := ask(ctx)
		return map[bool]V{true: value}, err
	}}
	return func(ctx context.Context) (V, error) {
		found, err := b.get(ctx)
		return found[true], err
	}
}
