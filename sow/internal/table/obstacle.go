package table

import (
	"cmp"
	"sync"

	"go.uber.org/zap"
)

// obstacle is why a table is not moving. With the state Loading, a table that
// has loaded stays Ready.
type obstacle struct {
	state State
	err   error
}

// witness is who met an obstacle, and so can tell when it has gone. A lower one is nearer to the cause.
type witness int

const (
	supervisor witness = iota
	reader
	registry
	rounds
)

// obstacles has at most one from each witness.
type obstacles struct {
	mu  sync.Mutex
	met [rounds + 1]*obstacle
}

// set gives the witness's obstacle before.
func (o *obstacles) set(by witness, state State, err error) (before *obstacle) {
	o.mu.Lock()
	defer o.mu.Unlock()
	before, o.met[by] = o.met[by], &obstacle{state, err}
	return before
}

func (o *obstacles) clear(by witness) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.met[by] = nil
}

func (o *obstacles) ofRounds() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.met[rounds] != nil
}

// first is nil if there is none.
func (o *obstacles) first() *obstacle {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.met[:]...)
}

// report logs an obstacle too, unless it is the same as before.
func (t *Table) report(by witness, state State, err error) {
	if before := t.obstacles.set(by, state, err); before != nil && before.err.Error() == err.Error() {
		return
	}
	level := zap.WarnLevel
	if state == Stopped {
		level = zap.ErrorLevel
	}
	state, _ = t.State()
	t.config.Logger.Log(level, "a table is held up", zap.String("state", string(state)), zap.Error(err))
}
