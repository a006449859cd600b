package commit

import (
	"sync"

	"penstock/internal/kafka"
)

// Links are one route's connections through the proxy, under its principal. They are open while it has a Session.
type Links struct {
	// New makes a link, whose client id ends in suffix.
	New func(suffix string) (*kafka.Link, error)

	mu    sync.Mutex
	users int
	// isolatedLink is for partitions that write alone, whose requests must not hold up the shared transaction's.
	sharedLink, isolatedLink *kafka.Link
}

func (l *Links) acquire() (sharedLink, isolatedLink *kafka.Link, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == 0 {
		if l.sharedLink, err = l.New(""); err != nil {
			return nil, nil, err
		}
		if l.isolatedLink, err = l.New(""); err != nil {
			l.sharedLink.Close()
			return nil, nil, err
		}
	}
	l.users++
	return l.sharedLink, l.isolatedLink, nil
}

func (l *Links) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users--; l.users == 0 {
		l.sharedLink.Close()
		l.isolatedLink.Close()
	}
}
