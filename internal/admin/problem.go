package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// problem is an RFC 9457 problem document, and the error that leads to one.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Parameter and Column, counted in characters from 1, place a syntax error.
	Parameter string `json:"parameter,omitempty"`
	Column    int    `json:"column,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

// refuse returns an error that the caller gets with the given status. The text
// should name the cause and the likely fix.
func refuse(status int, format string, args ...any) *problem {
	return &problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// asProblem keeps the text of an unforeseen error from the caller: it may name
// topics or brokers that the caller's token does not cover.
func asProblem(err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return refuse(http.StatusServiceUnavailable, "there was no result within admin.timeout; try again")
	}
	if errors.Is(err, context.Canceled) {
		return refuse(http.StatusServiceUnavailable, "the request was cut short; try again")
	}
	return refuse(http.StatusInternalServerError, "the request failed; the proxy's log has the reason")
}

// reason is the text of an error that the caller may see, with the limit named if time ran out.
func (c *call) reason(err error) string {
	late := "there was no answer in time"
	if errors.Is(c.request.Context().Err(), context.DeadlineExceeded) {
		late = "there was no result within " + cmp.Or(c.limit, "admin.timeout")
	}
	return strings.NewReplacer(context.DeadlineExceeded.Error(), late, context.Canceled.Error(), "the request was cut short").Replace(err.Error())
}

func (p *problem) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="penstock"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the caller has gone
}
