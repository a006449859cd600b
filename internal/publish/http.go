package publish

import (
	"net/http"

	"go.uber.org/zap"

	"penstock/feature/api"
)

// CallerOf is who writes for a call.
func CallerOf(c *api.Call) Caller {
	return Caller{Token: c.Caller.Name, Address: c.Address(), Kafka: c.Caller.Kafka}
}

// NoteWrites puts the outcome in the audit log.
func NoteWrites(c *api.Call, counts map[Status]int) {
	c.Note(zap.Int("written", counts[Written]))
	if unknown := counts[Unknown]; unknown > 0 {
		c.Note(zap.Int("unknown", unknown))
	}
}

// Explain gives a failure its HTTP status.
func Explain(failure *Error) *api.Problem {
	status := map[Cause]int{
		Unavailable: http.StatusServiceUnavailable,
		Missing:     http.StatusNotFound,
		Forbidden:   http.StatusForbidden,
		Refused:     http.StatusConflict,
		TooLarge:    http.StatusRequestEntityTooLarge,
		Rejected:    http.StatusUnprocessableEntity,
	}[failure.Cause]
	return api.Refuse(status, "%s", failure.Message)
}
