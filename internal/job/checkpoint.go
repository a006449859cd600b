package job

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/kafka"
)

const (
	// checkpointInterval is also how far another proxy's view of a busy job may trail.
	checkpointInterval = 100 * time.Millisecond
	// checkpointPerByte spaces large checkpoints further, to 500 kB a second.
	checkpointPerByte = 2 * time.Microsecond
	// closeTimePerJob adds to a last checkpoint's stopGrace. When all jobs stop, theirs reach a partition one by one.
	closeTimePerJob = 3 * time.Millisecond
)

// checkpoints stores one run's progress, beside its output and so never in its way.
type checkpoints struct {
	session *Session
	topic   kafka.Topic
	// stored is the last that was acknowledged, and nil before the first.
	stored atomic.Pointer[Progress]
	// writing keeps them in order.
	writing sync.Mutex

	mu      sync.Mutex
	last    Progress
	timer   *time.Timer // nil unless a write is due
	nextDue time.Time
	closed  bool
}

// note takes progress that its caller will not change.
func (c *checkpoints) note(progress Progress, soon bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	progress.Format, progress.Writing, progress.serial = progressFormat, true, c.session.task.runner.serials.Add(1)
	c.last = progress
	c.session.task.runner.progress.setLocal(c.session.task.spec.Name, progress)
	if soon && c.timer == nil {
		c.timer = time.AfterFunc(time.Until(c.nextDue), func() {
			if c.flush(c.session.life, false) != nil {
				c.session.changed.Send()
			}
		})
	}
}

// flush writes the last progress. A final one says that no write of this run is in flight.
func (c *checkpoints) flush(ctx context.Context, final bool) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	if c.timer != nil {
		c.timer.Stop()
	}
	progress, stored := c.last, c.stored.Load()
	needless := c.closed || !final && stored != nil && stored.serial == progress.serial
	c.timer, c.closed, progress.Writing = nil, c.closed || final, !final
	c.nextDue = time.Now().Add(checkpointInterval)
	c.mu.Unlock()
	if needless {
		return nil
	}
	record := ProgressRecord(c.topic, c.session.task.spec.Name, progress)
	c.mu.Lock()
	c.nextDue = c.nextDue.Add(time.Duration(len(record.Value)) * checkpointPerByte)
	c.mu.Unlock()
	err := c.session.write(ctx, []*kgo.Record{record})
	if err == nil {
		c.stored.Store(&progress)
	}
	return err
}

// end lets no further checkpoint be written.
func (c *checkpoints) end() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
}

// close spares the next owner its fence, if every write has been acknowledged.
func (c *checkpoints) close() {
	t := c.session.task
	defer t.runner.progress.setLocal(t.spec.Name, Progress{})
	if c.stored.Load() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(len(t.runner.configured()))*closeTimePerJob)
	defer cancel()
	if c.flush(ctx, true) != nil {
		t.runner.progress.remember(t.spec.Name, c.last)
	}
}
