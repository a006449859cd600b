package commit

import (
	"sync"

	"penstock/internal/kafka"
)

// Links are one route's ways through the proxy, under its principal. They are open while it has a Session.
type Links struct {
	// New makes a link, whose client id ends in suffix.
	New func(suffix string) (*kafka.Link, error)

	mu    sync.Mutex
	users int
	// apart is for partitions in trouble, whose requests must not hold up the shared transaction's.
	together, apart *kafka.Link
}

func (l *Links) acquire() (together, apart *kafka.Link, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == 0 {
		if l.together, err = l.New(""); err != nil {
			return nil, nil, err
		}
		if l.apart, err = l.New(""); err != nil {
			l.together.Close()
			return nil, nil, err
		}
	}
	l.users++
	return l.together, l.apart, nil
}

func (l *Links) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users--; l.users == 0 {
		l.together.Close()
		l.apart.Close()
	}
}
