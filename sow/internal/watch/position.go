package watch

import (
	"sync"
	"time"

	"penstock/sow/internal/index"
)

// position is how far a table's changes have been passed on. It never changes.
type position struct {
	seq uint64
	// encoded is the table's part of an event id.
	encoded []byte
}

func newPosition(seq uint64, starts, ends []int64, at time.Time) *position {
	return &position{seq, tableMark{at: at.Unix(), starts: sum(starts), ends: ends}.append(nil)}
}

func sum(offsets []int64) (total int64) {
	for _, offset := range offsets {
		total += offset
	}
	return total
}

// progress follows the change sets that a fanout has finished. Any goroutine may use it.
type progress struct {
	mu           sync.Mutex
	seq          uint64
	starts, ends []int64
	at           time.Time
	// current is made when a watcher asks, and shared until the next change set.
	current *position
}

func (p *progress) begin(snapshot index.Snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seq, p.at = snapshot.Seq(), time.Now()
	p.starts, p.ends = append(p.starts, snapshot.Starts()...), append(p.ends, snapshot.Ends()...)
}

func (p *progress) advance(set *index.ChangeSet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for int(set.Partition) >= len(p.ends) {
		p.starts, p.ends = append(p.starts, 0), append(p.ends, 0)
	}
	p.starts[set.Partition], p.ends[set.Partition] = set.Start, set.End
	p.seq, p.at, p.current = set.Seq, time.Now(), nil
}

// position is one before which every change for the subscriber is in its snapshot, or has reached its backlog.
func (s *subscriber) position() *position {
	p := &s.fanout.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seq <= s.first.seq {
		return s.first
	}
	if p.current == nil {
		p.current = newPosition(p.seq, p.starts, p.ends, p.at)
	}
	return p.current
}
