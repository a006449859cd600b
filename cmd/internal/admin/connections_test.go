package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"penstock/feature/api"
)

func TestCallersWithoutATokenCannotKeepOthersOut(t *testing.T) {
	for name, text := range map[string]string{
		"silent":        "",
		"half a header": "GET /healthz HTTP/1.1\r\n",
		"idle":          "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
		"half a body":   "POST /v1/reload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const limit = 3
			s := startTestServer(t, Config{Tokens: threeTokens(), MaxConnections: limit, Timeout: time.Hour})
			began, finish := make(chan struct{}), make(chan struct{})
			s.deps.Reload = func() error {
				close(began)
				<-finish
				return nil
			}
			operator := dialAndSend(t, s.Addr(), "POST /v1/reload HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+adminToken+"\r\n\r\n")
			<-began
			for range 2 * limit {
				dialAndSend(t, s.Addr(), text)
			}
			probe := dialAndSend(t, s.Addr(), "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			context.AfterFunc(ctx, func() { _ = probe.Close() })
			expectOK(t, "the probe", bufio.NewReader(probe))
			close(finish)
			expectOK(t, "the call that was under way", bufio.NewReader(operator))
		})
	}
}

func TestEachKindOfCallLeavesRoomForShorterOnesAndTheRestAreToldSo(t *testing.T) {
	const limit, burst = 8, 80
	s := startTestServer(t, Config{Tokens: threeTokens(), MaxConnections: limit, Timeout: time.Hour})
	hold := func(c *api.Call) error {
		c.WriteHeader(http.StatusOK)
		err := http.NewResponseController(c).Flush()
		<-c.Request.Context().Done()
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", s.http.Handler)
	mux.Handle("/watch", s.handler(api.Route{Access: api.Reader, Stream: true, Watch: true, Handle: hold}))
	mux.Handle("/stream", s.handler(api.Route{Access: api.Reader, Stream: true, Handle: hold}))
	mux.Handle("/call", s.handler(api.Route{Access: api.Reader, Handle: hold}))
	s.http.Handler = mux
	ask := func(path string) *bufio.Reader {
		return bufio.NewReader(dialAndSend(t, s.Addr(), "GET "+path+" HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+readToken+"\r\n\r\n"))
	}
	for _, kind := range []struct {
		path string
		room int
	}{{"/watch", limit - 3}, {"/stream", 1}, {"/call", 1}} {
		var callers []*bufio.Reader
		for range burst {
			callers = append(callers, ask(kind.path))
		}
		statuses := map[int]int{}
		for _, caller := range callers {
			response, err := http.ReadResponse(caller, nil) //nolint:bodyclose // that would wait for the stream's end
			if err != nil {
				t.Fatalf("%s got no answer: %v", kind.path, err)
			}
			statuses[response.StatusCode]++
		}
		if statuses[http.StatusOK] != kind.room || statuses[http.StatusServiceUnavailable] != burst-kind.room {
			t.Errorf("%s got %v", kind.path, statuses)
		}
	}
	s.expect(200, "alive", "GET /healthz", "")
	s.expect(200, "penstock_http_requests_total", "GET /metrics", readToken)
}

func TestACallerThatIsSlowToAskIsToldWhyItLostItsConnection(t *testing.T) {
	const limit = 3
	s := startTestServer(t, Config{MaxConnections: limit, Timeout: time.Hour})
	slow := dialAndSend(t, s.Addr(), "")
	for range limit {
		dialAndSend(t, s.Addr(), "")
	}
	response, err := http.ReadResponse(bufio.NewReader(slow), nil)
	if err != nil {
		t.Fatalf("it got no answer: %v", err)
	}
	defer func() { _ = response.Body.Close() }()
	var told api.Problem
	err = json.NewDecoder(response.Body).Decode(&told)
	if err != nil || response.StatusCode != http.StatusServiceUnavailable || response.Header.Get("Retry-After") == "" || !strings.Contains(told.Detail, "admin.max_connections (3)") {
		t.Errorf("it got %s %v, %+v, %v", response.Status, response.Header, told, err)
	}
}

func expectOK(t *testing.T, what string, conn *bufio.Reader) {
	t.Helper()
	response, err := http.ReadResponse(conn, nil)
	if err != nil {
		t.Errorf("%s got no answer: %v", what, err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Errorf("%s got %s", what, response.Status)
	}
}
