package admin

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"penstock/feature/api"
	"penstock/internal/setting"
)

const (
	adminToken  = "admin-token-0123456789"
	readToken   = "read-token-0123456789"
	ordersToken = "orders-token-0123456789"
)

func threeTokens() []Token {
	return []Token{
		{Name: "ops", Token: adminToken, Role: roleAdmin},
		{Name: "viewer", Token: readToken},
		{Name: "orders", Token: ordersToken, Role: roleAdmin, Topics: []setting.Pattern{"orders.*"}},
	}
}

// things stands for a feature's routes.
func things() []api.Route {
	name := func(c *api.Call) error {
		if _, err := c.Parameters("ticket"); err != nil {
			return err
		}
		if topic := c.Request.PathValue("topic"); topic != "" && !c.Sees(topic) {
			return c.Allow(topic)
		}
		c.Header().Set("Event-ID", string(c.AppendEventID(nil, "7")))
		return c.Answer(c.Caller.Name)
	}
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/things", Access: api.Reader, Handle: name},
		{Method: http.MethodGet, Path: "/v1/things/{topic}/watch", Access: api.Reader, Stream: true, Watch: true, Ticket: true, Handle: name},
		{Method: http.MethodDelete, Path: "/v1/things/{topic}", Handle: name},
	}
}

type testServer struct {
	*Server
	t    *testing.T
	url  string
	logs *observer.ObservedLogs
}

func startTestServer(t *testing.T, config Config) *testServer {
	t.Helper()
	config.Listen = "127.0.0.1:0"
	if err := config.Validate(); err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.DebugLevel)
	server, err := Start(config, Deps{
		Logger: zap.New(core), Audit: zap.New(core).Named("audit"), Metrics: prometheus.NewRegistry(),
		Ready: func() error { return errors.New("no broker has answered") }, Reload: func() error { return nil },
		Status: func(*api.Call) any { return map[string]bool{"ready": false} },
		Routes: things(),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	return &testServer{server, t, "http://" + server.Addr(), logs}
}

// with serves one more route behind the same guards and limits.
func (s *testServer) with(r api.Route) *testServer {
	extra := httptest.NewUnstartedServer(s.handler(r))
	extra.Config.ReadTimeout, extra.Config.WriteTimeout = s.http.ReadTimeout, s.http.WriteTimeout
	extra.Start()
	s.t.Cleanup(extra.Close)
	return &testServer{s.Server, s.t, extra.URL, s.logs}
}

type answer struct {
	StatusCode int
	Header     http.Header
	Body       io.Reader
}

// open sends "METHOD /path" with headers given as name, value, name, value.
func (s *testServer) open(operation, token string, headers ...string) answer {
	s.t.Helper()
	method, path, _ := strings.Cut(operation, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return answer{response.StatusCode, response.Header, response.Body}
}

func (s *testServer) expect(status int, text, operation, token string, headers ...string) (http.Header, string) {
	s.t.Helper()
	response := s.open(operation, token, headers...)
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
		s.t.Errorf("%s %q: got %d %s (%v), want %d with %q", operation, headers, response.StatusCode, body, err, status, text)
	}
	var p api.Problem
	if status >= 400 && (response.Header.Get("Content-Type") != "application/problem+json" || json.Unmarshal(body, &p) != nil || p.Status != status) {
		s.t.Errorf("%s: %s is not a problem document", operation, body)
	}
	return response.Header, string(body)
}

func TestARouteNeedsATokenOfItsRole(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.expect(200, "alive", "GET /healthz", "")
	s.expect(503, "no broker has answered", "GET /readyz", "")
	for _, r := range s.Routes() {
		if slices.Contains([]string{"/healthz", "/readyz", "/{$}", "/console/{file...}", "/openapi.json"}, r.Path) {
			continue
		}
		operation := r.Method + " " + strings.NewReplacer("{", "", "}", "", "...", "").Replace(r.Path)
		header, _ := s.expect(401, "a token is required", operation, "")
		if header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s: no challenge", operation)
		}
		s.expect(401, "not one of", operation, adminToken+"x")
		s.expect(401, "not one of", operation, adminToken[:len(adminToken)-1])
		if r.Method != http.MethodGet && r.Path != "/v1/tickets" { // which changes nothing
			s.expect(403, "may only read", operation, readToken)
		}
	}
}

func TestATokenSeesOnlyItsTopics(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens(), Pprof: true})
	s.expect(200, "", "DELETE /v1/things/orders.eu", ordersToken)
	s.expect(403, "no rights", "DELETE /v1/things/ledger", ordersToken)
	for _, operation := range []string{"GET /metrics", "GET /v1/status", "POST /v1/reload", "GET /debug/pprof/heap"} {
		s.expect(403, "held to some topics", operation, ordersToken)
		s.expect(200, "", operation, adminToken)
	}
	s.expect(403, "may only read", "GET /debug/pprof/heap", readToken)
}

func TestMistakenRequestsAreExplained(t *testing.T) {
	s := startTestServer(t, Config{})
	s.expect(404, "there is no route", "GET /v1/lease", "")
	s.expect(404, "admin.pprof", "GET /debug/pprof/heap", "")
	s.expect(400, "this route takes none", "GET /v1/whoami?topic=a", "")
	s.expect(400, "malformed", "GET /v1/whoami?a=%zz", "")
	if header, _ := s.expect(405, "takes POST", "GET /v1/reload", ""); header.Get("Allow") != "POST" {
		t.Errorf("Allow is %q", header.Get("Allow"))
	}
}

func TestHostsAndOriginsAreChecked(t *testing.T) {
	s := startTestServer(t, Config{AllowedHosts: []string{"*.Example.com"}, AllowedOrigins: []string{"https://App.example.com:443/"}})
	for host, status := range map[string]int{
		"localhost:1": 200, "[::1]:1": 200, "a.example.COM": 200, "rebound.example": 403, "localhost.example": 403, "example.com": 403,
	} {
		s.expect(status, "", "GET /v1/whoami", "", "Host", host)
	}
	s.expect(200, "alive", "GET /healthz", "", "Host", "balancer.example")
	for origin, status := range map[string]int{
		s.url: 200, "https://app.example.com": 200, "http://app.example.com": 403, "http://127.0.0.1:1": 403, "null": 403,
	} {
		header, _ := s.expect(status, "", "POST /v1/reload", "", "Origin", origin)
		if shared := header.Get("Access-Control-Allow-Origin") == origin; shared != (origin == "https://app.example.com") {
			t.Errorf("%s: shared is %v", origin, shared)
		}
	}
	guarded := startTestServer(t, Config{Tokens: threeTokens(), AllowedOrigins: []string{"https://app.example.com"}})
	guarded.expect(200, "", "GET /v1/whoami", readToken, "Host", "penstock.kafka.svc")
	header, _ := guarded.expect(204, "", "OPTIONS /v1/whoami", "", "Origin", "https://app.example.com")
	if !strings.Contains(header.Get("Access-Control-Allow-Headers"), "Authorization") {
		t.Errorf("the preflight answer is %v", header)
	}
}

func TestChangesAreAuditedByTheTokensName(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.expect(200, "", "GET /v1/whoami", adminToken)
	s.expect(200, "", "POST /v1/reload", adminToken)
	s.expect(403, "", "POST /v1/reload?token="+adminToken, readToken)
	s.expect(401, "", "POST /v1/reload", "mistyped-"+adminToken)
	var got []string
	for _, entry := range s.logs.All() {
		fields := entry.ContextMap()
		got = append(got, fmt.Sprint(entry.LoggerName, " ", fields["token"], " ", fields["path"], " ", fields["status"]))
		if strings.Contains(fmt.Sprint(entry), "0123456789") {
			t.Errorf("a token was logged: %v", entry)
		}
	}
	if want := "audit ops /v1/reload 200|audit viewer /v1/reload 403| <nil> /v1/reload 401"; strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFailedHandshakesShareOneMessageSoThatTheyAreSampled(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	server, err := Start(Config{Listen: "127.0.0.1:0", MaxConnections: 4}, Deps{
		Logger: zap.New(core), Metrics: prometheus.NewRegistry(), TLS: &tls.Config{MinVersion: tls.VersionTLS12},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
	for range 2 {
		_, _ = io.ReadAll(dialAndSend(t, server.Addr(), "this is not TLS")) // it is logged before the close
	}
	entries := logs.All()
	if len(entries) != 2 || entries[0].Message != entries[1].Message || !strings.Contains(fmt.Sprint(entries[0].ContextMap()["error"]), "TLS handshake error from 127.0.0.1:") {
		t.Errorf("got %v", entries)
	}
}

func dialAndSend(t *testing.T, address, text string) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestALargeBodyIsRefusedUnread(t *testing.T) {
	s := startTestServer(t, Config{MaxBodyBytes: 10})
	text, _ := io.ReadAll(dialAndSend(t, s.Addr(), "POST /v1/reload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n"))
	if !strings.HasPrefix(string(text), "HTTP/1.1 413") {
		t.Errorf("got %s", text)
	}
}

func TestAStalledCallerLosesItsPlaceToAWaitingOne(t *testing.T) {
	const timeout = time.Second
	s := startTestServer(t, Config{MaxConnections: 1, Timeout: timeout})
	began := time.Now()
	stalled := dialAndSend(t, s.Addr(), "GET /healthz HTT")
	s.expect(200, "alive", "GET /healthz", "")
	if waited := time.Since(began); waited < timeout {
		t.Errorf("a second connection was served after %v, beside the first", waited)
	}
	if _, err := io.ReadAll(stalled); err != nil {
		t.Errorf("the stalled connection was not closed: %v", err)
	}
}

func TestACallEndsAtTheTimeoutAndAFailureHidesItsText(t *testing.T) {
	s := startTestServer(t, Config{Timeout: time.Second})
	s.with(api.Route{Access: api.Anyone, Handle: func(c *api.Call) error {
		<-c.Request.Context().Done()
		return c.Request.Context().Err()
	}}).expect(503, "admin.timeout", "GET /", "")
	failing := s.with(api.Route{Access: api.Anyone, Handle: func(*api.Call) error { return errors.New("broker-7 is down") }})
	if _, body := failing.expect(500, "log", "GET /", ""); strings.Contains(body, "broker-7") {
		t.Errorf("got %s", body)
	}
}

// ticks streams a line every interval until its context ends.
func ticks(interval time.Duration) api.Route {
	return api.Route{Access: api.Reader, Stream: true, Handle: func(c *api.Call) error {
		for {
			_, _ = io.WriteString(c, "tick\n")
			if err := http.NewResponseController(c).Flush(); err != nil {
				return err
			}
			select {
			case <-c.Request.Context().Done():
				return c.Request.Context().Err()
			case <-time.After(interval):
			}
		}
	}}
}

func TestAStreamOutlivesTheTimeoutButNotItsToken(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens(), Timeout: time.Second}).with(ticks(1200 * time.Millisecond))
	revoked, kept := bufio.NewReader(s.open("GET /", readToken).Body), bufio.NewReader(s.open("GET /", adminToken).Body)
	next := *s.config.Load()
	next.Tokens = next.Tokens[:1]
	s.Configure(next)
	if _, err := io.ReadAll(revoked); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a revoked token's stream ended with %v, and should be visibly cut", err)
	}
	for range 3 {
		if _, err := kept.ReadString('\n'); err != nil {
			t.Fatalf("the stream broke: %v", err)
		}
	}
	if err := s.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
	if _, err := io.ReadAll(kept); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("at shutdown the stream ended with %v", err)
	}
}

func TestAStreamEndsWhenItsTokenIsRenamed(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()}).with(ticks(10 * time.Millisecond))
	stream := s.open("GET /", readToken).Body
	next := *s.config.Load()
	next.Tokens = threeTokens()
	next.Tokens[1].Name = "another principal"
	s.Configure(next)
	if _, err := io.ReadAll(stream); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestAReloadDoesNotReadTheRequestThatAHandlerOwns(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.with(api.Route{Access: api.Reader, Stream: true, Handle: func(c *api.Call) error {
		c.Request = c.Request.Clone(c.Request.Context())
		c.Request.Header = nil
		s.Configure(*s.config.Load())
		return c.Request.Context().Err()
	}}).expect(200, "", "GET /", readToken)
}

func TestOnlyLoopbackMayGoWithoutTokens(t *testing.T) {
	for listen, open := range map[string]bool{
		"": true, "localhost:1": true, "[::1]:1": true, ":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "host.example:1": false,
	} {
		if err := (&Config{Listen: listen}).Validate(); (err == nil) != open {
			t.Errorf("%q without tokens: %v", listen, err)
		}
		if err := (&Config{Listen: listen, Tokens: threeTokens()}).Validate(); err != nil {
			t.Errorf("%q with tokens: %v", listen, err)
		}
	}
}
