package indexer

import (
	"cmp"
	"sync/atomic"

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
type problems [bySync + 1]atomic.Pointer[problem]

// set gives the reporter's problem before.
func (p *problems) set(by reporter, state State, err error) *problem {
	return p[by].Swap(&problem{state, err})
}

func (p *problems) clear(by reporter) { p[by].Store(nil) }

// first is nil if there is none.
func (p *problems) first() (found *problem) {
	for by := range p {
		found = cmp.Or(found, p[by].Load())
	}
	return found
}

// report logs a problem too, unless it is the same as before.
func (ix *Indexer) report(by reporter, state State, err error) {
	if before := ix.problems.set(by, state, err); before != nil && before.err.Error() == err.Error() {
		return
	}
	level := zap.WarnLevel
	if state == Stopped {
		level = zap.ErrorLevel
	}
	state, _ = ix.State()
	ix.config.Logger.Log(level, "a table is held up", zap.String("state", string(state)), zap.Error(err))
}
