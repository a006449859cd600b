package oidc

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
)

const (
	// refreshAfter bounds how long a withdrawn key works, and keepFor does so while the issuer is down.
	refreshAfter = time.Minute
	keepFor      = 24 * time.Hour
	// refreshWait is how long a slow issuer holds up a token whose key is known.
	refreshWait = 2 * time.Second
	// fetchGap is the least time between two fetches, whatever tokens arrive.
	fetchGap     = 2 * time.Second
	fetchTimeout = 5 * time.Second
)

var (
	errSignature  = errors.New("the token's signature is wrong")
	errUnknownKey = errors.New("the token is signed with a key that the issuer does not publish; is it from another issuer?")
)

// keyCache holds the issuer's keys. It fetches them only when a token arrives, so it needs no closing.
type keyCache struct {
	fetch  func(context.Context) ([]jose.JSONWebKey, error)
	latest atomic.Pointer[keySet]
	flight singleflight.Group
}

// keySet is what is known after a fetch. If that failed, the keys are those from before.
type keySet struct {
	keys    []jose.JSONWebKey
	fetched time.Time
	// tried is when the last fetch began, or when it failed.
	tried   time.Time
	failure error
}

// verify gives a token's payload. It refuses an unknown key only after a fetch that began
// after the token came, because clients give up at a refusal, and the key may be new.
func (c *keyCache) verify(ctx context.Context, token *jose.JSONWebSignature) ([]byte, error) {
	arrived := time.Now()
	brief, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	set, _ := c.triedSince(brief, arrived.Add(-refreshAfter)) // the old keys will do
	if payload, err := set.verify(token); !errors.Is(err, errUnknownKey) {
		return payload, err
	}
	set, err := c.triedSince(ctx, arrived)
	if err == nil {
		err = set.failure
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return set.verify(token)
}

// triedSince waits for the result of a recent enough fetch. With an error it gives the latest.
func (c *keyCache) triedSince(ctx context.Context, since time.Time) (*keySet, error) {
	for {
		set := c.latest.Load()
		if set.tried.After(since) {
			return set, nil
		}
		select {
		case <-c.flight.DoChan("", func() (any, error) { return c.refresh(context.WithoutCancel(ctx), set), nil }):
		case <-ctx.Done():
			return set, ctx.Err()
		}
	}
}

func (c *keyCache) refresh(ctx context.Context, old *keySet) *keySet {
	if latest := c.latest.Load(); latest != old {
		return latest
	}
	time.Sleep(time.Until(old.tried.Add(fetchGap)))
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	began := time.Now()
	keys, err := c.fetch(ctx)
	next := &keySet{keys: keys, fetched: began, tried: began}
	if err != nil {
		next = &keySet{keys: old.keys, fetched: old.fetched, tried: time.Now(), failure: err}
	}
	c.latest.Store(next)
	return next
}

func (s *keySet) verify(token *jose.JSONWebSignature) ([]byte, error) {
	failure, header := errUnknownKey, token.Signatures[0].Header
	if time.Since(s.fetched) > keepFor {
		return nil, failure
	}
	for _, key := range s.keys {
		if header.KeyID != "" && header.KeyID != key.KeyID {
			continue
		}
		if key.Algorithm == "" || key.Algorithm == header.Algorithm {
			if payload, err := token.Verify(key.Key); err == nil {
				return payload, nil
			}
		}
		if header.KeyID != "" {
			failure = errSignature
		}
	}
	return nil, failure
}
