// Package renewal keeps credentials that lapse: certificates, tokens, tickets and keys.
// Any goroutine may use a Cache, which needs no closing.
package renewal

import (
	"cmp"
	"context"
	"sync"
	"time"
)

const (
	// As many as the default of limits.max_connections. Past it, an entry is dropped, and made again when it is next needed.
	maxCached = 50_000
	// Clients that come back at once after a failure do not each cause another attempt.
	failureLifetime = time.Second
	// While the old credential is still good, an attempt at a new one holds up logins only for this long.
	renewalWait  = 2 * time.Second
	issueTimeout = 30 * time.Second
)

// Term says when a credential is to be replaced, and until when it may be used if that fails. Both count from the Issuer's call.
type Term struct{ Due, Usable time.Duration }

// Lasting is the Term of a credential with this life. A session on one that is nearly over would be too short to use.
func Lasting(life time.Duration) Term { return Term{Due: life / 2, Usable: life - life/4} }

// An Issuer makes a credential. Many callers wait for it, so its context is none of theirs.
type Issuer[T any] func(context.Context) (T, Term, error)

// Cache shares each credential among those who need it, and replaces it when it is next needed after it is due.
// The zero value is ready.
type Cache[K comparable, T any] struct {
	// Spawn runs an Issuer, which may outlast the caller who set it off. It may be nil.
	Spawn func(func(context.Context))
	limit int

	mu      sync.Mutex
	entries map[K]*entry[T]
}

type entry[T any] struct {
	value                 T
	issued, due, unusable time.Time
	err                   error // of the last attempt, in which case value is older
	began                 time.Time
	issuing               chan struct{} // closed when the attempt has ended
}

// Get fails only if there is no usable credential: with the Issuer's error, or the context's.
func (c *Cache[K, T]) Get(ctx context.Context, key K, issue Issuer[T]) (none T, _ error) {
	c.mu.Lock()
	e, now := c.entry(key), time.Now()
	if e.issuing == nil && !now.Before(e.due) {
		e.issuing, e.began = make(chan struct{}), now
		if c.Spawn != nil {
			c.Spawn(func(life context.Context) { c.fill(life, e, issue) })
		} else {
			go c.fill(context.WithoutCancel(ctx), e, issue)
		}
	}
	issuing := e.issuing
	var patience <-chan time.Time
	if wait := max(renewalWait-now.Sub(e.began), 0); issuing != nil && now.Add(wait).Before(e.unusable) {
		patience = time.After(wait)
	}
	c.mu.Unlock()

	var gaveUp error
	if issuing != nil {
		select {
		case <-issuing:
		case <-patience:
		case <-ctx.Done():
			gaveUp = ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(gaveUp, e.err); err != nil && !time.Now().Before(e.unusable) {
		return none, err
	}
	return e.value, nil
}

func (c *Cache[K, T]) fill(ctx context.Context, e *entry[T], issue Issuer[T]) {
	ctx, cancel := context.WithTimeout(ctx, issueTimeout)
	defer cancel()
	value, term, err := issue(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.err = err; err != nil {
		e.due = time.Now().Add(failureLifetime)
	} else {
		e.value, e.issued, e.due, e.unusable = value, time.Now(), e.began.Add(term.Due), e.began.Add(term.Usable)
	}
	close(e.issuing)
	e.issuing = nil
}

// entry also drops a few lapsed ones for each that it adds, so that the cache shrinks with no timer.
func (c *Cache[K, T]) entry(key K) *entry[T] {
	if e := c.entries[key]; e != nil {
		return e
	}
	const sample = 8
	seen, now := 0, time.Now()
	for other, e := range c.entries {
		if len(c.entries) >= cmp.Or(c.limit, maxCached) || e.issuing == nil && now.After(e.unusable) && now.After(e.due) {
			delete(c.entries, other)
		}
		if seen++; seen == sample {
			break
		}
	}
	if c.entries == nil {
		c.entries = map[K]*entry[T]{}
	}
	e := new(entry[T])
	c.entries[key] = e
	return e
}

// Forget drops a credential that a broker would not take. A new one stays, since it may have yet to reach that broker.
func Forget[K, T comparable](c *Cache[K, T], key K, value T) {
	const settling = 5 * time.Second
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && e.value == value && e.issuing == nil && time.Since(e.issued) > settling {
		delete(c.entries, key)
	}
}
