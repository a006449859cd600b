package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"penstock/internal/groups/registry"
	"penstock/internal/wake"
	"penstock/policy/queue/internal/client"
)

const (
	watchInterval = 2 * time.Second
	watchTimeout  = 30 * time.Second
	// roundsPerWarning spaces out the look at retention, which reads from the source.
	roundsPerWarning = 5
)

// ready fails until this proxy has tried to set up the queues of its config, so
// that a producer which waits for it writes nothing before a queue's start.
func (m *manager) ready() error {
	for group, q := range *m.queues.Load() {
		if !q.client.Tried.Load() && !m.started.Load() {
			return fmt.Errorf("the queue of group %q is being set up", group)
		}
	}
	m.started.Store(true)
	return nil
}

// watch sets a queue up, and keeps its metrics until ctx ends.
func (m *manager) watch(ctx context.Context, c *client.Client) {
	defer c.Batches.Close()
	defer m.metrics.forget(c.Group)
	defer m.shared.Warnings.Forget(c.Group)
	if q := m.find(c.Group); q != nil {
		// The dispatcher tries again, and shows the error.
		attempt, cancel := context.WithTimeout(ctx, watchTimeout)
		err := m.lifecycle.Create(attempt, q.rule)
		if cancel(); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			m.logger.Warn("cannot set up a queue", zap.String("group", c.Group), zap.Error(err))
		}
	}
	c.Tried.Store(true)
	for round := 0; ctx.Err() == nil; round++ {
		m.measure(ctx, c, round%roundsPerWarning == 0)
		// All queues ask at the same moment, and so share their requests.
		wake.Pause(ctx, time.Until(time.Now().Truncate(watchInterval).Add(watchInterval)))
	}
}

func (m *manager) measure(ctx context.Context, c *client.Client, warn bool) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	m.metrics.count(c.Group, nil) // an earlier client's end may have dropped the series
	var status registry.Status
	state, err := c.State(ctx)
	if err == nil {
		status, err = c.Status(ctx, state, false)
	}
	if err != nil {
		m.metrics.hide(c.Group) // an autoscaler must not act on old figures
		return
	}
	if m.metrics.show(c.Group, *status.Backlog); warn {
		if status, err = c.Status(ctx, state, true); err == nil {
			m.shared.Warnings.Report(c.Group, status.Warnings)
		}
	}
}
