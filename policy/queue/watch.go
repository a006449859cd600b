package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"penstock/internal/wake"

	"go.uber.org/zap"
)

const (
	watchInterval = 2 * time.Second
	// roundsPerWarning spaces out the look at retention, which reads from the source.
	roundsPerWarning = 5
)

// Ready fails until this proxy has tried to set up the queues of its config, so
// that a producer which waits for it writes nothing before a queue's start.
func (m *Manager) Ready() error {
	for group, q := range *m.queues.Load() {
		if !q.tried.Load() && !m.started.Load() {
			return fmt.Errorf("the queue of group %q is being set up", group)
		}
	}
	m.started.Store(true)
	return nil
}

// watch sets a queue up, and keeps its metrics until ctx ends.
func (m *Manager) watch(ctx context.Context, l *link) {
	defer l.tail.close()
	defer m.metrics.forget(l.group)
	defer m.deps.Groups.Alarm.Forget(l.group)
	if q := m.find(l.group); q != nil {
		// The dispatcher tries again, and shows the error.
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := m.establish(attempt, q.rule)
		if cancel(); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			m.deps.Logger.Warn("cannot set up a queue", zap.String("group", l.group), zap.Error(err))
		}
	}
	l.tried.Store(true)
	for round := 0; ctx.Err() == nil; round++ {
		m.measure(ctx, l, round%roundsPerWarning == 0)
		// All queues ask at the same moment, and so share their requests.
		wake.Pause(ctx, time.Until(time.Now().Truncate(watchInterval).Add(watchInterval)))
	}
}

func (m *Manager) measure(ctx context.Context, l *link, warn bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	m.metrics.count(l.group, nil) // an earlier link's end may have dropped the series
	var status Status
	state, err := l.state(ctx)
	if err == nil {
		status, err = l.status(ctx, state, false)
	}
	if err != nil {
		m.metrics.hide(l.group) // an autoscaler must not act on old figures
		return
	}
	if m.metrics.show(l.group, status.Figures); warn {
		if status, err = l.status(ctx, state, true); err == nil {
			m.deps.Groups.Alarm.Raise(l.group, status.Warnings)
		}
	}
}
