// Package shown is the ledger of the keys that filtered readers of tables were allowed to see. A
// reader may be told that such a row has gone, and of no other. Compaction removes the versions
// that would show which those are, so the ledger is a topic of its own.
//
// Any goroutine may use a Ledger or a Set. Open and Close suit an event loop.
package shown

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/kafka"
)

const (
	// RenewEvery is how often the keys that a reader may hold must be added again. They
	// then stay for a week after it has left.
	RenewEvery = time.Hour
	// rewriteAge is the age from which adding a key writes it again.
	rewriteAge = 24*time.Hour - RenewEvery
	// linger spares a reader that connects again the loading of its set.
	linger = time.Minute
)

// Ledger has the sets that are in use.
type Ledger struct {
	cluster *kafka.Client
	// ensure creates the topic if it is missing.
	ensure func(context.Context) (kafka.Topic, error)
	now    func() time.Time
	// room is how many more keys the sets may have in memory.
	room atomic.Int64

	mu   sync.Mutex
	sets map[string]*Set
}

// New does no I/O. The sets keep up to limit keys in memory, and beyond that read the topic for each answer.
func New(cluster *kafka.Client, limit int64) *Ledger {
	l := &Ledger{cluster: cluster, now: time.Now, sets: map[string]*Set{}}
	l.room.Store(limit)
	l.ensure = kafka.Shared(cluster, func(ctx context.Context) (kafka.Topic, error) { return cluster.EnsureTopic(ctx, TopicSpec(cluster)) })
	return l
}

// Open gives the keys of a table that one audience was shown. The caller must close the set.
func (l *Ledger) Open(table, audience string) *Set {
	name := nameOf(table, audience)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sets[name] == nil {
		l.sets[name] = &Set{ledger: l, name: name, turn: make(chan struct{}, 1), written: map[int32]writeTimes{}}
	}
	l.sets[name].users++
	return l.sets[name]
}

// Close is called once for each Open.
func (s *Set) Close() { time.AfterFunc(linger, s.release) }

func (s *Set) release() {
	l := s.ledger
	l.mu.Lock()
	s.users--
	unused := s.users == 0
	if unused {
		delete(l.sets, s.name)
	}
	if l.mu.Unlock(); unused {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, times := range s.written {
			l.room.Add(int64(len(times)))
		}
		s.written, s.partial = nil, true
	}
}
