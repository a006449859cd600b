// Package apitest calls a feature's routes in a test, with no server. It leaves
// out what the server does: tokens, roles and limits.
package apitest

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"penstock/feature/api"
	"penstock/internal/setting"
)

// A Client calls routes as one caller.
type Client struct {
	t      *testing.T
	routes []api.Route
	caller api.Caller
}

// As gives an admin of that name who is held to the topics, if there are any.
func As(t *testing.T, routes []api.Route, name string, topics ...setting.Pattern) Client {
	return Client{t, routes, api.Caller{Name: name, Admin: true, Topics: topics}}
}

// Expect sends "METHOD /path" or "METHOD /path BODY", and checks the status and
// that the answer holds the text. It returns the answer.
func (c Client) Expect(status int, text, operation string) string {
	c.t.Helper()
	mux := http.NewServeMux()
	for _, route := range c.routes {
		mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
			if err := route.Handle(&api.Call{ResponseWriter: w, Request: r, Caller: &c.caller, Timeout: time.Minute}); err != nil {
				api.AsProblem(err).Write(w)
			}
		})
	}
	method, rest, _ := strings.Cut(operation, " ")
	path, body, _ := strings.Cut(rest, " ")
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequestWithContext(c.t.Context(), method, path, strings.NewReader(body)))
	if answer.Code != status || !strings.Contains(answer.Body.String(), text) {
		c.t.Errorf("%s: got %d %s, want %d with %q", operation, answer.Code, answer.Body, status, text)
	}
	return answer.Body.String()
}
