package aws

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxLookups = 1024
	// lookupLifetime bounds how long a deleted bus can swallow events, or a changed stream ignore keys, unnoticed.
	lookupLifetime = time.Minute
)

// lookupCache remembers the destinations that were looked up and found, and a queue's URL.
type lookupCache struct {
	mu      sync.Mutex
	entries map[destination]*lookupEntry
}

type lookupEntry struct {
	// lock is held to read or fill the entry, so that parallel calls make one look-up.
	lock    *semaphore.Weighted
	url     string
	expires time.Time
}

func (d *lookupCache) get(ctx context.Context, p destination, lookUp func() (string, error)) (string, error) {
	l := d.entry(p)
	if err := l.lock.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer l.lock.Release(1)
	if time.Now().After(l.expires) {
		url, err := lookUp()
		if err != nil {
			f := *classify(err)
			if f.kind == refused { // the name, since a look-up carries no entry
				f.kind = missing
			}
			return "", &f
		}
		l.url, l.expires = url, time.Now().Add(lookupLifetime)
	}
	return l.url, nil
}

func (d *lookupCache) entry(p destination) *lookupEntry {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := d.entries[p]; l != nil {
		return l
	}
	if len(d.entries) == maxLookups {
		for evicted := range d.entries {
			delete(d.entries, evicted)
			break
		}
	}
	l := &lookupEntry{lock: semaphore.NewWeighted(1)}
	d.entries[p] = l
	return l
}
