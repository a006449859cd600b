package query

import (
	"context"
	"sync"
	"time"

	"penstock/sow/internal/failure"
)

// limiter bounds the readers of one kind. Those of one table, or all searches
// together, get three quarters, so that they cannot keep out the readers of the others.
type limiter struct {
	what string
	all  semaphore

	mu      sync.Mutex
	byTable map[string]*tableLimit // only while they have users
}

type tableLimit struct {
	semaphore
	users int
}

func newLimiter(count int, what string) *limiter {
	return &limiter{what: what, all: make(semaphore, count), byTable: map[string]*tableLimit{}}
}

func (p *limiter) acquire(ctx context.Context, tables []string, wait time.Duration) (release func(), _ error) {
	table, scope := "", ", over several tables"
	if len(tables) == 1 {
		table, scope = tables[0], ", on this table"
	}
	deadline := time.Now().Add(wait)
	await := func(s semaphore, scope string) error {
		select {
		case s <- struct{}{}:
			return nil
		default:
		}
		busy := failure.Unavailablef("this proxy already runs %d %s%s, and none ended within %v; try again", cap(s), p.what, scope, wait)
		ctx, cancel := context.WithDeadlineCause(ctx, deadline, busy)
		defer cancel()
		return s.acquire(ctx)
	}
	own := p.addUsers(table, 1)
	err := await(own, scope)
	if err == nil {
		if err = await(p.all, ""); err != nil {
			own.release()
		}
	}
	if err != nil {
		p.addUsers(table, -1)
		return nil, err
	}
	return func() {
		p.all.release()
		own.release()
		p.addUsers(table, -1)
	}, nil
}

// addUsers adds to the users of a table's limit.
func (p *limiter) addUsers(table string, more int) semaphore {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.byTable[table]
	if own == nil {
		own = &tableLimit{semaphore: make(semaphore, cap(p.all)-cap(p.all)/4)}
		p.byTable[table] = own
	}
	if own.users += more; own.users == 0 {
		delete(p.byTable, table)
	}
	return own.semaphore
}

// semaphore serves waiters in order. Its length is a metric.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	if ctx.Err() == nil {
		select {
		case s <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (s semaphore) release() { <-s }
