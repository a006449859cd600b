// Package setting holds what every feature's config type needs in order to
// validate itself without knowing about YAML: errors that name a field,
// choices, name patterns, addresses and the text of a file. Everything in it is safe for
// any goroutine.
package setting

import (
	"errors"
	"fmt"
	"strings"
)

// Error is a mistake in one config field. The loader turns Path into a line.
type Error struct {
	// Path leads from the validated value to the field. A string is a key and
	// an int is a place in a list.
	Path    []any
	Problem string
}

func (e *Error) Error() string {
	var path strings.Builder
	for _, step := range e.Path {
		if index, ok := step.(int); ok {
			fmt.Fprintf(&path, "[%d]", index)
			continue
		}
		if path.Len() > 0 {
			path.WriteByte('.')
		}
		fmt.Fprint(&path, step)
	}
	if path.Len() == 0 {
		return e.Problem
	}
	return path.String() + ": " + e.Problem
}

// Invalid reports a mistake in field. The text should name the likely fix.
func Invalid(field, format string, args ...any) error {
	return &Error{Path: []any{field}, Problem: fmt.Sprintf(format, args...)}
}

// Under places err beneath the given keys and list places. Nil stays nil.
func Under(err error, path ...any) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*Error](err); ok {
		return &Error{Path: append(path[:len(path):len(path)], inner.Path...), Problem: inner.Problem}
	}
	return &Error{Path: path, Problem: err.Error()}
}
