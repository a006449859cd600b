package sow

import "penstock/sow/internal/failure"

// These are for internal/admin.
var ErrUnknownTable = failure.ErrUnknownTable

type (
	ParameterError   = failure.Parameter
	UnavailableError = failure.Unavailable
	TableError       = failure.Unreadable
	ConflictError    = failure.Conflict
)
