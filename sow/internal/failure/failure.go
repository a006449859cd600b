// Package failure has the kinds of error that decide the status of an HTTP answer
// about tables. It keeps no state, so any goroutine may use it.
package failure

import (
	"errors"
	"fmt"
)

// ErrUnknownTable means that no table has the name.
var ErrUnknownTable = errors.New("there is no such table")

// Parameter is a mistake in what the caller asked for.
type Parameter struct {
	Parameter string
	Err       error
}

func (e *Parameter) Error() string { return fmt.Sprintf("%s: %v", e.Parameter, e.Err) }
func (e *Parameter) Unwrap() error { return e.Err }

// Parameterf makes a *Parameter.
func Parameterf(name, format string, args ...any) error {
	return &Parameter{name, fmt.Errorf(format, args...)}
}

// Conflict is a valid request that the present state rules out.
type Conflict struct{ error }

// Conflictf makes a Conflict.
func Conflictf(format string, args ...any) error { return Conflict{fmt.Errorf(format, args...)} }

// Unavailable is a failure that may pass, and that any caller may be told.
type Unavailable struct{ error }

func (e *Unavailable) Unwrap() error { return e.error }

// Unavailablef makes an *Unavailable.
func Unavailablef(format string, args ...any) error { return &Unavailable{fmt.Errorf(format, args...)} }

// Unreadable says why a table cannot be read just now. It may name the table's sources.
type Unreadable struct {
	Table string
	Err   error
}

func (e *Unreadable) Error() string {
	return fmt.Sprintf("the table %s cannot be read: %v", e.Table, e.Err)
}
func (e *Unreadable) Unwrap() error { return e.Err }

// Of makes an *Unreadable of an error in reading a table, unless it is nil or of another kind here.
func Of(table string, err error) error {
	if err == nil || errors.As(err, new(*Parameter)) || errors.As(err, new(Conflict)) || errors.As(err, new(*Unavailable)) {
		return err
	}
	return &Unreadable{table, err}
}
