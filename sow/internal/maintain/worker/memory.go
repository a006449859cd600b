package worker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"penstock/internal/job"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
)

// budgetWait is how long a maintainer waits for another table to make room.
const budgetWait, budgetPause = 5 * time.Second, 50 * time.Millisecond

// Memory counts a maintainer's state against its table's limit and the shared budget.
type Memory struct {
	ctx    context.Context
	limit  int64
	budget *index.Budget

	mu      sync.Mutex
	charged int64
	ended   bool
}

// NewMemory gives all back to the budget when ctx ends.
func NewMemory(ctx context.Context, limit int64, budget *index.Budget) *Memory {
	m := &Memory{ctx: ctx, limit: limit, budget: budget}
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		budget.Charge(-m.charged)
		m.ended = true
	})
	return m
}

// Set states how much memory the maintainer holds.
func (m *Memory) Set(bytes int64) error {
	if bytes > m.limit {
		return job.Stopped(fmt.Errorf("its maintainer needs more than max_memory_bytes (%d); raise the table's limit", m.limit))
	}
	if m.charge(bytes) {
		return nil
	}
	// It may be another table that has filled the budget, and is about to stop.
	for range budgetWait / budgetPause {
		if m.budget.Used() <= m.budget.Limit() {
			return nil
		}
		if !wake.Pause(m.ctx, budgetPause) {
			return m.ctx.Err()
		}
	}
	return job.Stopped(fmt.Errorf("its maintainer and the tables on that proxy need more than sow_limits.max_memory_bytes (%d); raise it and reload", m.budget.Limit()))
}

func (m *Memory) charge(bytes int64) (fits bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	growth := bytes - m.charged
	m.charged = bytes
	return m.ended || m.budget.Charge(growth)
}
