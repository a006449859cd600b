package table

import (
	"math"
	"sync"

	"go.uber.org/zap"
)

// obstacle is why a table is not moving. With the state Loading, a table that
// has loaded stays Ready.
type obstacle struct {
	state State
	err   error
}

// witness is who met an obstacle, and so can tell when it has gone. A follower
// is its leader's id. A lower witness is nearer to the cause.
type witness int64

const (
	supervisor witness = math.MinInt64
	rounds     witness = math.MaxInt64
)

// obstacles has at most one from each witness.
type obstacles struct {
	mu  sync.Mutex
	met map[witness]*obstacle
}

// set gives the witness's obstacle before.
func (o *obstacles) set(by witness, state State, err error) (before *obstacle) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.met == nil {
		o.met = map[witness]*obstacle{}
	}
	before, o.met[by] = o.met[by], &obstacle{state, err}
	return before
}

func (o *obstacles) clear(by witness) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.met, by)
}

func (o *obstacles) has(from, to witness) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for by := range o.met {
		if from <= by && by <= to {
			return true
		}
	}
	return false
}

func (o *obstacles) ofFollowers() bool { return o.has(supervisor+1, rounds-1) }
func (o *obstacles) ofRounds() bool    { return o.has(rounds, rounds) }

// first is nil if there is none.
func (o *obstacles) first() *obstacle {
	o.mu.Lock()
	defer o.mu.Unlock()
	lowest := rounds
	for by := range o.met {
		lowest = min(lowest, by)
	}
	return o.met[lowest]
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
