// Package fakeaws is an endpoint for the calls that send to SQS, SNS, Kinesis and
// EventBridge, which fails those calls and entries that a test picks. It stands
// alone, or in front of a fuller imitation. A Server is safe for any goroutine.
package fakeaws

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The dummy identity of every test.
const (
	Region  = "eu-west-1"
	Account = "123456789012"
	KeyID   = "dummy-key"
	Secret  = "dummy-secret"
)

// Environment keeps an SDK from the machine's own credentials, and from the instance metadata service.
// Any address but loopback goes to an HTTP proxy that cannot exist.
func Environment() []string {
	none := filepath.Join(os.DevNull, "none")
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=" + KeyID, "AWS_SECRET_ACCESS_KEY=" + Secret, "AWS_SESSION_TOKEN=",
		"AWS_CONFIG_FILE=" + none, "AWS_SHARED_CREDENTIALS_FILE=" + none, "AWS_PROFILE=", "AWS_REGION=", "AWS_DEFAULT_REGION=",
		"HTTP_PROXY=http://127.0.0.1:0", "HTTPS_PROXY=http://127.0.0.1:0", "NO_PROXY=", "no_proxy=",
	}
}

// Enter gives the test's own process the variables. Only TestMain can set the HTTP proxy, since net/http reads it once.
func Enter(environment []string) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
}

// Fault is an error as AWS gives it.
type Fault struct {
	// Status is that of a whole call. An entry's is the sender's fault if it is under 500.
	Status        int
	Code, Message string
}

// Script picks the failures: that of a whole call, or else those of its entries,
// by calling Entry.Fail. Calls run it concurrently.
type Script func(*Call) *Fault

// Server keeps all that it is asked.
type Server struct {
	URL string

	t      testing.TB
	behind *httputil.ReverseProxy

	mu       sync.Mutex
	script   Script
	calls    []*Call
	accepted []Entry
}

// Start serves until the test ends. What does not fail goes on to the URL
// behind, or if that is empty succeeds.
func Start(t testing.TB, behind string) *Server {
	t.Helper()
	s := &Server{t: t}
	if behind != "" {
		address, err := url.Parse(behind)
		if err != nil {
			t.Fatal(err)
		}
		s.behind = httputil.NewSingleHostReverseProxy(address)
	}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Follow replaces the script. Under nil, nothing fails.
func (s *Server) Follow(script Script) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = script
}

// Calls lists those of the given actions, or all.
func (s *Server) Calls(actions ...string) []*Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c *Call) bool { return actions != nil && !slices.Contains(actions, c.Action) })
}

// Accepted lists the entries that did not fail. It lists those of one call last
// to first, since Kinesis promises no order among them.
func (s *Server) Accepted() []Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.accepted)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the client has gone
	}
	call, err := parse(r, body)
	if err != nil {
		s.t.Errorf("a call to AWS cannot be read: %v", err)
		return
	}
	if fault := s.decide(call); fault != nil {
		call.refuse(w, fault)
		return
	}
	forward := func(w http.ResponseWriter, body []byte) {
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		s.behind.ServeHTTP(w, r)
	}
	rest := call.survivors()
	if s.behind != nil && call.Reply == nil && len(rest) == len(call.Entries) {
		forward(w, body)
		return
	} else if s.behind != nil && len(rest) > 0 {
		reply := httptest.NewRecorder()
		if forward(reply, call.encode(rest)); reply.Code != http.StatusOK && r.Context().Err() == nil {
			s.t.Errorf("the rest of a %s call got %d: %s", call.Action, reply.Code, reply.Body)
		}
	}
	call.answer(w)
}

func (s *Server) decide(call *Call) (fault *Fault) {
	s.mu.Lock()
	script := s.script
	s.mu.Unlock()
	if script != nil {
		fault = script(call)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
	if fault == nil {
		for _, entry := range slices.Backward(call.survivors()) {
			s.accepted = append(s.accepted, *entry)
		}
	}
	return fault
}
