package indexer

import (
	"cmp"
	"sync"

	"go.uber.org/zap"
)

// problem is why a table is not moving. With the state Loading, a table that
// has loaded stays Ready.
type problem struct {
	state State
	err   error
}

// reporter is who met a problem, and so can tell when it has gone. A lower one is nearer to the cause.
type reporter int

const (
	bySupervisor reporter = iota
	byReader
	byRegistry
	bySync
)

// problems has at most one from each reporter.
type problems struct {
	mu         sync.Mutex
	byReporter [bySync + 1]*problem
}

// set gives the reporter's problem before.
func (o *problems) set(by reporter, state State, err error) (before *problem) {
	o.mu.Lock()
	defer o.mu.Unlock()
	before, o.byReporter[by] = o.byReporter[by], &problem{state, err}
	return before
}

func (o *problems) clear(by reporter) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byReporter[by] = nil
}

func (o *problems) syncFailed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byReporter[bySync] != nil
}

// first is nil if there is none.
func (o *problems) first() *problem {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.byReporter[:]...)
}

// report logs a problem too, unless it is the same as before.
func (t *Indexer) report(by reporter, state State, err error) {
	if before := t.problems.set(by, state, err); before != nil && before.err.Error() == err.Error() {
		return
	}
	level := zap.WarnLevel
	if state == Stopped {
		level = zap.ErrorLevel
	}
	state, _ = t.State()
	t.config.Logger.Log(level, "a table is held up", zap.String("state", string(state)), zap.Error(err))
}
