package client

import (
	"sync"
	"testing"
	"time"
)

// config describes a producer or a consumer: exactly one of the two is set.
type config struct {
	Conn
	producer *ProducerConfig
	consumer *ConsumerConfig
}

// command asks a driver to open, send, begin, commit, abort, seek, give a position or close. It is answered by a "done" event
// with its id. A send is answered once for each record, with ids that count up from its own.
// A seek or a position has one record, which names the place.
type command struct {
	Op      string   `json:"op"`
	ID      int      `json:"id"`
	Records []Record `json:"records,omitempty"`
}

// event is what a driver reports: done, assigned, revoked, record or error.
type event struct {
	Type       string      `json:"type"`
	ID         int         `json:"id"`
	Offset     int64       `json:"offset"`
	Error      *Error      `json:"error"`
	Partitions []Partition `json:"partitions"`
	Record     Record      `json:"record"`
}

// driver runs one instance of a client library.
type driver interface {
	do(command)
	// kill drops the connections without a goodbye.
	kill()
	logs() string
}

// session matches a driver's events to the commands that caused them, and keeps the rest.
type session struct {
	t      testing.TB
	name   string
	driver driver
	// refused is the error with which the client failed to open, if it did.
	refused *Error

	mu      sync.Mutex
	changed chan struct{}
	nextID  int
	done    map[int]event
	seen    history
}

func (c Client) open(t testing.TB, cfg config) *session {
	t.Helper()
	s := &session{t: t, name: c.Name, changed: make(chan struct{}), done: map[int]event{}}
	var err error
	if s.driver, err = c.start(t, cfg, s.receive); err != nil {
		t.Fatalf("start %s: %v", c.Name, err)
	}
	t.Cleanup(func() {
		s.Kill()
		if logs := s.driver.logs(); t.Failed() && logs != "" {
			t.Logf("--- log of %s\n%s", c.Name, logs)
		}
	})
	if s.refused = s.outcome(s.issue("open", nil), "open").Error; s.refused != nil {
		s.receive(event{Type: "error", Error: s.refused})
	}
	return s
}

func (s *session) receive(e event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Type == "done" {
		s.done[e.ID] = e
	} else {
		s.seen.add(e)
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// issue returns the command's first id.
func (s *session) issue(op string, records []Record) int {
	count := max(1, len(records))
	s.mu.Lock()
	id := s.nextID
	s.nextID += count
	s.mu.Unlock()
	if s.refused == nil {
		s.driver.do(command{Op: op, ID: id, Records: records})
		return id
	}
	for i := range count {
		s.receive(event{Type: "done", ID: id + i, Error: s.refused})
	}
	return id
}

// await waits until met, which runs under the lock, returns true.
func (s *session) await(what string, met func() bool) {
	s.t.Helper()
	deadline := time.After(Patience)
	for {
		s.mu.Lock()
		ok, changed, summary := met(), s.changed, s.seen
		s.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			s.t.Fatalf("%s: waited %v for %s; saw %v", s.name, Patience, what, summary)
		}
	}
}

func (s *session) outcome(id int, op string) (e event) {
	s.t.Helper()
	s.await("the outcome of "+op, func() (ok bool) { e, ok = s.done[id]; return ok })
	return e
}

func (s *session) call(op string, records ...Record) error {
	s.t.Helper()
	if e := s.outcome(s.issue(op, records), op); e.Error != nil {
		return e.Error
	}
	return nil
}

// Close shuts the client down as a well-behaved application would, and fails the test if it cannot.
func (s *session) Close() {
	s.t.Helper()
	if err := s.call("close"); err != nil && s.refused == nil {
		s.t.Errorf("%s: close: %v", s.name, err)
	}
	s.Kill()
}

// Kill ends the client as a crash would. The end of the test does the same.
func (s *session) Kill() { s.driver.kill() }

// CloseAsync begins to shut the client down, for clients that take long over it. Kill it once that is done.
func (s *session) CloseAsync() Pending { return Pending{s, s.issue("close", nil), 1} }
