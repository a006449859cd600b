package sow

import (
	"errors"
	"fmt"

	"penstock/sow/internal/query"
)

// ErrUnknownTable means that no table has the name.
var ErrUnknownTable = errors.New("there is no such table")

// ParameterError is a mistake in what the caller asked for.
type ParameterError = query.ParameterError

// UnavailableError is a failure that may pass, and that any caller may be told.
type UnavailableError = query.UnavailableError

// TableError says why a table cannot be read just now. It may name the table's sources.
type TableError = query.TableError

// ConflictError is a sound request that the present state of things rules out.
type ConflictError struct{ error }

func conflictf(format string, args ...any) error { return ConflictError{fmt.Errorf(format, args...)} }

func unavailablef(format string, args ...any) error {
	return &UnavailableError{Err: fmt.Errorf(format, args...)}
}

func invalidf(parameter, format string, args ...any) error {
	return &ParameterError{Parameter: parameter, Err: fmt.Errorf(format, args...)}
}
