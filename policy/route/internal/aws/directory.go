package aws

import (
	"context"
	"sync"
	"time"
)

const (
	maxDirectoryEntries = 1024
	// directoryLife bounds how long a deleted bus can swallow events, or a changed stream ignore keys, unnoticed.
	directoryLife = time.Minute
)

// directory remembers the places that were looked up and found, and a queue's URL.
type directory struct {
	mu      sync.Mutex
	entries map[place]*listing
}

type listing struct {
	// turn is held to read or fill the listing, so that parallel calls make one look-up.
	turn    chan struct{}
	url     string
	expires time.Time
}

func (d *directory) get(ctx context.Context, p place, lookUp func() (string, error)) (string, error) {
	l := d.listing(p)
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if time.Now().After(l.expires) {
		url, err := lookUp()
		if err != nil {
			f := *classify(err)
			if f.verdict == refused { // the name, since a look-up carries no entry
				f.verdict = missing
			}
			return "", &f
		}
		l.url, l.expires = url, time.Now().Add(directoryLife)
	}
	return l.url, nil
}

func (d *directory) listing(p place) *listing {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := d.entries[p]; l != nil {
		return l
	}
	if len(d.entries) == maxDirectoryEntries {
		for victim := range d.entries {
			delete(d.entries, victim)
			break
		}
	}
	l := &listing{turn: make(chan struct{}, 1)}
	d.entries[p] = l
	return l
}
