package groups

import (
	"errors"
	"fmt"
)

// Cause classifies an Error.
type Cause int

// The causes. Any other error means that Kafka or the control log failed.
const (
	Invalid Cause = iota
	Missing
	Conflict
)

// Error is a refusal that the caller can act on.
type Error struct {
	Cause   Cause
	Message string
}

func (e *Error) Error() string { return e.Message }

// Refuse makes an Error.
func Refuse(cause Cause, format string, args ...any) error {
	return &Error{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

// IsMissing reports whether err is an Error with the cause Missing.
func IsMissing(err error) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Cause == Missing
}
