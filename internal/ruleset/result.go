package ruleset

import (
	"errors"
	"fmt"

	"penstock/internal/ruleset/internal/action"
)

// Code is the documented result of a ruleset or a list.
type Code int

// The codes. After a miss or a failure the record is unchanged.
const (
	Hit     Code = 0
	Miss    Code = 1
	Failure Code = -1
)

// Result is what a Program made of a record. The zero Result is that of a record on which no ruleset was run.
type Result struct {
	Code Code
	Ran  bool
	// TimedOut is set only by Evaluate.
	TimedOut bool

	// hits has a bit for each index in list whose ruleset took effect.
	hits uint32
	list list
	// cause is the ruleset that failed, or that had to hit and did not. It is nil where any of several might have.
	cause *ruleset
	err   error
}

// Ambiguous reports whether the record failed because parsers differ on it. To some of its readers it may be a miss.
func (r Result) Ambiguous() bool { return errors.Is(r.err, action.ErrAmbiguous) }

// Explain says why the code is not Hit, in words that follow "the record".
func (r Result) Explain() string {
	switch {
	case r.Code == Failure && r.cause == nil:
		return fmt.Sprintf("has a wrong %s header: %v", ruleHeader, r.err)
	case r.Code == Failure:
		return fmt.Sprintf("fails in the ruleset %s: %v", r.cause.name, r.err)
	case r.cause == nil:
		return fmt.Sprintf("matches none of the rulesets %s", r.list)
	}
	return fmt.Sprintf("does not match the ruleset %s", r.cause.name)
}
