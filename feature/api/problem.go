package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Problem is an RFC 9457 problem document, and the error that leads to one.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Parameter and Column, counted in characters from 1, place a syntax error.
	Parameter string `json:"parameter,omitempty"`
	Column    int    `json:"column,omitempty"`
	// Accepts, in a 401, lists what the caller could present: token, password, oidc or certificate.
	Accepts []string `json:"accepts,omitempty"`
	// Refused is "certificate" if the 401 is about the caller's, which a page cannot know that it has sent.
	Refused string `json:"refused,omitempty"`
}

func (p *Problem) Error() string { return p.Detail }

// Refuse returns an error that the caller gets with the given status. The text
// should name the cause and the likely fix.
func Refuse(status int, format string, args ...any) *Problem {
	return &Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// AsProblem keeps the text of an unforeseen error from the caller: it may name
// topics or brokers that the caller's token does not cover.
func AsProblem(err error) *Problem {
	if known, ok := errors.AsType[*Problem](err); ok {
		return known
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return Refuse(http.StatusServiceUnavailable, "there was no result within admin.timeout; try again")
	}
	if errors.Is(err, context.Canceled) {
		return Refuse(http.StatusServiceUnavailable, "the request was cut short; try again")
	}
	return Refuse(http.StatusInternalServerError, "the request failed; the proxy's log has the reason")
}

// Reason is the text of an error that the caller may see, with the limit named if time ran out.
func (c *Call) Reason(err error) string {
	late := "there was no answer in time"
	if errors.Is(c.Request.Context().Err(), context.DeadlineExceeded) {
		late = "there was no result within " + cmp.Or(c.Limit, "admin.timeout")
	}
	return strings.NewReplacer(context.DeadlineExceeded.Error(), late, context.Canceled.Error(), "the request was cut short").Replace(err.Error())
}

// Write sends the document as a whole answer.
func (p *Problem) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	switch p.Status {
	case http.StatusUnauthorized:
		// Never Basic: a browser would ask for a password, and then send it along with other sites' requests.
		w.Header().Set("WWW-Authenticate", `Bearer realm="penstock"`)
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the caller has gone
}
