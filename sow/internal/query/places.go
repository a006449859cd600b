package query

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// places bounds the readers of one kind. Those of one table, or all searches
// together, get three quarters, so that they cannot keep out the readers of the others.
type places struct {
	what string
	all  slots

	mu      sync.Mutex
	byTable map[string]*tablePlaces // only while they have users
}

type tablePlaces struct {
	slots
	users int
}

func newPlaces(count int, what string) *places {
	return &places{what: what, all: make(slots, count), byTable: map[string]*tablePlaces{}}
}

func (p *places) take(ctx context.Context, tables []string, wait time.Duration) (give func(), _ error) {
	table, scope := "", ", over several tables"
	if len(tables) == 1 {
		table, scope = tables[0], ", on this table"
	}
	deadline := time.Now().Add(wait)
	await := func(s slots, scope string) error {
		busy := fmt.Errorf("this proxy already runs %d %s%s, and none ended within %v; try again", cap(s), p.what, scope, wait)
		ctx, cancel := context.WithDeadlineCause(ctx, deadline, &UnavailableError{busy})
		defer cancel()
		return s.take(ctx)
	}
	own := p.use(table, 1)
	err := await(own, scope)
	if err == nil {
		if err = await(p.all, ""); err != nil {
			own.give()
		}
	}
	if err != nil {
		p.use(table, -1)
		return nil, err
	}
	return func() {
		p.all.give()
		own.give()
		p.use(table, -1)
	}, nil
}

// use adds to the users of a table's places.
func (p *places) use(table string, more int) slots {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.byTable[table]
	if own == nil {
		own = &tablePlaces{slots: make(slots, cap(p.all)-cap(p.all)/4)}
		p.byTable[table] = own
	}
	if own.users += more; own.users == 0 {
		delete(p.byTable, table)
	}
	return own.slots
}

// slots is a semaphore that serves waiters in order.
type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	if ctx.Err() == nil {
		select {
		case s <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (s slots) give() { <-s }
