package query

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// timeSlice is how long a turn lasts before others may have one.
	timeSlice = 500 * time.Microsecond
	// maxCharge bounds what one turn counts for, which may have been spent waiting for a registry or for the system.
	maxCharge = 20 * timeSlice
)

// scheduler lends some cores to readers, a turn at a time, by fair queueing: the
// reader that has had the least time goes next. So one that needs little waits
// for a single turn, however many costly ones there are.
type scheduler struct {
	cores int

	mu      sync.Mutex
	running int
	waiting []*account // by used
	// clock is the time that a reader would have had, if it had always wanted more.
	clock time.Duration
}

// account is one reader's use of a scheduler.
type account struct {
	scheduler *scheduler
	used      time.Duration
	began     time.Time
	granted   chan struct{}
}

// acquire waits for a turn.
func (a *account) acquire(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if a.enqueue() {
		select {
		case <-a.granted:
		case <-ctx.Done():
			if a.withdraw() {
				return context.Cause(ctx)
			}
		}
	}
	a.began = time.Now()
	return nil
}

// enqueue reports false if the turn begins at once.
func (a *account) enqueue() bool {
	s := a.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	// A reader that was idle starts just ahead of the busy ones, and has saved up no more.
	a.used = max(a.used, s.clock-2*timeSlice)
	if s.running < s.cores {
		s.running++
		return false
	}
	a.granted = make(chan struct{})
	s.waiting = slices.Insert(s.waiting, sort.Search(len(s.waiting), func(i int) bool { return s.waiting[i].used > a.used }), a)
	return true
}

// withdraw reports false if the turn has just been granted.
func (a *account) withdraw() bool {
	s := a.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.waiting, a)
	if at >= 0 {
		s.waiting = slices.Delete(s.waiting, at, at+1)
	}
	return at >= 0
}

// release ends a turn.
func (a *account) release() {
	s, took := a.scheduler, min(time.Since(a.began), maxCharge)
	s.mu.Lock()
	defer s.mu.Unlock()
	a.used += took
	s.clock += took / time.Duration(s.running+len(s.waiting))
	if len(s.waiting) == 0 {
		s.running--
		return
	}
	next := s.waiting[0]
	s.waiting, s.clock = slices.Delete(s.waiting, 0, 1), max(s.clock, next.used)
	close(next.granted)
}
