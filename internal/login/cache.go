package login

import (
	"context"
	"sync"
	"time"
)

const (
	// As many as the default of limits.max_connections. Past it, an entry is dropped, and made again when it is next needed.
	maxCached = 50_000
	// Clients that come back at once after a failure do not each cause another attempt.
	failureLifetime = time.Second
	// While the old credential is still good, a login waits only this long for the new one.
	renewalWait  = 2 * time.Second
	issueTimeout = 30 * time.Second
)

// cache shares a credential among the connections that need it, and replaces it at half its life.
type cache[T comparable] struct {
	// spawn runs work that outlasts the caller who set it off.
	spawn func(func(context.Context))
	limit int

	mu      sync.Mutex
	entries map[string]*entry[T]
}

type entry[T comparable] struct {
	value                     T
	issued, renewAt, unusable time.Time
	err                       error
	failed                    time.Time
	issuing                   chan struct{} // closed when that has ended
}

// An issuer makes a credential, and says for how long from its call that is valid.
type issuer[T any] func(context.Context) (T, time.Duration, error)

func (c *cache[T]) get(ctx context.Context, key string, issue issuer[T]) (none T, _ error) {
	c.mu.Lock()
	e, now := c.entry(key), time.Now()
	if now.After(e.renewAt) && e.issuing == nil && now.Sub(e.failed) > failureLifetime {
		e.issuing = make(chan struct{})
		c.spawn(func(life context.Context) { c.fill(life, e, issue) })
	}
	issuing := e.issuing
	var patience <-chan time.Time
	if issuing != nil && now.Add(renewalWait).Before(e.unusable) {
		patience = time.After(renewalWait)
	}
	c.mu.Unlock()

	if issuing != nil {
		select {
		case <-issuing:
		case <-patience:
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.err != nil && time.Now().After(e.unusable) {
		return none, e.err
	}
	return e.value, nil
}

func (c *cache[T]) fill(ctx context.Context, e *entry[T], issue issuer[T]) {
	ctx, cancel := context.WithTimeout(ctx, issueTimeout)
	defer cancel()
	began := time.Now()
	value, life, err := issue(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.err = err; err != nil {
		e.failed = time.Now()
	} else {
		e.value, e.issued, e.renewAt, e.unusable = value, time.Now(), began.Add(life/2), began.Add(life-life/4)
	}
	close(e.issuing)
	e.issuing = nil
}

// entry also drops a few lapsed ones for each that it adds, so that the cache shrinks with no timer.
func (c *cache[T]) entry(key string) *entry[T] {
	if e := c.entries[key]; e != nil {
		return e
	}
	const sample = 8
	seen, now := 0, time.Now()
	for other, e := range c.entries {
		if len(c.entries) >= c.limit || e.issuing == nil && now.After(e.unusable) && now.Sub(e.failed) > failureLifetime {
			delete(c.entries, other)
		}
		if seen++; seen == sample {
			break
		}
	}
	if c.entries == nil {
		c.entries = map[string]*entry[T]{}
	}
	e := new(entry[T])
	c.entries[key] = e
	return e
}

// forget drops a credential that a broker would not take. A new one stays, since it may have yet to reach that broker.
func (c *cache[T]) forget(key string, value T) {
	const settling = 5 * time.Second
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && e.value == value && e.issuing == nil && time.Since(e.issued) > settling {
		delete(c.entries, key)
	}
}
