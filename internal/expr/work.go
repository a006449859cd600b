package expr

import "math"

// Work is counted in units of about a nanosecond, which is one byte scanned. It
// is an estimate that errs on the high side, and reads no clock.
const (
	// stepWork is for a path, a call, an operator or an array's element.
	stepWork = 48
	// patternWork is for one part of a pattern at one character.
	patternWork = 8
	// WorkPerPause is how much a paced evaluation does between two pauses.
	WorkPerPause = 256 << 10
)

// pace lets the owner of a Record interrupt its evaluations.
type pace struct {
	left      int
	pause     func() bool
	abandoned bool
}

// Pace has the evaluations that follow call pause once they have done that much
// work together, and again after each WorkPerPause, even in the middle of one
// value. Once it gives false they are abandoned, and their results mean nothing.
// Pace also clears Overrun.
func (r *Record) Pace(work int, pause func() (goOn bool)) {
	r.pace, r.overran = pace{left: work, pause: pause}, false
}

// Abandoned reports whether a pause has given false since Pace.
func (r *Record) Abandoned() bool { return r.pace.abandoned }

// work reports whether the evaluation may go on, after counting so many units.
func (r *Record) work(units int) bool {
	r.pace.left -= units
	return r.pace.left >= 0 || r.pace.resume()
}

func (p *pace) resume() bool {
	switch {
	case p.pause == nil:
		p.left = math.MaxInt
	case !p.abandoned && p.pause():
		p.left = WorkPerPause
	default:
		p.left, p.abandoned = -1, true
	}
	return !p.abandoned
}
